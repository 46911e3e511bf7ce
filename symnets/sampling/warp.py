"""Read images between their pixels (Gens & Domingos, equation 3)."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.poses import Elements
from symnets.sampling.eager import quickly

Images = Float[Tensor, "batch channels height width"]


def to_unit(images: Tensor) -> Images:
    """From bytes, or from floats in 0..1."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def normalised(
    coordinates: Sequence[Tensor], shape: Sequence[int], pixels: float = 1
) -> Float[Tensor, "*batch dimension"]:
    """From x and y, in steps of `pixels` from an image's centre, to the places of `sample`."""
    axes = zip(coordinates, reversed(shape), strict=True)
    return torch.stack([each * (2 * pixels / size) for each, size in axes], dim=-1)


def _multilinear(signal: Tensor, places: Tensor, outside: str) -> Tensor:
    """`grid_sample` as a weighted sum of corners, of which torch can take any derivative."""
    axes = []
    for place, size in zip(places.flatten(1, -2).unbind(-1)[::-1], signal.shape[2:], strict=True):
        place = ((place + 1) * size - 1) / 2
        place = place.clamp(0, size - 1) if outside == "border" else place
        low = place.detach().floor().nan_to_num().clamp(-2, size)
        ends = (low, 1 - (place - low)), (low + 1, place - low)
        axes.append([(k.clamp(0, size - 1).long(), w * (k >= 0) * (k < size)) for k, w in ends])
    values, parts = signal.flatten(2), []
    for corner in itertools.product(*axes):
        index, weight = corner[0]
        for (cell, share), size in zip(corner[1:], signal.shape[3:], strict=True):
            index, weight = index * size + cell, weight * share
        parts.append(values.take_along_dim(index[:, None], 2) * weight[:, None])
    return torch.unflatten(sum(parts[1:], parts[0]), 2, places.shape[1:-1])


def sample(
    signal: Tensor,
    places: Float[Tensor, "*batch rows columns dimension"],
    outside: Literal["zeros", "border"] = "zeros",
    mode: Literal["bilinear", "bicubic"] = "bilinear",
) -> Tensor:
    """Images or volumes at `places`, which run from -1 to 1 between their outer edges.

    Without a batch axis, all share the places, and the work of finding each one's neighbours.
    """
    if places.ndim < signal.ndim:
        as_channels = sample(signal.flatten(0, 1)[None], places[None], outside, mode)
        return torch.unflatten(as_channels[0], 0, signal.shape[:2])
    places = places.expand(signal.shape[0], *places.shape[1:])
    quick = partial(functional.grid_sample, mode=mode, padding_mode=outside, align_corners=False)
    if mode == "bicubic":
        return quick(signal, places)
    return quickly(quick, partial(_multilinear, outside=outside), signal, places)


def filter_points(size: int, like: Tensor) -> Float[Tensor, "size*size 3"]:
    """T: a centred square grid, one pixel apart, row by row, as (x, y, 1)."""
    steps = torch.arange(size, dtype=like.dtype, device=like.device) - (size - 1) / 2
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1).flatten(0, 1)


def patches(
    images: Images, poses: Elements, size: int
) -> Float[Tensor, "batch poses channels size size"]:
    """x(P ∘ T[j]) for each of (batch, poses): bilinear, and zero beyond the image."""
    columns = normalised(poses.unbind(-2)[:2], images.shape[2:])
    values = sample(images, filter_points(size, poses) @ columns)
    return torch.unflatten(values.transpose(1, 2), -1, (size, size))
