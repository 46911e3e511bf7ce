"""K̂₁: normalised, non-negative kernels between the smallest patches."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.sampling.products import linear

Patches = Float[Tensor, "patches channels points"]
FirstKernel = Callable[[Patches, Patches], Float[Tensor, "patches templates"]]

_FLOOR = 0.01  # a constant further pixel, which gives a blank patch a direction
_BINS = 16


def _directions(vectors: Tensor) -> Tensor:
    vectors = functional.pad(vectors.flatten(1), (0, 1), value=_FLOOR)
    unit: Tensor = vectors / torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return unit


def cosine(patches: Patches, templates: Patches) -> Tensor:
    """Of the angle between the patches. For strings, it is the share of characters that agree."""
    return linear(_directions(patches), _directions(templates))


def correlation(patches: Patches, templates: Patches) -> Tensor:
    """(1 + the cosine) / 2, after taking off each patch's mean: blind to brightness."""
    f, g = (each - each.mean((1, 2), keepdim=True) for each in (patches, templates))
    return cosine(f, g).add_(1).mul_(0.5)


def _counts(patches: Patches) -> Tensor:
    """Each value in 0..1 is shared between its two nearest bins."""
    place = patches.clamp(0, 1)[..., None] * (_BINS - 1)
    bins = torch.arange(1, _BINS, device=patches.device)  # the lowest is implied by the others
    return (1 - (place - bins).abs()).clamp(min=0).sum(-2)


def histogram(patches: Patches, templates: Patches) -> Tensor:
    """The cosine of each channel's histogram: invariant to every rearrangement of a patch."""
    return cosine(_counts(patches), _counts(templates))


FIRST_KERNELS: dict[str, FirstKernel] = {
    "cosine": cosine,
    "correlation": correlation,
    "histogram": histogram,
}
