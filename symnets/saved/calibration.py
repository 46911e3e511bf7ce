"""A factor on a model's logits that makes its probabilities honest (Guo and others, 2017).

It is kept in the header of the weights' file, and so goes wherever they do.
"""

import math
from pathlib import Path

import safetensors.torch
from torch import Tensor

from symnets.models import folds

_KEY = "logit_factor"
_DOUBT = 20  # labels' worth of belief that the logits are right as they are


def factor(logits: folds.Scores, labels: folds.Labels) -> float:
    """From the logits of held-out items."""
    if not logits.isfinite().all():
        return 1.0
    found: float = folds.temperature(logits, labels) ** (len(labels) / (len(labels) + _DOUBT))
    return found


def save(weights: dict[str, Tensor], factor: float = 1.0) -> bytes:
    return safetensors.torch.save(weights, None if factor == 1 else {_KEY: f"{factor:.4g}"})


def read(file: Path) -> float:
    with safetensors.safe_open(file, "pt") as opened:
        found = float((opened.metadata() or {}).get(_KEY, 1))
    if not 0 < found < math.inf:
        raise ValueError(f"its {_KEY} is {found}")
    return found
