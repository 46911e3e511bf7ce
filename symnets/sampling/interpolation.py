"""Precomputed interpolation: reading a map at fixed poses is a sparse product, or a maximum."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from symnets.sampling.eager import is_eager, is_recorded, quickly

Pooling = Literal["max", "sum"]

_CHUNK = 200_000  # values gathered at once, to stay in the cache
_GPU_CHUNK = 50_000_000  # there each chunk costs several launches, so only memory limits it


@dataclass(frozen=True)
class Table:
    """The points that each read draws on, and their weights: for all maps alike, or for each.

    A read with fewer than the most neighbours is padded with weights of 0, which never count.
    """

    points: Int[Tensor, "reads neighbours"]
    weights: Float[Tensor, "reads neighbours #maps"]
    pooling: Pooling


def _weighted(values: Tensor, weights: Tensor, points: Tensor) -> Tensor:
    """As (reads, neighbours, batch, maps)."""
    return values[points] * weights[:, :, None]


def _summed(values: Tensor, weights: Tensor, points: Tensor) -> Tensor:
    return _weighted(values, weights, points).sum(1)


def _bagged(values: Tensor, weights: Tensor, points: Tensor) -> Tensor:
    """`_summed`, with no copy of the values for each neighbour."""
    sums = [
        functional.embedding_bag(
            points, group.flatten(1), mode="sum", per_sample_weights=own.contiguous()
        ).view(len(own), values.shape[1], -1)
        for group, own in zip(values.chunk(weights.shape[-1], -1), weights.unbind(-1), strict=True)
    ]
    return torch.cat(sums, dim=-1) if len(sums) > 1 else sums[0]


def _winners(values: Tensor, table: Table) -> Int[Tensor, "reads batch maps"]:
    """The neighbour with the largest weighted value."""
    if not is_eager(values):
        weighted = _weighted(values, table.weights, table.points)
        return weighted.masked_fill(table.weights[:, :, None] == 0, -torch.inf).argmax(1)
    reads, neighbours = table.points.shape
    winners = torch.empty(reads, *values.shape[1:], dtype=torch.long, device=values.device)
    chunk = _CHUNK if values.is_cpu else _GPU_CHUNK
    step = max(1, chunk // (neighbours * values[0].numel()))
    for start in range(0, reads, step):
        points, weights = table.points[start : start + step], table.weights[start : start + step]
        weighted = values.index_select(0, points.flatten()).view(*points.shape, *values.shape[1:])
        weighted *= weights[:, :, None]
        weighted += torch.zeros_like(weights).masked_fill(weights == 0, -torch.inf)[:, :, None]
        # As an image with its channels last, because `argmax` is not vectorised and this is.
        image = weighted.flatten(2)[:, :, None].permute(0, 3, 1, 2)
        _, best = functional.max_pool2d(image, (neighbours, 1), return_indices=True)
        winners[start : start + step] = best.reshape(-1, *values.shape[1:])
    return winners


def interpolate(
    values: Float[Tensor, "points batch maps"], table: Table
) -> Float[Tensor, "reads batch maps"]:
    """The sum or the maximum of weight · value over each read's neighbours, and 0 with none."""
    _, batch, maps = values.shape
    if not batch:
        return values.new_zeros(len(table.points), 0, maps)
    if table.pooling == "max":  # only the winners take part in the gradient
        best = _winners(values.detach(), table)
        points = table.points.gather(1, best.flatten(1)).view(best.shape)
        return values.gather(0, points) * table.weights.expand(-1, -1, maps).gather(1, best)
    plain, quick = (partial(each, points=table.points) for each in (_summed, _bagged))
    return quickly(plain if is_recorded() else quick, plain, values, table.weights)
