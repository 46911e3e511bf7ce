"""Feature maps held at control points, and pooled anywhere (Gens & Domingos, sections 3 and 5)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from symnets.groups import Group
from symnets.kernels import Kernel
from symnets.sampling.eager import is_recorded, is_transformed
from symnets.sampling.interpolation import Pooling, Table
from symnets.sampling.systems import inverse

_PAIRS = 2_000_000  # matrix entries of relative poses that exist at once
_BLOCK = 64  # reads that look for their neighbours together

# A table may have this many weights, and this many more a read. A kernel that covers more control
# points is evaluated at each pass, in pieces, so that memory never grows with their square.
_TABLE_WEIGHTS, _WEIGHTS_A_READ = 2_000_000, 256


@dataclass(frozen=True)
class FeatureMaps:
    """M[i] at its control points. Fixed ones are stored once, for all inputs and filters."""

    control_points: Float[Tensor, "#batch #filters points n n"]
    values: Float[Tensor, "batch filters points"]


@dataclass(frozen=True, eq=False)
class PooledMaps:
    """S(M)(P): the maximum or the sum, over the control points Q, of M(Q) K(P⁻¹ ∘ Q).

    Only Q in the kernel's support count, and with none it is 0. This describes a layer's output to
    the next layer. `control_points` is `None` if they are aligned, and so differ between inputs.
    """

    group: Group
    features: int
    kernel: Kernel
    pooling: Pooling
    control_points: Float[Tensor, "points n n"] | None

    def check(self, group: Group) -> None:
        if (group.dimension, len(group.identity)) != (
            self.group.dimension,
            len(self.group.identity),
        ):
            raise ValueError(f"{group.name} cannot act on maps over {self.group.name}")

    def values(self, maps: FeatureMaps) -> Float[Tensor, "batch features points"]:
        return maps.values

    def weights(
        self,
        at: Float[Tensor, "#batch reads n n"],
        points: Float[Tensor, "#batch #maps points n n"],
    ) -> Float[Tensor, "#batch #maps reads points"]:
        """K(P⁻¹ ∘ Q) for every pair."""
        relative = torch.einsum("brij,bmpjk->bmrpik", inverse(at), points)
        if relative.dtype == torch.float64:  # rounding must not decide if a half turn is π or -π
            relative = relative.round(decimals=9) + 0.0
        offsets = self.group.coordinates(relative)
        return torch.unflatten(self.kernel(offsets.flatten(2, 3)), -1, offsets.shape[2:4])

    def _pool(self, values: Tensor, at: Tensor, points: Tensor) -> Tensor:
        weights = self.weights(at, points).to(values.dtype)
        weighted = values[:, :, None] * weights
        if self.pooling == "sum":
            return weighted.sum(-1)
        best = weighted.detach().masked_fill(weights == 0, -torch.inf).argmax(-1, keepdim=True)
        return weighted.gather(-1, best)[..., 0]

    def read(
        self, maps: FeatureMaps, at: Float[Tensor, "#batch reads n n"]
    ) -> Float[Tensor, "batch features reads"]:
        """The definition, for any poses. `table` is the fast way to fixed ones."""
        values, points = maps.values, maps.control_points.to(maps.values.device)
        at = at.to(points)
        if is_recorded():
            return self._pool(values, at, points)
        parts = at.split(max(1, _PAIRS // max(1, values.numel() * at.shape[-1] ** 2)), dim=1)
        if len(parts) == 1:
            return self._pool(values, at, points)
        if is_transformed(values):  # which allows no checkpoints
            return torch.cat([self._pool(values, part, points) for part in parts], dim=-1)
        pooled = [checkpoint(self._pool, values, p, points, use_reentrant=False) for p in parts]
        return torch.cat(pooled, dim=-1)

    def _candidates(self, at: Tensor, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of reads that lie close together, each with the control points within reach."""
        dimension = self.group.dimension
        reach = self.kernel.reach(dimension) if dimension else math.inf
        centres, places = at[:, :dimension, -1], points[:, :dimension, -1]
        spans = reach * at[:, :dimension, :dimension].abs().sum(-1) + 1e-6
        waiting = [(torch.arange(len(at)), torch.arange(len(points)))]
        while waiting:
            reads, near = waiting.pop()
            low, high = (centres - spans)[reads].amin(0), (centres + spans)[reads].amax(0)
            near = near[((places[near] >= low) & (places[near] <= high)).all(-1)]
            if len(reads) <= max(1, min(_BLOCK, _PAIRS // max(1, len(near) * at[0].numel()))):
                yield reads, near
                continue
            if dimension:
                extents = centres[reads].amax(0) - centres[reads].amin(0)
                reads = reads[centres[reads, extents.argmax()].argsort(stable=True)]
            waiting += [(half, near) for half in reads.chunk(2)]

    def table(self, at: Float[Tensor, "reads n n"]) -> Table | None:
        """The interpolation at `at`, or `None` if the control points move or it is too large."""
        if self.control_points is None:
            return None
        blocks, widest = [], 1
        for reads, near in self._candidates(at, self.control_points):
            weights = self.weights(at[None, reads], self.control_points[None, None, near])[0]
            support = weights.any(0)
            widest = max(widest, int(support.sum(-1).max()))
            if widest * len(weights) > _TABLE_WEIGHTS / len(at) + _WEIGHTS_A_READ:
                return None
            kept = support.byte().argsort(descending=True, stable=True)[:, :widest]
            blocks.append((reads, near[kept], weights.take_along_dim(kept[None], -1)))
        points = torch.zeros(len(at), widest, dtype=torch.long)
        table = at.new_zeros(len(at), widest, len(weights))
        for reads, chosen, weights in blocks:
            points[reads, : chosen.shape[1]] = chosen
            table[reads, : chosen.shape[1]] = weights.permute(1, 2, 0)
        return Table(points, table, self.pooling)
