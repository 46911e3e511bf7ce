"""Bring an image to a model's shape and levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from symnets.images.conventions import denormalise_pixels, holds_bytes
from symnets.images.decoding import LazySource, Source, decode
from symnets.images.framing import INSPECTED_SIDE, Framing, Reach, measure_reach
from symnets.images.levels import BYTES, Levels, check_convention, levels_for
from symnets.images.picture import Picture, Pixels
from symnets.images.straying import Stray, straying

_LUMA = (0.299, 0.587, 0.114)


def colourless(pixels: Pixels) -> Pixels:
    """Grey that was saved as colour, as grey."""
    if pixels.shape[2] != 3:
        return pixels
    row = pixels[len(pixels) // 2]  # which settles it for most colour images
    alike = all(
        np.array_equal(each[..., 0], each[..., k], equal_nan=pixels.dtype.kind == "f")
        for each in (row, pixels)
        for k in (1, 2)
    )
    return pixels[..., :1] if alike else pixels


def _resize(pixels: Pixels, height: int, width: int, fill: float) -> Pixels:
    """Bytes or float32. Whole and in proportion, in the centre, on the median of its border.

    It spans the fraction `fill` of the height or the width.
    """
    if pixels.shape[:2] == (height, width) and fill == 1:
        return pixels
    scale = fill * min(height / pixels.shape[0], width / pixels.shape[1])
    rows, columns = (max(1, round(scale * side)) for side in pixels.shape[:2])
    planes = (Image.fromarray(pixels[..., k]) for k in range(pixels.shape[2]))
    resized = (each.resize((columns, rows), Image.Resampling.BILINEAR) for each in planes)
    small = np.dstack([np.asarray(each) for each in resized])
    if (rows, columns) == (height, width):
        return small
    canvas = np.empty((height, width, small.shape[2]), pixels.dtype)
    canvas[:] = np.median(np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]]), axis=0)
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas[top : top + rows, left : left + columns] = small
    return canvas


def _reshape(pixels: Pixels, shape: tuple[int, int, int], fill: float) -> NDArray[Any]:
    """To (channels, height, width), in the same units."""
    channels, height, width = shape
    pixels = _resize(pixels, height, width, fill)
    if (pixels.shape[2], channels) == (3, 1):
        grey = pixels @ np.array(_LUMA)[:, None]
        pixels = (grey.round() if pixels.dtype == np.uint8 else grey).astype(pixels.dtype)
    return np.broadcast_to(pixels.transpose(2, 0, 1), shape)


def _scaled(
    picture: Picture, levels: Levels, shape: tuple[int, int, int], fill: float
) -> NDArray[np.float32]:
    """Clipped before it is resized, so that no outlier spreads. What has no data is black, and what
    is transparent is grey."""
    black, span = np.array(levels.black), np.subtract(levels.white, levels.black)
    unit = 2.0 ** -np.frexp(span)[1]  # exact, and brings any units within reach of float32
    exact = np.result_type(picture.pixels, np.float32)
    values = np.subtract(picture.pixels, black.astype(exact), dtype=exact)
    np.fmin(np.fmax(values, 0, out=values), span.astype(exact), out=values)
    values *= unit
    if (opacity := picture.opacity) is not None:
        values = values * opacity + span * unit / 2 * (1 - opacity)
    planes = _reshape(values.astype(np.float32, copy=False), shape, fill)
    scaled: NDArray[np.float32] = planes / (span * unit).astype(np.float32)[:, None, None]
    return scaled.clip(0, 1, out=scaled)


class ProcessedImage(NamedTuple):
    """`planes` are (channels, height, width), in 0..1. `stray` is set if its values are far from
    the levels, and `loses_object` if the crop removes an object that is not clutter."""

    planes: NDArray[np.float32]
    stray: Stray | None
    loses_object: bool


@dataclass(frozen=True)
class Preprocessing:
    """Without `levels`, images are on the scale of bytes."""

    shape: tuple[int, int, int]
    levels: Levels | None = None
    framing: Framing = Framing()

    @property
    def pixels(self) -> int:
        """The longer side of a whole image that has all the detail which this keeps."""
        return math.ceil(max(self.shape[1:]) / self.framing.crop)

    @property
    def scale(self) -> Levels:
        return self.levels or BYTES

    def read(self, source: Source | LazySource) -> Picture:
        return decode(source, self.pixels)

    def measure_reach(self, picture: Picture) -> Reach:
        side = min(max(picture.pixels.shape[:2]), INSPECTED_SIDE)
        uncropped = Preprocessing((self.shape[0], side, side), self.levels)
        return measure_reach(to_floats(uncropped.apply(picture)[0]))

    def loses_object(self, picture: Picture) -> bool:
        if self.framing.crop == 1:
            return False
        reach = self.measure_reach(picture)
        return (reach.nearest if self.framing.cluttered else reach.all) > self.framing.crop

    def apply(self, picture: Picture) -> tuple[NDArray[Any], Stray | None]:
        """(channels, height, width), as bytes or as floats in 0..1, and how it strays."""
        if self.framing.crop < 1:
            window, alpha = self.framing.window(*picture.pixels.shape[:2]), picture.alpha
            alpha = None if alpha is None else alpha[window]
            picture = replace(picture, pixels=picture.pixels[window], alpha=alpha)
        planes, stray = self._levelled(picture.settled(four_bands=self.shape[0] == 4))
        if self.framing.power < 1:
            bright = to_floats(planes) ** np.float32(self.framing.power)
            planes = (255 * bright).round().astype(np.uint8) if planes.dtype == np.uint8 else bright
        return planes, stray

    def _levelled(self, picture: Picture) -> tuple[NDArray[Any], Stray | None]:
        reads_bytes = self.scale.is_conventional or self.scale.bytes_apart
        pixels = colourless(denormalise_pixels(picture.pixels) if reads_bytes else picture.pixels)
        channels = self.shape[0]
        if pixels.shape[2] != channels and not {pixels.shape[2], channels} <= {1, 3}:
            bands = picture.pixels.shape[2]
            raise ValueError(
                f"it has {bands} band{'s' * (bands > 1)}, where others have {channels}"
            )
        if picture.inverted_at is not None and self.scale.raw_white_is_zero:
            pixels = picture.inverted_at - pixels
        check_convention(pixels, self.scale)
        levels, extent = levels_for(pixels, self.scale), self.framing.extent
        fill = min(1, max(picture.size) / extent) if extent else 1
        if levels is BYTES and picture.alpha is None and holds_bytes(pixels):
            return _reshape(pixels.astype(np.uint8, copy=False), self.shape, fill), None
        with np.errstate(over="ignore"):
            scaled = _scaled(replace(picture, pixels=pixels), levels, self.shape, fill)
        seen = pixels if picture.alpha is None else np.where(picture.alpha > 0, pixels, np.nan)
        return scaled, straying(seen, levels)

    def process(self, picture: Picture) -> ProcessedImage:
        planes, stray = self.apply(picture)
        return ProcessedImage(to_floats(planes), stray, self.loses_object(picture))

    def __call__(self, source: Source | LazySource) -> NDArray[np.float32]:
        """(channels, height, width), in 0..1."""
        return to_floats(self.apply(self.read(source))[0])


def describe_lost_objects(names: Sequence[str]) -> str:
    others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return (
        f"{names[0]}{others}: the model's crop removes an object, so it does not see the whole "
        "image. Centre the objects, or train with `whole`."
    )


def to_floats(planes: NDArray[Any]) -> NDArray[np.float32]:
    return planes / np.float32(255) if planes.dtype == np.uint8 else planes
