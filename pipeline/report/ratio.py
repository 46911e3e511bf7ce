"""The sample-complexity ratio: the size at which the baseline has a model's error at n, over n."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.report.rises import rises
from symnets.pipeline.report.scores import TAIL, Floats, Scores

Points = NDArray[np.intp]

_FLOOR = 1e-6  # stands for an error of 0, which has no logarithm
_STEPS = 128  # at which the interval's test is run, between two measured sizes
_FALSE_GAINS = 0.04  # at most. They are rarer, since a gain must pass the interval's own test too


@dataclass(frozen=True)
class Ratio:
    """`low` is 0 or `high` infinite where the measured sizes cannot close the interval.

    Both are NaN with one seed.
    """

    ratio: float
    low: float
    high: float
    bound: Literal["", ">=", "<="]


def _matching_size(
    scores: Scores, baseline: Points, point: int
) -> tuple[float, Literal["", ">=", "<="]]:
    """The first size at which the curve, straight on log-log axes, reaches the error."""
    sizes, logs = scores.sizes[baseline], np.log(scores.errors.clip(min=_FLOOR))
    gap = (logs[baseline] - logs[point]).round(12)  # equal means stay equal
    if (gap > 0).all():
        return float(sizes[-1]), ">="
    after = int(np.argmax(gap <= 0))
    if after == 0:
        return float(sizes[0]), "<="
    share = gap[after - 1] / (gap[after - 1] - gap[after])
    return float(sizes[after - 1] * (sizes[after] / sizes[after - 1]) ** share), ""


def _signs(scores: Scores, baseline: Points, point: int, at: Floats, tail: float = TAIL) -> Floats:
    """1 where the baseline is clearly worse than `point`, -1 where it is better, and else 0.

    `at` are places on its curve: 0 is its first size, and 1 its second.
    """
    before, after = baseline[np.floor(at).astype(int)], baseline[np.ceil(at).astype(int)]
    points = np.stack([before, after, np.full_like(before, point)], axis=-1)
    weights = np.stack([1 - at % 1, at % 1, -np.ones_like(at)], axis=-1)
    errors = scores.errors[points]
    gap = (weights * np.log(errors)).sum(-1).round(12)
    return np.where(abs(gap) > scores.margin(points, weights / errors, tail), np.sign(gap), 0)


def _sign_at_own_size(scores: Scores, baseline: Points, point: int, failed: Points) -> float:
    """The one test without which the interval cannot leave out 1. Among the many sizes that it
    tries, some would pass by chance.

    Beside a size that `failed`, the curve is not known, and the next good size stands in. Where the
    baseline is not seen to learn, a chance difference at any size would pass for a large ratio, so
    the model's sizes share the chance of one.
    """
    sizes, size = scores.sizes[baseline], scores.sizes[point]
    at = np.interp(np.log([size]), np.log(sizes), range(len(sizes)))
    gaps = np.searchsorted(sizes, scores.sizes[failed])
    at = np.ceil(at) if np.searchsorted(sizes, size) in gaps else at
    learns = _signs(scores, baseline, baseline[-1], np.zeros(1))[0] > 0
    tail = _FALSE_GAINS if learns else TAIL / len(scores.curve(scores.models[point]))
    return float(_signs(scores, baseline, point, at, tail)[0])


def _plausible_sizes(
    scores: Scores, baseline: Points, point: int, failed: Points, estimate: float
) -> tuple[float, float]:
    """From the last size at which the baseline is clearly worse to the first where it is better.

    This inverts a test of the difference in log error, as Fieller's interval does. An interval on
    the ratio itself breaks down where the curve is flat, and at its ends.
    """
    at = np.arange((len(baseline) - 1) * _STEPS + 1) / _STEPS
    before, after = (scores.sizes[baseline[end(at).astype(int)]] for end in (np.floor, np.ceil))
    sizes, own = before * (after / before) ** (at % 1), scores.sizes[point]
    signs = _signs(scores, baseline, point, at)
    decided = _sign_at_own_size(scores, baseline, point, failed)
    worse = (signs > 0) & (sizes <= estimate) & ((sizes < own) | (decided > 0))
    better = (signs < 0) & (sizes >= estimate) & ((sizes > own) | (decided < 0))
    return float(sizes[worse].max(initial=0)), float(sizes[better].min(initial=math.inf))


def ratio_at(scores: Scores, baseline: str, point: int) -> Ratio:
    """Beyond the baseline's measured sizes the ratio is a bound, never an extrapolation.

    Sizes at which its curve rises are left out: that training failed is no credit to the model.
    """
    failed = np.array(list(rises(scores, baseline)), np.intp)
    curve = np.setdiff1d(scores.curve(baseline), failed)
    size, bound = _matching_size(scores, curve, point)
    low = high = math.nan
    repeated = curve[scores.seeds[curve] > 1]
    if scores.seeds[point] > 1 and len(repeated):
        low, high = _plausible_sizes(scores.counted(), repeated, point, failed, size)
        low, high = (0 if bound == "<=" else low), (math.inf if bound == ">=" else high)
    n_train = int(scores.sizes[point])
    return Ratio(size / n_train, low / n_train, high / n_train, bound)
