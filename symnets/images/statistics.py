"""A simple out-of-distribution test, on an image's brightness, contrast, texture and colour.

It finds blank frames, noise and other exposures. It does not find an unknown class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from symnets.images.preprocessing import to_floats

_TAIL = 0.0005  # the probability of passing one bound, were the statistic normally distributed
_MIN_MARGIN = 0.02
_MIN_DEVIATION = 0.001  # about a quarter of a grey level
MAX_SAMPLE_SIZE = 256  # training images from which the bounds are found


def compute_statistics(images: NDArray[Any]) -> NDArray[np.float64]:
    """Return a row for each of (images, bands, height, width), given as bytes or in 0..1. None of
    its values changes under quarter turns or mirroring."""
    band_means = to_floats(images).mean((2, 3), dtype=np.float64)
    grey, brightness = to_floats(images).mean(1), band_means.mean(1)
    deviation = grey.std((1, 2)) + _MIN_DEVIATION
    roughness = [
        sum(
            abs(each[:, step:] - each[:, :-step]).sum((1, 2))
            for each in (grey, grey.swapaxes(1, 2))
        )
        / (2 * grey[0].size * deviation)
        for step in (1, 4)
    ]
    colours = list((band_means - brightness[:, None]).T) if images.shape[1] == 3 else []
    return np.stack([brightness, np.log(deviation), *roughness, *colours], axis=1)


@dataclass(frozen=True)
class Bounds:
    """The range of each statistic within which images are like the training images."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def find_outliers(self, images: NDArray[Any]) -> NDArray[np.bool_]:
        statistics = compute_statistics(images)
        return np.asarray(((statistics < self.low) | (statistics > self.high)).any(1))

    def merge(self, other: "Bounds") -> "Bounds":
        return Bounds(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))


def find_bounds(images: NDArray[Any]) -> Bounds:
    """Return the wider of the training images' range and Student's prediction interval."""
    statistics, count = compute_statistics(images), len(images)
    width = stdtrit(count - 1, 1 - _TAIL) * np.sqrt((count + 1) / (count - 1)) if count > 1 else 0
    mean, margin = statistics.mean(0), width * statistics.std(0)
    low = np.minimum(statistics.min(0), mean - margin) - _MIN_MARGIN
    high = np.maximum(statistics.max(0), mean + margin) + _MIN_MARGIN
    return Bounds(tuple(low.round(4).tolist()), tuple(high.round(4).tolist()))


def describe_outliers(names: Sequence[str]) -> str:
    others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return (
        "Flagged as out of distribution, so their labels may be wrong at any confidence: "
        f"{', '.join(names[:3])}{others}."
    )
