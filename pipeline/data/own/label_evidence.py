"""What the training labels say about a crop, and about the images' sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from symnets.images.framing import MAX_CROP, Framing, Reach

_MIN_CLUTTER_RATE, _MAX_EMPTIED_RATE = 0.03, 0.01
_MAX_CLASS_RATE, _MAX_RATE_RATIO = 1 / 3, 2.5  # beyond both, outer objects mark a class
_CROP_MARGIN = 1.25
_MIN_EXPLAINED_VARIANCE, _MAX_P_VALUE, _MIN_SIZE_RATIO = 0.5, 0.001, 1.15
_EXTENT_QUANTILE = 0.95


def _marks_a_class(has_outer_object: NDArray[np.bool_], classes: NDArray[np.intp]) -> bool:
    counts, hits = np.bincount(classes), np.bincount(classes, has_outer_object)
    other_rates = (hits.sum() - hits) / (counts.sum() - counts).clip(min=1)
    return bool((hits / counts >= np.maximum(_MAX_CLASS_RATE, _MAX_RATE_RATIO * other_rates)).any())


def protect_objects(framing: Framing, reaches: Sequence[Reach], labels: Sequence[str]) -> Framing:
    """Widen or drop the crop so that it removes no object from any training image.

    The exception is clutter, such as the other sources in a patch of sky: outer objects that are
    common, come beside a central one, and are not typical of any class.
    """
    nearest, farthest = np.array(reaches).T
    if not (has_outer_object := farthest > framing.crop).any():
        return framing
    if (
        has_outer_object.mean() >= _MIN_CLUTTER_RATE
        and (nearest > framing.crop).mean() <= _MAX_EMPTIED_RATE
        and not _marks_a_class(has_outer_object, np.unique(labels, return_inverse=True)[1])
    ):
        return replace(framing, cluttered=True)
    crop = math.ceil(20 * _CROP_MARGIN * farthest.max()) / 20
    return replace(framing, crop=crop if crop <= MAX_CROP else 1)


def find_extent(sides: Sequence[int], labels: Sequence[str]) -> int | None:
    """Return the side of a large image if the classes differ clearly in size, and else `None`.

    That is when they explain half the variance of the log of `sides`, by a significant F-test.
    """
    logs, classes = np.log(sides), np.unique(labels, return_inverse=True)[1]
    means = np.bincount(classes, logs) / np.bincount(classes)
    between_freedom, within_freedom = len(means) - 1, len(logs) - len(means)
    if not between_freedom or not within_freedom or np.ptp(means) < math.log(_MIN_SIZE_RATIO):
        return None
    within = max(1e-12, ((logs - means[classes]) ** 2).sum() / within_freedom)
    between = ((means[classes] - logs.mean()) ** 2).sum() / between_freedom
    is_large = 1 - within / logs.var(ddof=1) >= _MIN_EXPLAINED_VARIANCE
    if not is_large or fdtrc(between_freedom, within_freedom, between / within) > _MAX_P_VALUE:
        return None
    return math.ceil(max(np.quantile(sides, _EXTENT_QUANTILE), math.exp(means.max()) - 1e-6))
