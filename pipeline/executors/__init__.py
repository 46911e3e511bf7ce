"""What runs trials: this process, or Ray Tune, here or on a cluster."""
