"""FITS files, through astropy."""

import math
import re
import warnings
from threading import Lock
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from symnets.images.picture import STACK, Picture, check_size

_SCIENCE = {"", "PRIMARY", "SCI", "SCIENCE", "IMAGE", "IMG", "DATA", "FLUX", "SIGNAL"}
_ANCILLARY = re.compile(
    r"ERR|UNC|RMS|NOISE|VAR|WHT|WGT|WEIGHT|DQ|MASK|FLAG|QUAL|AREA|PSF|CTX|SEG|BKG|BACKGROUND|WCS|D2IM"
    r"|(?<![A-Z])(SIG(MA)?|CON(TEXT|F|FIDENCE)?|EXP(OSURE|MAP|TIME)?|COV(ERAGE)?|SAMP|TIME)(?![A-Z])"
)
_WARNINGS = Lock()  # their filters are shared by all threads


def _select_image(images: list[Any]) -> Any:
    """Return the science image among the HDUs: by its name, or else as the only large one."""
    if not images:
        raise ValueError("it holds no image")
    images = [hdu for hdu in images if not _ANCILLARY.search(hdu.name.upper())] or images
    if len(named := [hdu for hdu in images if hdu.name.upper() in _SCIENCE]) > 1:
        raise ValueError(STACK)
    first, *others = named + [hdu for hdu in images if hdu not in named]
    if named and first.name.upper() not in ("", "PRIMARY"):
        return first
    if any(math.prod(hdu.shape[-2:]) >= math.prod(first.shape[-2:]) for hdu in others):
        names = ", ".join(hdu.name or "unnamed" for hdu in images[:5])
        raise ValueError(f"{STACK}. Of its extensions ({names}), name the image SCI")
    return first


def read(stream: BinaryIO) -> Picture:
    """The image as astropy gives it, with its first row on top. A cube's planes are bands, and NaN
    means no data. Extensions for errors, weights, masks and the PSF are left out."""
    with (
        _WARNINGS,
        warnings.catch_warnings(action="ignore"),
        fits.open(stream, memmap=False) as file,
    ):
        images = [
            part for part in file if part.is_image and len(part.shape) > 1 and all(part.shape)
        ]
        image = _select_image(images)
        *planes, height, width = image.shape
        planes = [count for count in planes if count > 1] or [1]
        if len(planes) > 1:
            raise ValueError(STACK)
        check_size(height, width, planes[0])
        try:
            cube = image.data.reshape(-1, height, width)
        except (TypeError, ValueError):  # astropy's, when the file ends before its data
            raise ValueError("it is truncated") from None
        return Picture(np.moveaxis(cube.astype(cube.dtype.newbyteorder("=")), 0, 2))
