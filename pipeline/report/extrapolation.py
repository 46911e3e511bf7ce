"""Where a learning curve goes next.

The log of the error falls at a rate that the last three doublings of the labels predict, and that
fades with each further doubling. The constants were fitted by `benchmarks/forecast.py` to two
thirds of the data sets in LCDB 1.1 (Yan, Mohr & Viering, 2025; CC BY 4.0).
"""

import math
from dataclasses import dataclass

import numpy as np

from symnets.pipeline.report.scores import Floats

REACH = 6  # doublings, which is as far as the constants were checked
FLOOR = 1e-3  # for an error of 0, whose log is of no use
ONE_SEED = 0.035  # the noise that is assumed where it cannot be measured
_BENDS = 0.1  # how far a true curve usually strays from a straight line
_FITTED_NOISE = 0.025  # that of the curves to which the constants were fitted
_LEAST_MARGIN = 0.02  # for each doubling
_DRAWS, _NORMAL = 100, 1.96


@dataclass(frozen=True)
class Constants:
    """The weights of the `terms` for the rate, and for the 95% margins `below` and `above` it."""

    fading: float
    rate: tuple[float, ...]
    below: tuple[float, ...]
    above: tuple[float, ...]


FITTED = Constants(
    fading=0.86,
    rate=(0.4975, 0.1184, 0.3742, -0.6716, 0.0213, -0.7952, 0.895, 0.8209, 0.6636),
    below=(-0.0362, 0.0324, 0.0567, 0.8451, -0.2696, 0.8283, -0.153, 0.615),
    above=(-0.0348, 0.0123, 0.0601, 0.4535, -0.0171, 1.4319, 0.2536, 0.0078),
)


def logs(errors: Floats) -> Floats:
    found: Floats = np.log(errors.clip(errors[errors > 0].min(initial=FLOOR)))
    return found


def terms(doublings: Floats, curves: Floats) -> tuple[Floats, Floats]:
    """Of log errors, (curves, sizes), at `doublings` that end in 0: what predicts the rate, and
    what predicts the size of a miss. A curve that spans fewer than three repeats its first."""
    width = min(1, -doublings[0])
    starts = np.maximum([-3, -2, -1], doublings[0])
    basis = np.eye(len(doublings))
    begun, ended = (
        curves @ np.array([np.interp(at, doublings, each) for each in basis])
        for at in (starts, starts + width)
    )
    slopes = ((ended - begun) / width).clip(-1.2, 0.5)
    (first, middle, last), level = slopes.clip(max=0).T, curves[:, -1].clip(math.log(FLOOR))
    risen, error = (level - begun.min(1)).clip(0, 1), np.exp(level)
    gentlest, faster = slopes.clip(max=0).max(1), (last - middle).clip(max=0)
    rate = [last, middle, gentlest, risen, middle * level]
    rate += [error * each for each in (first, last, faster)] + [slopes[:, 1] - middle]
    bends = np.abs(np.diff(slopes)).T
    spread = [np.ones_like(last), -level, error, -last, -middle, risen, *bends]
    return np.stack(rate, 1), np.stack(spread, 1)


def gained(ahead: Floats, fading: float) -> Floats:
    """How many first doublings' worth so many are."""
    return (1 - fading**ahead) / (1 - fading)


def extrapolate(
    sizes: Floats, errors: Floats, noise: float | None, ahead: Floats, fitted: Constants = FITTED
) -> tuple[Floats, Floats, Floats]:
    """The log error so many doublings `ahead`, and its 95% margins below and above.

    `noise` is the standard error of a log error, if it is known. The more there is, the more the
    curve is drawn towards a straight line first.
    """
    doublings, curve = np.log2(sizes / sizes[-1]), logs(errors)
    used = slice(
        min(max(0, int(np.searchsorted(doublings, -3, "right")) - 1), len(sizes) - 3), None
    )
    doublings, curve = doublings[used], curve[used]
    excess = math.sqrt(max(0, (ONE_SEED if noise is None else noise) ** 2 - _FITTED_NOISE**2))
    drawn = np.random.default_rng(0).normal(0, excess, (_DRAWS, len(curve)))
    curves = curve + np.vstack([0 * curve, drawn])
    if noise:
        design = np.stack([np.ones_like(doublings), doublings], 1)
        lines = curves @ design @ np.linalg.pinv(design)
        curves = lines + (curves - lines) * _BENDS**2 / (_BENDS**2 + excess**2)
    rates, spreads = terms(doublings, curves)
    paths = curves[:, -1:] + (rates @ fitted.rate).clip(-1, 0)[:, None] * gained(
        ahead, fitted.fading
    )
    below, above = (
        np.hypot(max(_LEAST_MARGIN, spreads[0] @ each) * ahead, _NORMAL * paths[1:].std(0))
        for each in (fitted.below, fitted.above)
    )
    return paths[0], below, above
