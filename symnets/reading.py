"""Read an input, or a layer's pooled maps, at fixed poses."""

from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets.groups import Group
from symnets.poses import Elements, distinct
from symnets.sampling.constants import resident
from symnets.sampling.interpolation import Table, interpolate


class Space(Protocol):
    """What a layer reads: a `Grid`, `Positions`, or the `output` of the layer below."""

    @property
    def features(self) -> int: ...

    def check(self, group: Group) -> None:
        """Refuse a group that cannot act on this space."""

    def values(self, signal: Any, /) -> Float[Tensor, "batch features points"]:
        """The samples that `table` indexes."""

    def table(self, at: Float[Tensor, "reads n n"]) -> Table | None:
        """`read`, precomputed, where that is possible."""

    def read(
        self, signal: Any, at: Float[Tensor, "#batch reads n n"], /
    ) -> Float[Tensor, "batch features reads"]:
        """x(P) at each pose."""


@runtime_checkable
class Windowed(Protocol):
    """A space of which a filter sees only a window about its control point."""

    def table_about(self, centres: Elements, at: Float[Tensor, "centres taps n n"]) -> Table:
        """The reads of each centre's filter, in a flat list."""


class Readout(nn.Module):
    """x(P) at the poses `at`, as (batch, features, *poses): what a classifier or a layer takes in.

    Poses that coincide are read once, unless each has its own row of a `table` that is given.
    """

    copies: Tensor
    points: Tensor | None
    weights: Tensor | None

    def __init__(self, space: Space, at: Elements, table: Table | None = None) -> None:
        super().__init__()
        self.space, self.shape = space, at.shape[:-2]
        at = at.double().reshape(-1, *at.shape[-2:])
        first = copies = torch.arange(len(at))
        if table is None:
            first, copies = distinct(at)
            table = space.table(at[first])
        self.at = None if table else at[first]
        self.pooling = table.pooling if table else "sum"
        weights = table.weights.to(torch.get_default_dtype()) if table else None
        self.register_buffer("copies", copies, persistent=False)
        self.register_buffer("points", table.points if table else None, persistent=False)
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, signal: Any) -> Float[Tensor, "batch features *poses"]:
        values = self.space.values(signal)
        if self.points is None or self.weights is None:
            assert self.at is not None
            at = resident(self.at, values.device)
            read = self.space.read(signal, at[None]).permute(2, 0, 1)
        else:
            table = Table(self.points, self.weights.to(values), self.pooling)
            read = interpolate(values.permute(2, 0, 1).contiguous(), table)
        read = read.index_select(0, self.copies).permute(1, 2, 0)
        return read.view(*read.shape[:2], *self.shape)
