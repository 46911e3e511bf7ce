"""The commands as Python functions, which `symnets` hands out by name."""
