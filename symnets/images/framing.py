"""Choose a crop, a stretch and a resolution, from some training images.

Each function takes them as (images, bands, side, side), in 0..1.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import label, maximum_filter, median, uniform_filter

Planes = NDArray[np.float32]

SIDES = (64, 96, 128)
_HELD, _OF_IMAGES, _MARGIN = 0.8, 0.9, 1.25  # of the foreground, in so many images, and beyond
MAX_CROP = 0.7  # beyond which cropping gains too little
INSPECTED_SIDE = 192  # pixels, at most, in looking for objects
_MIN_CONTRAST = 0.02
_MAX_GAP = 0.05  # of the side: patches that are this close are one object
_OBJECT_CONTRAST, _FAINT_OBJECT_CONTRAST = 0.25, 0.05  # as fractions of an image's highest
_DARK, _FAINT, _STRETCHED, _LEAST_POWER = 0.1, 0.2, 0.35, 0.3
_LOST = 0.03  # of the images' variance, that shrinking may cost


@dataclass(frozen=True)
class Framing:
    """`crop` is the central share of each side that is kept. Values are raised to `power`.

    In `cluttered` images, other objects beyond the crop are common and say nothing of the class.
    With an `extent`, all images get one scale, at which that many of their pixels fill a side.
    """

    crop: float = 1
    power: float = 1
    cluttered: bool = False
    extent: int | None = None

    def __post_init__(self) -> None:
        if not (0 < self.crop <= 1 and 0 < self.power <= 1):
            raise ValueError(f"framing: {self} must have values above 0, and at most 1")
        if self.extent is not None and self.extent < 1:
            raise ValueError(f"framing: extent is {self.extent}; expected at least 1")

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """Centred exactly, so that it turns with the image."""
        kept = self.crop * max(height, width)
        rows, columns = (max(0, int((size - max(2, kept)) / 2)) for size in (height, width))
        return slice(rows, height - rows), slice(columns, width - columns)

    def words(self) -> str:
        crop = f"cropped to the central {self.crop:.0%} of each side" * (self.crop < 1)
        power = f"brightened by raising their values to the power {self.power:g}" * (self.power < 1)
        scale = (
            "kept at their relative size, since size tells the classes apart" if self.extent else ""
        )
        return " and ".join(filter(None, (crop, scale, power)))


def _foreground(images: Planes) -> Planes:
    """How far each pixel stands out from its image's border, beyond that border's noise."""
    edges = images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]
    border = np.concatenate(edges, axis=-1)
    ground = np.median(border, axis=-1, keepdims=True)
    noise = 1.48 * np.median(abs(border - ground), axis=-1, keepdims=True)
    apart: Planes = (abs(images - ground[..., None]) - 3 * noise[..., None]).clip(min=0).mean(1)
    return apart


def _index_rings(side: int) -> NDArray[np.intp]:
    """Return each pixel's Chebyshev distance from the centre, flattened."""
    offsets = abs(np.arange(side) - (side - 1) / 2)
    return np.asarray(np.maximum(offsets[:, None], offsets), np.intp).ravel()


class Reach(NamedTuple):
    """The least crop that keeps an image's `nearest` object, and the least that keeps `all`."""

    nearest: float
    all: float


def measure_reach(image: Planes) -> Reach:
    """An object is a connected patch whose contrast is above the noise, and comparable to the
    highest in the image. A crop keeps it if it keeps half of its pixels."""
    contrast, side = uniform_filter(_foreground(image[None])[0], 3), image.shape[-1]
    noise = 1.48 * np.median(abs(np.diff(image[..., [0, -1], :])))
    floor, rings = max(_MIN_CONTRAST, float(noise)), _index_rings(side).reshape(side, side)

    def list_reaches(relative_contrast: float) -> NDArray[np.float64]:
        is_object = contrast > max(floor, relative_contrast * contrast.max())
        objects, count = label(maximum_filter(is_object, 1 + 2 * int(side * _MAX_GAP / 2)))
        medians = (
            median(rings[is_object], objects[is_object], range(1, count + 1)) if count else [-1]
        )
        return np.asarray(2 * (1 + np.asarray(medians, float)) / side)

    return Reach(
        float(list_reaches(_FAINT_OBJECT_CONTRAST).min()),
        float(list_reaches(_OBJECT_CONTRAST).max()),
    )


def _crop(foreground: Planes) -> float:
    side = foreground.shape[-1]
    rings = _index_rings(side)
    within = np.stack([np.bincount(rings, each.ravel() ** 2) for each in foreground]).cumsum(1)
    within = within[within[:, -1] > 0]
    if 2 * len(within) < len(foreground):  # most are all noise or texture
        return 1
    reaches = 2 * (1 + (within < _HELD * within[:, -1:]).sum(1)) / side
    crop = math.ceil(20 * _MARGIN * np.quantile(reaches, _OF_IMAGES)) / 20
    return crop if crop <= MAX_CROP else 1


def _power(images: Planes, foreground: Planes) -> float:
    """For a dark ground, it brings the value that halves the foreground's light up to a third."""
    values = np.sort(foreground[foreground > 0])
    if np.median(images) > _DARK or not len(values):
        return 1
    light = values.cumsum(dtype=np.float64)
    half = float(values[np.searchsorted(light, light[-1] / 2)])
    if half > _FAINT:
        return 1
    return max(_LEAST_POWER, round(math.log(_STRETCHED) / math.log(half), 1))


def find(images: Planes) -> Framing:
    """It crops only where nearly every image has its foreground in the middle of a plain ground."""
    foreground = _foreground(images)
    return Framing(_crop(foreground), _power(images, foreground))


def _by_way_of(side: int, plane: Planes) -> Planes:
    small = Image.fromarray(plane).resize((side, side), Image.Resampling.LANCZOS)
    return np.asarray(small.resize(plane.shape, Image.Resampling.LANCZOS))


def resolution(images: Planes) -> int:
    """The first of `SIDES` that keeps their detail, or else their own side."""
    own, grey = images.shape[-1], images.mean(1)
    for side in (each for each in SIDES if each < own):
        lost = np.stack([_by_way_of(side, each) - each for each in grey])
        if np.square(lost).mean() <= _LOST * grey.var((1, 2)).mean():
            return side
    return int(own)
