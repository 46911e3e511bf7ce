"""Ψ: from the values at a layer's translations to one (Bouvrie, Rosasco & Poggio, section 2.2)."""

from collections.abc import Callable
from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from symnets.compatible import ImageLayer, Layer
from symnets.sampling.eager import is_recorded

Named = Literal["max", "average", "weighted"]
# Ψ is a function of a set, so a user's gets the values sorted, along the last axis.
Pooling = Named | Callable[[Float[Tensor, "*batch translations"]], Float[Tensor, "*batch"]]
Weights = Callable[[Layer], Float[Tensor, "translations"]]
Maps = Float[Tensor, "batch positions templates"]

_GATHERED = 1 << 22  # values that exist at once, unless one position needs more


def central(layer: Layer) -> Tensor:
    """A Gaussian in the distance from the centre, which is constant on orbits. Its width is half
    the farthest that a patch can move. A closed string has no centre, so its weights are equal."""
    if isinstance(layer, ImageLayer):
        offsets = layer.translations
        reach = max(v - u for u, v in zip(layer.inner, layer.outer, strict=True)) / 2
    else:
        reach = (layer.outer - layer.inner) / 2
        offsets = (layer.translations - reach) * (not layer.closed)
    return torch.exp(-2 * offsets.square().sum(-1) / max(reach, 1) ** 2)


def _reduce(values: Tensor, pooling: Pooling, weights: Tensor | None) -> Tensor:
    """Over axis 2 of (batch, positions, translations, templates)."""
    if weights is not None:
        return weights.to(values) @ values
    if callable(pooling):
        return pooling(values.mT.sort().values)
    return values.amax(2) if pooling == "max" else values.mean(2)


def pool(
    maps: Maps, table: Int[Tensor, "out translations"], pooling: Pooling, weights: Tensor | None
) -> Maps:
    """Row i of `table` lists the positions that output i pools."""
    if len(table) == 1:  # positions are listed as they are first needed, so it is all, in order
        return _reduce(maps[:, None], pooling, weights)
    if is_recorded():
        return _reduce(maps[:, table], pooling, weights)
    rows = max(1, _GATHERED // max(1, len(maps) * table.shape[1] * maps.shape[2]))
    firsts = maps.shape[1] * torch.arange(len(maps), device=maps.device)[:, None, None]
    parts = [  # gathering whole rows of a matrix is several times quicker than along an inner axis
        _reduce(functional.embedding(firsts + part, maps.flatten(0, 1)), pooling, weights)
        for part in table.split(rows)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
