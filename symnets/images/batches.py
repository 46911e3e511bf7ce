"""Tell one image from several, in whatever `predict` is given."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from symnets.images.decoding import Source


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _bands_last(array: NDArray[Any], shape: tuple[int, int, int], tensor: bool) -> NDArray[Any]:
    """One image, whose bands may come first or last. Where both could be, a tensor's come first."""
    if array.ndim == 2:
        return array
    bands = (1, 3, 4) if shape[0] in (1, 3) else shape[:1]
    first, last = (array.ndim == 3 and array.shape[end] in bands for end in (0, -1))
    if not first and not last:
        raise ValueError(
            f"an array of shape {array.shape} is not an image of {shape[0]} bands; give (height, "
            "width), with any bands first or last"
        )
    exact = array.shape == (*shape[1:], shape[0]), array.shape == shape
    comes_first = first and (not last or (exact[1] if exact[0] != exact[1] else tensor))
    return array.transpose(1, 2, 0) if comes_first else array


def _is_batch(array: Any, shape: tuple[int, int, int]) -> bool:
    """Three axes are grey images, unless an end of them can be this model's bands."""
    channels, height, width = shape
    if array.ndim != 3 or channels not in (1, 3):
        return bool(array.ndim > 3)
    if array.shape[0] == channels or tuple(array.shape) == (height, width, channels):
        return False
    return tuple(array.shape[1:]) == (height, width) or array.shape[2] not in (1, 3, 4)


def each_image(given: Any, shape: tuple[int, int, int]) -> Iterator[Source]:
    """From a path, a Pillow image, an array or a tensor, or from several of those."""
    one = isinstance(given, str | PathLike | Image.Image)
    if isinstance(given, np.ndarray | torch.Tensor):
        names = isinstance(given, np.ndarray) and given.dtype.kind in "OU"
        one = not names and not _is_batch(given, shape)
    for image in [given] if one else given:
        if isinstance(image, torch.Tensor):
            yield _bands_last(to_array(image), shape, tensor=True)
        elif isinstance(image, np.ndarray):
            yield _bands_last(image, shape, tensor=False)
        elif isinstance(image, str | PathLike | Image.Image):
            yield image
        else:
            raise TypeError(
                f"an image must be a path, a Pillow image, an array or a tensor, not {image!r:.60}"
            )
