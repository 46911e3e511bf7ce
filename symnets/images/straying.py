"""Notice images whose values lie far from the levels that a model was trained with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symnets.images.levels import Levels
from symnets.images.outliers import surely_no_data
from symnets.images.picture import Pixels

_FAR = 0.5  # of the levels' range, beyond either end
_FAINT = 1 / 8  # of a low contrast among the training images
_RUINED = 0.25  # of an image's pixels
_SEVERAL = 3  # images, before most of them tell of another scale and not of an odd one out


@dataclass(frozen=True)
class Stray:
    """An image's extremes, and the share of its pixels that are far beyond the levels."""

    low: float
    high: float
    beyond: float


def straying(pixels: Pixels, levels: Levels) -> Stray | None:
    """Lone pixels, and marks for missing data, do not count."""
    if levels.fixed:
        return None
    low, high = float(pixels.min()), float(pixels.max())
    least = min(levels.white) - max(levels.black)  # the range that is within every band's levels
    within = max(levels.black) - _FAR * least <= low and high <= min(levels.white) + _FAR * least
    if within and high - low >= _FAINT * levels.contrast * (max(levels.white) - min(levels.black)):
        return None  # as nearly all are, so it is worth telling quickly
    black, white = np.array(levels.black), np.array(levels.white)
    span, known = white - black, ~np.isnan(pixels)
    far = (pixels < black - _FAR * span) | (pixels > white + _FAR * span)
    if far.any():
        ends = (float(end.reduce(pixels, None)) for end in (np.fmin, np.fmax))
        for mark in (*levels.no_data, *filter(surely_no_data, ends)):
            known &= pixels != np.float64(mark)
        far = (far & known).any(2)
    if not known.any():
        return None
    low, high = float(pixels[known].min()), float(pixels[known].max())
    if (far[1:] & far[:-1]).any() or (far[:, 1:] & far[:, :-1]).any():
        return Stray(low, high, float(far.mean()))
    return Stray(low, high, 0) if 0 < high - low < _FAINT * levels.contrast * span.min() else None


def judge(strays: Sequence[tuple[str, Stray]], images: int, levels: Levels, strict: bool) -> str:
    """What to say of the named `strays` among so many `images`, if anything.

    Refuses if most are on another scale, and if `strict` also if any one is ruined by clipping.
    """
    if not strays:
        return ""
    ruined = [each for each in strays if strict and each[1].beyond >= _RUINED]
    most = len(strays) >= _SEVERAL and len(strays) > images / 2
    shown = ruined if ruined and not most else strays
    low, high = min(s.low for _, s in shown), max(s.high for _, s in shown)
    others = f" and {len(shown) - 1:,} more" * (len(shown) > 1)
    fact = (
        f"{shown[0][0]}{others}: the values run from {low:.6g} to {high:.6g}, but the training "
        f"images' levels are {levels}"
    )
    if ruined or most:
        raise ValueError(
            f"{fact}; bring them to that scale, train on images like these, or set "
            "`intensity_range`"
        )
    return f"{fact}, so these are clipped or come out flat."
