"""Images small enough to embed in a page."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LARGEST = 128


def thumbnail(planes: NDArray[Any], side: int = _LARGEST) -> str:
    """A PNG file in base64, of (bands, height, width) as bytes or in 0..1. Of more bands than
    three, each third is one colour."""
    values = planes / 255 if planes.dtype == np.uint8 else planes
    colours = [each.mean(0) for each in np.array_split(values, 3 if len(values) > 2 else 1)]
    pixels = (255 * np.dstack(colours)).round().clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels if len(colours) > 1 else pixels[..., 0])
    image.thumbnail((min(side, _LARGEST),) * 2)
    image.save(content := io.BytesIO(), "png")
    return base64.b64encode(content.getvalue()).decode()
