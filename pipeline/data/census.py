"""The classes that a command found, in words."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.data.own.listing import some

_SHOWN = 200
_UNBALANCED_RATIO, _RARE_RATIO = 1.5, 3  # of the largest class to the smallest


def is_unbalanced(counts: NDArray[np.int64]) -> bool:
    """Return whether the balanced error is to be given, for classes with these `counts`."""
    return bool(counts.max() > _UNBALANCED_RATIO * counts[counts > 0].min())


def has_rare_class(counts: NDArray[np.int64]) -> bool:
    """Return whether training is to weigh the classes equally by default."""
    return bool(counts.max() > _RARE_RATIO * counts[counts > 0].min())


def census(classes: Sequence[str], labels: NDArray[np.int64], title: str = "Classes") -> str:
    counts = np.bincount(labels, minlength=len(classes))
    names = (name if name.isprintable() else repr(name) for name in classes)
    entries = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=False)]
    return f"{title}: {some(entries, _SHOWN)}."
