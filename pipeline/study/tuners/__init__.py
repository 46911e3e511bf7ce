"""How a contest finds its winner: by the whole grid, by successive halving, or with Optuna."""
