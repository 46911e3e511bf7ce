"""Kernels K(q), which interpolate and pool a feature map (Gens & Domingos, sections 3 and 5.2).

q is the coordinates of the relative pose P⁻¹ ∘ Q, where the paper has P - Q. Only the first stays
the same when one transformation moves both poses.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from symnets.groups import Group
from symnets.sampling.constants import resident

Offsets = Float[Tensor, "batch #maps pairs axes"]
Weights = Float[Tensor, "batch #maps pairs"]


class Kernel(Protocol):
    def __call__(self, offsets: Offsets) -> Weights:
        """K(q), which is exactly 0 outside the kernel's support."""

    def reach(self, dimension: int) -> float:
        """A bound on each of the last `dimension` coordinates, the translation, in the support."""

    def check(self, group: Group, maps: int) -> None:
        """Refuse a group or a number of maps that the kernel was not made for."""


def _check_axes(key: str, count: int, group: Group) -> None:
    if count != len(group.axes):
        raise ValueError(f"{key}: has {count} axes, but {group.name} has {', '.join(group.axes)}")


def _precision(covariance: Tensor, key: str) -> Tensor:
    limited = covariance.diagonal() != math.inf
    block = covariance[limited][:, limited]
    if not torch.allclose(covariance, covariance.T) or not block.isfinite().all():
        raise ValueError(f"{key}: must be symmetric and finite, except for inf on its diagonal")
    if len(block) and (smallest := torch.linalg.eigvalsh(block)[0]) <= 0:
        raise ValueError(f"{key}: is not positive definite; an eigenvalue is {smallest:.3g}")
    precision = torch.zeros_like(covariance)
    precision[limited[:, None] & limited] = block.inverse().flatten()
    return precision


class Gaussian:
    """K(q) = exp(-qᵀ Σ⁻¹ q), and 0 where that is below `cutoff`.

    `covariance` is one Σ for the layer, or one for each of its filters. An infinite variance sets
    no limit along its axis.
    """

    def __init__(self, covariance: Float[Tensor, "*maps axes axes"], cutoff: float = 1e-3) -> None:
        covariance = torch.as_tensor(covariance, dtype=torch.float64)
        if covariance.ndim not in (2, 3) or covariance.shape[-1] != covariance.shape[-2]:
            raise ValueError(
                f"covariance: shape {tuple(covariance.shape)} must be (axes, axes) or "
                "(filters, axes, axes)"
            )
        if not 0 < cutoff < 1:
            raise ValueError(f"cutoff: {cutoff} must lie between 0 and 1")
        self.covariance, self.cutoff = covariance.reshape(-1, *covariance.shape[-2:]), cutoff
        key = "covariance" if covariance.ndim == 2 else "covariance of filter {}"
        self.precision = torch.stack(
            [_precision(each, key.format(i)) for i, each in enumerate(self.covariance)]
        )

    def __call__(self, offsets: Offsets) -> Weights:
        precision = resident(self.precision, offsets.device, offsets.dtype)
        weights = torch.exp(-((offsets @ precision) * offsets).sum(-1))
        return weights.where(weights >= self.cutoff, 0)

    def reach(self, dimension: int) -> float:
        variances = self.covariance.diagonal(dim1=1, dim2=2)[:, -dimension:]
        return math.sqrt(-math.log(self.cutoff) * float(variances.max()))

    def check(self, group: Group, maps: int) -> None:
        _check_axes("covariance", self.covariance.shape[-1], group)
        if len(self.covariance) not in (1, maps):
            raise ValueError(f"covariance: {len(self.covariance)} given for {maps} filters")


def of_widths(*widths: float | None, cutoff: float = 1e-3) -> Gaussian:
    """The Gaussian that falls to 1/e at each axis's width. `None` is no limit."""
    variances = [math.inf if width is None else width**2 for width in widths]
    return Gaussian(torch.tensor(variances, dtype=torch.float64).diag(), cutoff)


class Box:
    """K(q) = 1 where |q| < `radius` along every axis: a convnet's kernel.

    `radius` is one number, or one for each axis.
    """

    def __init__(self, radius: float | Sequence[float]) -> None:
        self.radius = torch.tensor(radius, dtype=torch.float64)
        if self.radius.ndim > 1 or not (self.radius > 0).all():
            raise ValueError(f"radius: {radius} must be a number above 0, or a list of them")

    def __call__(self, offsets: Offsets) -> Weights:
        radius = resident(self.radius, offsets.device, offsets.dtype)
        inside = offsets.abs() < (1 - 1e-4) * radius  # the edge is out, if rounded
        return inside.all(-1).to(offsets.dtype)

    def reach(self, dimension: int) -> float:
        return float(self.radius.reshape(-1)[-dimension:].max())

    def check(self, group: Group, maps: int) -> None:
        if self.radius.ndim:
            _check_axes("radius", len(self.radius), group)
