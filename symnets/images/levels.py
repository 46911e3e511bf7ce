"""Levels: the values that become black and white. They are found once, on training images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnets.images import conventions
from symnets.images.conventions import holds_bytes, is_within_range
from symnets.images.outliers import Range, Stack, real_range
from symnets.images.picture import Picture, Pixels

_SAMPLED_VALUES = 4_000_000
_DIMMEST_BAND = 1 / 8  # of the range of all, below which each band gets levels of its own
_DIMMEST_BYTES = 64  # a narrower range of bytes is stretched


@dataclass(frozen=True)
class Levels:
    """`black` and `white` have one value for all bands, or one for each.

    `no_data` are values that the training images used as marks. `contrast` is a low one of theirs,
    as a share of the levels. With `bytes_apart`, 8-bit images keep their own scale, 0 to 255.
    `fixed` levels are the user's `intensity_range`, so values beyond them are clipped on purpose.
    With `raw_white_is_zero`, a deep MINISWHITE TIFF is not inverted, as in formats 1 to 3.
    """

    black: tuple[float, ...]
    white: tuple[float, ...]
    no_data: tuple[float, ...] = ()
    contrast: float = 0
    bytes_apart: bool = False
    fixed: bool = False
    raw_white_is_zero: bool = False

    def __post_init__(self) -> None:
        if not self.black or len(self.black) != len(self.white):
            raise ValueError("levels: black and white must have as many values, and one at least")
        if not all(
            0 < high - low < math.inf for low, high in zip(self.black, self.white, strict=True)
        ):
            raise ValueError(f"levels: white, {self.white}, must lie above black, {self.black}")

    @property
    def is_conventional(self) -> bool:
        """Whether they are 0 to 1 or 0 to 255, which are two ways to write one image."""
        return self.black == (0,) and self.white in ((1,), (255,))

    def __str__(self) -> str:
        return f"{min(self.black):.6g} to {max(self.white):.6g}"


BYTES = Levels((0,), (255,), contrast=0.25)
UNIT = Levels((0,), (1,))


def unlike_bytes(white: float) -> bool:
    return not 2 <= white <= 255


def migrate_levels(stored: Any, version: int) -> Any:
    """Return the JSON value of levels in format `version` as that of the current format.

    Format 1 had only black and white, and kept bytes on their own scale.
    """
    if not stored:
        return None
    if version == 1:
        black, white = stored
        stored = {"black": [black], "white": [white], "bytes_apart": unlike_bytes(white)}
    return {**stored, "raw_white_is_zero": True} if version <= 3 else stored


def levels_for(pixels: Pixels, trained: Levels) -> Levels:
    """The trained levels, but for the one convention that all libraries share: floats in 0..1 and
    bytes are two ways to write the same image."""
    ends = trained.black, trained.white
    if trained.bytes_apart and pixels.dtype == np.uint8:
        return BYTES
    if ends == (UNIT.black, UNIT.white) and pixels.max() > 1 and holds_bytes(pixels):
        return BYTES
    if ends == (BYTES.black, BYTES.white) and pixels.dtype.kind == "f":
        return UNIT if is_within_range(pixels, 1) else trained
    return trained


def check_convention(pixels: Pixels, trained: Levels) -> None:
    """Reject normalised images for a model of plain ones, and plain ones for a model of normalised
    ones. Their ranges overlap, so they would pass for faint images."""
    if trained.is_conventional:
        conventions.check_not_normalised(pixels)
    elif (
        not trained.fixed
        and max(trained.black) < -0.25
        and conventions.is_scaled_from_bytes(pixels)
    ):
        raise ValueError(
            f"it is an 8-bit image in 0..1, but the training images' levels are {trained}; "
            "normalise it as they were"
        )


def sample_of(picture: Picture, images: int) -> Pixels:
    """As much of one of so many `images` as `find` needs, with NaN where it is transparent."""
    picture = replace(picture, pixels=conventions.denormalise_pixels(picture.pixels))
    height, width, bands = picture.pixels.shape
    side = max(16, math.isqrt(_SAMPLED_VALUES // (images * bands)))
    some = np.s_[:: math.ceil(height / side), :: math.ceil(width / side)]
    if picture.alpha is None:
        return picture.pixels[some].copy()
    return np.where(picture.alpha[some] > 0, picture.pixels[some], np.nan)


def _stack(samples: Sequence[Pixels], band: int) -> Stack:
    height, width = np.max([each.shape[:2] for each in samples], axis=0)
    stack = np.full((len(samples), height, width), np.nan)
    for place, each in zip(stack, samples, strict=True):
        place[: each.shape[0], : each.shape[1]] = each[..., min(band, each.shape[2] - 1)]
    return stack


def _ends(ranges: Sequence[Range]) -> tuple[float, float]:
    """From 0 to the fewest bits that hold the values, if they fill half of that, so that a camera's
    later images fit too. Otherwise their own extremes."""
    low, high = min(each.low for each in ranges), max(each.high for each in ranges)
    white = max(1, high) if high < 128 else 2 ** math.ceil(math.log2(high + 1)) - 1
    if low >= 0 and (high - low >= white / 2 or high == low):
        low, high = 0, white
    low = min(low, *(each.low - each.room[0] for each in ranges))
    high = max(high, *(each.high + each.room[1] for each in ranges))
    return float(low), float(high if high > low else low + max(1, abs(low)))


def _contrast(
    samples: Sequence[Pixels], black: NDArray[np.float64], white: NDArray[np.float64]
) -> float:
    scaled = (((each - black) / (white - black)).clip(0, 1) for each in samples)
    spans = [np.fmax.reduce(each, None) - np.fmin.reduce(each, None) for each in scaled]
    return float(np.quantile([span for span in spans if span > 0] or [0], 0.05, method="lower"))


def _clip_overshoot(samples: Sequence[Pixels]) -> Sequence[Pixels]:
    """Clip floats that fill 0..1 or 0..255, and pass its ends only slightly."""
    floats = [
        sample for sample in samples if sample.dtype.kind == "f" and not np.isnan(sample).all()
    ]
    high = max((np.nanmax(sample) for sample in floats), default=0)
    for white in (1, 255):
        if high > white / 2 and all(is_within_range(sample, white) for sample in floats):
            return [s.clip(0, white) if s.dtype.kind == "f" else s for s in samples]
    return samples


def find(samples: Sequence[Pixels]) -> Levels | None:
    """From `sample_of` some training images. `None` means bytes as they are."""
    samples = _clip_overshoot(samples)
    deep = [each for each in samples if each.dtype != np.uint8]
    if (
        deep
        and len(deep) < len(samples)
        and (apart := find(deep))
        and unlike_bytes(max(apart.white))
    ):
        return Levels(apart.black, apart.white, apart.no_data, apart.contrast, bytes_apart=True)
    bands = range(max(each.shape[2] for each in samples))
    ranges = [real_range(_stack(samples, band), of_bytes=not deep) for band in bands]
    span = max(each.high for each in ranges) - min(each.low for each in ranges)
    if not deep and not 0 < span < _DIMMEST_BYTES:
        return None
    dim = deep and any(0 < each.high - each.low < _DIMMEST_BAND * span for each in ranges)
    black, white = zip(*map(_ends, [[each] for each in ranges] if dim else [ranges]), strict=True)
    no_data = tuple(sorted({value for each in ranges for value in each.no_data}))
    with np.errstate(over="ignore"):
        return Levels(black, white, no_data, _contrast(samples, np.array(black), np.array(white)))
