"""The symnet layer, over any group (Gens & Domingos, equations 1 to 7)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks, poses
from symnets.alignment import Alignment, Backend, align, lie
from symnets.groups import Group, affine, plane
from symnets.inputs import Grid
from symnets.kernels import Box, Kernel
from symnets.layers.maps import FeatureMaps, PooledMaps
from symnets.poses import Elements
from symnets.reading import Readout, Space, Windowed
from symnets.sampling.constants import resident
from symnets.sampling.interpolation import Pooling
from symnets.sampling.precision import widened, with_nans, without_autocast

MAX_READ_ENTRIES = 200_000_000  # of the matrices P ∘ T[j], which a fixed layer forms once

# Changing a filter's shape costs this many times more than turning or shifting it as far.
_RIGIDITY = 3.0
_NO_POOLING = Box(1e-3)


@dataclass(frozen=True)
class GaussNewton:
    """How control points move. Prices are per filter point and squared pixel that it travels.

    The paper minimises |w - x|², which maximises w · x only if |x| is constant. It is not: a faint
    filter does best on blank background. So the template is w scaled to a root mean square of
    `contrast`, well above an image's; `None` leaves w as it is. `damping` prices each step, and
    `stiffness` the whole way from the prior, rotation aside.
    """

    iterations: int = 4
    contrast: float | None = 1.2
    damping: float = 0.025
    stiffness: float = 0.025
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        checks.at_least(0, iterations=self.iterations, stiffness=self.stiffness)
        checks.positive(contrast=self.contrast, damping=self.damping)
        checks.one_of(Backend, backend=self.backend)


def _prices(group: Group, filter_points: Elements) -> tuple[Tensor, Tensor]:
    """Of a step, and of drift from the prior, along each direction of the group's algebra."""
    if group.algebra is None:
        raise ValueError(f"alignment: {group.name} is not a Lie group; use fixed control points")
    linear = group.algebra[:, :-1, :-1]
    deforms = (linear + linear.mT).flatten(1).any(-1)
    turns = linear.flatten(1).any(-1) & ~deforms
    price = lie.travel(group.algebra, filter_points) * torch.where(deforms, _RIGIDITY, 1)
    return price, price * ~turns


def _is_affine_square(group: Group, below: Space, filter_points: Elements) -> bool:
    """Whether this is the paper's first layer, for which there is a fused kernel."""
    size = len(filter_points)
    return (
        isinstance(below, Grid)
        and group.algebra is not None
        and torch.equal(group.algebra, affine().algebra)  # type: ignore[arg-type]
        and filter_points.shape == (size, size, 3, 3)
        and size > 1
        and torch.equal(filter_points, poses.lattice(size, size))
    )


class SymnetLayer(nn.Module):
    """M[i](P) = activation(Σⱼ w[i, j] · x(P ∘ T[j]) + b[i]), at each control point P.

    x is what lies `below`: a `Grid`, `Positions`, or a layer's `output`. T is `filter_points`,
    whose leading shape the weights take. `kernel` and `pooling` say how this layer's maps are
    read in turn; by default a pose reads only a control point that lies on it. With `alignment`,
    the control points are a prior, from which each filter moves to fit each input. Gradients treat
    the poses found as fixed.

    The law: transforming the input by s gives M[i](s⁻¹ ∘ P). It is exact for any weights when s
    permutes the input's samples and every layer's control points.
    """

    prior: Tensor
    price: Tensor
    price_of_drift: Tensor

    def __init__(
        self,
        group: Group,
        below: Space,
        filters: int,
        filter_points: Elements,
        control_points: Elements,
        *,
        kernel: Kernel = _NO_POOLING,
        pooling: Pooling = "max",
        alignment: GaussNewton | None = None,
        activation: Callable[[Tensor], Tensor] = torch.sigmoid,
    ) -> None:
        super().__init__()
        checks.at_least(1, filters=filters)
        checks.one_of(Pooling, pooling=pooling)
        group.check(filter_points=filter_points, control_points=control_points)
        below.check(group)
        kernel.check(group, filters)
        shape = (filters, below.features, *filter_points.shape[:-2])
        checks.weights(math.prod(shape))
        self.weight = nn.Parameter(torch.randn(shape) / math.sqrt(math.prod(shape[1:])))
        self.bias = nn.Parameter(torch.zeros(filters))

        self.group, self.below, self.activation = group, below, activation
        self.filter_points = poses.product(filter_points.double())
        self.control_points = poses.product(control_points.double())
        self.alignment = alignment if alignment and alignment.iterations else None
        fixed = None if self.alignment else self.control_points
        self.output = PooledMaps(group, filters, kernel, pooling, fixed)
        if self.alignment is None:
            reads = len(self.control_points) * len(self.filter_points)
            if reads > (limit := MAX_READ_ENTRIES // group.identity.numel()):
                raise ValueError(
                    f"control_points times filter_points is {reads:,}; the limit is {limit:,}"
                )
            at = self.control_points[:, None] @ self.filter_points
            own = (
                below.table_about(self.control_points, at) if isinstance(below, Windowed) else None
            )
            self.patches = Readout(below, at, own)
            return
        self.square = _is_affine_square(group, below, filter_points.double())
        as_matrix = plane.quadratic_form if self.square else torch.diag
        step, drift = (as_matrix(price) for price in _prices(group, self.filter_points))
        buffers = {"prior": self.control_points, "price": step, "price_of_drift": drift}
        for name, value in buffers.items():
            self.register_buffer(name, value.to(self.weight.dtype), persistent=False)

    def problem(self, solver: GaussNewton) -> Alignment:
        """The alignment that the present weights ask for."""
        templates, taps = widened(self.weight.detach()), math.prod(self.weight.shape[1:])
        if solver.contrast is not None:
            norm = solver.contrast * math.sqrt(taps)
            axes = tuple(range(1, templates.ndim))
            lengths = torch.linalg.vector_norm(templates, dim=axes, keepdim=True)
            templates = templates / lengths.clamp(min=1e-12) * norm
        damping = solver.damping * taps * widened(self.price)
        stiffness = solver.stiffness * taps * widened(self.price_of_drift)
        return Alignment(templates, widened(self.prior), solver.iterations, damping, stiffness)

    def _align(
        self, signal: Any, solver: GaussNewton
    ) -> tuple[Elements, Float[Tensor, "batch filters points"]]:
        problem, values = self.problem(solver), self.below.values(signal)
        signal = widened(signal) if isinstance(signal, Tensor) else signal
        if self.square:
            found, responses = align(signal, widened(self.weight), problem, solver.backend)
        else:
            found = lie.find_poses(self.group, self.below, signal, self.filter_points, problem)
            patches = lie.patches(self.below, signal, found, self.filter_points).to(self.weight)
            responses = torch.einsum("bfnij,fij->bfn", patches, self.weight.flatten(2))
        return found, with_nans(responses, values).to(self.weight.dtype)

    def forward(self, signal: Any) -> FeatureMaps:
        if self.alignment:
            with without_autocast(self.weight.device):
                control_points, responses = self._align(signal, self.alignment)
        else:  # all filters see the same patches, so the layer is one matrix product
            control_points = resident(self.control_points, self.weight.device)[None, None]
            patches = self.patches(signal).permute(2, 0, 3, 1).flatten(2)
            responses = functional.linear(patches, self.weight.flatten(2).mT.flatten(1))
            responses = responses.permute(1, 2, 0)
        return FeatureMaps(control_points, self.activation(responses + self.bias[:, None]))
