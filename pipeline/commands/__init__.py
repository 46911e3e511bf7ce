"""The commands that need no `params.yaml`, as the command line and Python share them."""
