"""How the modern networks are trained unless a grid says otherwise. All of them share this."""

from typing import Any

STEPS, EPOCHS = 1000, 12
# What default searches try: four configurations for each model.
MOTIONS, RATES = {"rotation": [10, 180], "reflection": [False, True]}, [0.025, 0.05, 0.1, 0.2]


def searched(effort: float, **grid: Any) -> dict[str, Any]:
    """A default search: `grid`, with each configuration trained until validation stops gaining."""
    return grid | {"effort": effort, "doublings": 2, "spared": 0.5, "precision": "auto"}


def modern(pace: float = 1, **changes: Any) -> dict[str, Any]:
    """`pace` is how many steps a model takes in the time that `deep-symnet` takes one."""
    return {
        "optimizer": "adamw",
        "lr": 0.01,
        "momentum": 0.9,
        "weight_decay": 0.05,
        "schedule": "one-cycle",
        "batch_size": 32,
        "steps": round(pace * STEPS),
        "epochs": round(pace * EPOCHS),
        "validate_every": None,
        "label_smoothing": 0.1,
        "rotation": 180.0,
        "shift": 0.1,
        "distortion": 0.15,
        "gamma": 0.6,
    } | changes
