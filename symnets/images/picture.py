"""An image's values as they were written, and the limits on its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # (height, width, bands), in the image's own type and units

MAX_PIXELS = 89_000_000  # beyond which Pillow takes a file for an attack
MAX_BANDS = 1_024
MAX_VALUES = 4 * MAX_PIXELS
ORIENTATION = 274  # the tag, in TIFF and EXIF alike
STACK = "it is a stack of several images; save each in its own file, or mark them as bands"
ANIMATION = "it is an animation of several frames; save each frame in its own file"


def check_size(height: int, width: int, bands: int = 1) -> None:
    """From a header, before any memory is taken."""
    if min(height, width, bands) < 1:
        raise ValueError("it has no pixels")
    for what, count, limit in (
        ("pixels", height * width, MAX_PIXELS),
        ("bands", bands, MAX_BANDS),
        ("values", height * width * bands, MAX_VALUES),
    ):
        if count > limit:
            raise ValueError(f"it has more {what} than the limit of {limit:,}")


def band_axis(shape: Sequence[int]) -> int | None:
    """Which end of three unnamed axes holds the bands, or `None` if that cannot be told."""
    first, middle, last = shape
    if min(first, last) <= 4:
        return 2 if last <= 4 else 0
    if (first == middle) != (middle == last):
        return 2 if first == middle else 0
    return 2 if last < min(first, middle) else 0 if first < min(middle, last) else None


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """By the value of its `ORIENTATION`."""
    turned = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return turned[:: -1 if down else 1, :: -1 if across else 1]


def opaque(alpha: Pixels) -> float:
    return np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1


def without(pixels: Pixels, value: float) -> Pixels:
    """With NaN for `value`, which stands for no data."""
    with np.errstate(over="ignore"):
        absent = pixels == (pixels.dtype.type(value) if pixels.dtype.kind == "f" else value)
    if not absent.any():
        return pixels
    return np.where(absent, math.nan, pixels.astype(np.result_type(pixels, np.float32)))


@dataclass(frozen=True)
class Picture:
    """Upright. A pixel is NaN only where its file says that there is no data.

    `alpha` is `doubtful` in a TIFF of four bands, as writers call any fourth one alpha by default.
    In an array it is also `unmarked`. A MINISWHITE TIFF's values were subtracted from
    `inverted_at`. `extent` is the height and width of a file that was decoded smaller, and `shrunk`
    by how much.
    """

    pixels: Pixels
    alpha: Pixels | None = None
    doubtful: bool = False
    unmarked: bool = False
    inverted_at: float | None = None
    extent: tuple[int, int] | None = None
    shrunk: int = 1

    @property
    def size(self) -> tuple[int, int]:
        return self.extent or (self.pixels.shape[0], self.pixels.shape[1])

    @property
    def opacity(self) -> Pixels | None:
        return None if self.alpha is None else self.alpha / np.float32(opaque(self.alpha))

    def settled(self, four_bands: bool) -> "Picture":
        """With a doubtful alpha as one of `four_bands`, or else with bytes laid on grey, where
        neither a black drawing nor a white one vanishes. Other types must wait for their levels."""
        if self.alpha is None:
            return self
        if self.doubtful and four_bands:
            return replace(self, pixels=np.dstack([self.pixels, self.alpha]), alpha=None)
        if self.pixels.dtype != np.uint8 or (opacity := self.opacity) is None:
            return self
        flat = (self.pixels * opacity + 127.5 * (1 - opacity)).round().astype(np.uint8)
        return replace(self, pixels=flat, alpha=None)
