"""A model's error on held-out images, with its interval, and the sentences that state it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.data.census import is_unbalanced
from symnets.pipeline.data.own.listing import some
from symnets.pipeline.report.scores import Floats, margins, wilson
from symnets.pipeline.report.tables import percent


class Interval(NamedTuple):
    """An error rate and its 95% bounds."""

    error: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.error)}% (95% interval: {percent(self.low)} to {percent(self.high)})"


def _estimate_rate(mistakes: Floats, groups: NDArray[np.int64] | None) -> Interval:
    """Wilson's interval, in which each of the `groups` counts once."""
    centre, margin = wilson(mistakes.mean(keepdims=True), *margins(mistakes[None], groups))
    low, high = np.r_[centre - margin, centre + margin].round(12).clip(0, 1).tolist()
    return Interval(float(mistakes.mean()), low, high)


@dataclass(frozen=True)
class ErrorEstimate:
    """`by_class` has the error and the image count of each class that has images."""

    plain: Interval
    balanced: Interval
    by_class: dict[str, tuple[float, int]]

    @property
    def is_unbalanced(self) -> bool:
        return is_unbalanced(np.array([count for _, count in self.by_class.values()]))

    def describe_missed_classes(self) -> list[str]:
        """Return a sentence on the classes of which most images are misclassified, if there are
        any."""
        missed = sorted(
            ((error, count, name) for name, (error, count) in self.by_class.items() if error > 0.5),
            reverse=True,
        )
        entries = [f"{name} ({error * count:,.0f} of {count:,})" for error, count, name in missed]
        return [f"The model misses most images of {some(entries)}."] if entries else []


def estimate_error(
    mistakes: NDArray[Any],
    labels: NDArray[np.int64],
    groups: NDArray[np.int64] | None,
    classes: Sequence[str],
) -> ErrorEstimate:
    """`mistakes` has each item's loss from 0 to 1. Items with the same one of `groups` were sampled
    together. The balanced error's interval combines those of the classes (Zou & Donner's MOVER)."""
    mistakes, order = mistakes.astype(float), np.argsort(labels, kind="stable")
    present, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    errors, lows, highs = np.array(
        [
            _estimate_rate(mistakes[members], None if groups is None else groups[members])
            for members in np.split(order, starts[1:])
        ]
    ).T
    below, above = (np.linalg.norm(ends - errors) / len(errors) for ends in (lows, highs))
    balanced = Interval(
        float(errors.mean()),
        max(0, float(errors.mean() - below)),
        min(1, float(errors.mean() + above)),
    )
    by_class = {
        classes[label]: (float(error), int(count))
        for label, error, count in zip(present, errors, counts, strict=True)
    }
    return ErrorEstimate(_estimate_rate(mistakes, groups), balanced, by_class)
