"""From published files to the arrays that a search trains on."""
