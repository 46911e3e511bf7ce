"""Features that need no training and no download: coarse pixels, edges and texture."""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.sampling.warp import Images

_SIDE, _PIXELS, _CELLS = 48, 10, 4
_DIRECTIONS, _SCALES, _BANDS = 12, 3, 4
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def _edges(grey: Images) -> Float[Tensor, "batch directions height width"]:
    """The gradient's length, shared between the directions that are nearest to its own."""
    across = (grey[..., 1:] - grey[..., :-1]).unfold(2, 2, 1).mean(-1)
    down = (grey[..., 1:, :] - grey[..., :-1, :]).unfold(3, 2, 1).mean(-1)
    place = torch.atan2(down, across) * (_DIRECTIONS / math.tau) + _DIRECTIONS
    below, length = place.floor(), torch.hypot(across, down)
    bins = torch.cat([below, below + 1], 1).long() % _DIRECTIONS
    shares = torch.cat([below + 1 - place, place - below], 1)
    return grey.new_zeros(len(grey), _DIRECTIONS, *place.shape[2:]).scatter_(
        1, bins, length * shares
    )


def describe(images: Images) -> list[Float[Tensor, "batch features"]]:
    """Three blocks: pixels, edges by their place, and what does not depend on place."""
    if images.shape[1] > _BANDS:
        images = torch.stack([each.mean(1) for each in images.tensor_split(_BANDS, 1)], 1)
    images = functional.interpolate(images, _SIDE, mode="bilinear", antialias=True)
    grey = images.mean(1, keepdim=True)
    edges = [_edges(functional.avg_pool2d(grey, 2**k)) for k in range(_SCALES)]
    cells = [
        functional.interpolate(each, _CELLS, mode="bilinear", antialias=True) for each in edges[1:]
    ]
    levels = functional.avg_pool2d(images, 2).flatten(2).quantile(images.new_tensor(_QUANTILES), 2)
    means, squares = ([each.pow(k).mean((2, 3)) for each in edges] for k in (1, 2))
    texture = means + [(b - a * a).clamp(min=0).sqrt() for a, b in zip(means, squares, strict=True)]
    return [
        functional.interpolate(images, _PIXELS, mode="bilinear", antialias=True).flatten(1),
        torch.cat(cells, 1).flatten(1).sqrt(),
        torch.cat([*texture, levels.movedim(0, 1).flatten(1) / 4], 1).clamp(min=0).sqrt(),
    ]
