"""Reading values at points, and the quick tensor routines that layers share."""
