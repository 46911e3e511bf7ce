"""Inputs as feature maps: images, volumes and strings (Gens & Domingos, section 3).

An input has values on points, not on poses. So a pose reads it where it sends the origin.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from symnets import checks, poses
from symnets.groups import Group
from symnets.poses import Elements
from symnets.sampling.interpolation import Table
from symnets.sampling.warp import sample


@dataclass(frozen=True)
class Grid:
    """Images (batch, features, height, width), or volumes with a depth before those.

    Grey, stereo and colour have 1, 2 and 3 features. Values are multilinear, and zero outside.
    """

    features: int
    shape: tuple[int, ...]

    def check(self, group: Group) -> None:
        if len(self.shape) != group.dimension or group.dimension not in (2, 3):
            raise ValueError(f"{group.name} cannot act on a grid of shape {self.shape}")

    def values(self, signal: Tensor) -> Float[Tensor, "batch features points"]:
        checks.batch_of((self.features, *self.shape), signal)
        return signal.flatten(2)

    def table(self, at: Float[Tensor, "reads n n"]) -> Table:
        shape = torch.tensor(self.shape)
        position = (at[:, :-1, -1].flip(-1) + (shape - 1) / 2).round(decimals=9)
        corners = torch.tensor(list(itertools.product((0, 1), repeat=len(shape))))
        cells = position.floor()[:, None] + corners
        inside = ((cells >= 0) & (cells < shape)).all(-1)
        weights = (1 - (cells - position[:, None]).abs()).prod(-1) * inside
        strides = torch.tensor([math.prod(self.shape[k + 1 :]) for k in range(len(shape))])
        return Table((cells.long() * strides).sum(-1) * inside, weights[..., None], "sum")

    def read(
        self, signal: Tensor, at: Float[Tensor, "#batch reads n n"]
    ) -> Float[Tensor, "batch features reads"]:
        unit = at[..., :-1, -1].to(signal) * 2 / signal.new_tensor(self.shape[::-1])
        grid = unit.view(*unit.shape[:2], *[1] * (len(self.shape) - 1), len(self.shape))
        return sample(signal, grid).flatten(2)

    def transform(self, element: Elements, signal: Tensor) -> Tensor:
        """(s ∗ I)(u) = I(s⁻¹ ∗ u), for a batch."""
        at = poses.product(element.double().inverse(), poses.lattice(*self.shape))
        return self.read(signal, at[None]).view(signal.shape)


@dataclass(frozen=True)
class Positions:
    """Strings (batch, features, length), one-hot for example. The last position is the origin."""

    features: int
    length: int

    def check(self, group: Group) -> None:
        if group.dimension or len(group.identity) != self.length:
            raise ValueError(f"{group.name} cannot act on strings of length {self.length}")

    def values(self, signal: Tensor) -> Float[Tensor, "batch features points"]:
        checks.batch_of((self.features, self.length), signal)
        return signal

    def table(self, at: Float[Tensor, "reads n n"]) -> Table:
        return Table(at[..., -1].argmax(-1, keepdim=True), at.new_ones(len(at), 1, 1), "sum")

    def read(
        self, signal: Tensor, at: Float[Tensor, "#batch reads n n"]
    ) -> Float[Tensor, "batch features reads"]:
        return signal @ at[..., -1].mT.to(signal)

    def transform(self, element: Elements, signal: Tensor) -> Tensor:
        """Move each character to where `element` sends its position, for a batch."""
        return signal @ element.mT.to(signal)
