"""Poses: matrices in homogeneous coordinates, and float64 where they are made by hand.

In the plane, [[a, b, e], [c, d, f], [0, 0, 1]] sends (x, y) to (ax + by + e, cx + dy + f). Units
are pixels from the centre, with x to the right and y down.
"""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from symnets.sampling.constants import resident

Elements = Float[Tensor, "*batch n n"]

_RESOLUTION = 1e6 * math.pi / 3  # irrational, so that no round number lies between two keys
_LAST_ROW = torch.tensor([0, 0, 1], device="cpu")


def fingerprints(elements: Elements) -> Int[Tensor, "*batch"]:
    """A 64-bit key that is the same for matrices that differ only by rounding error."""
    entries = (elements.flatten(-2).double() * _RESOLUTION).round().long()
    mixers = torch.randint(2**62, entries.shape[-1:], generator=torch.Generator().manual_seed(0))
    return (entries * (2 * mixers + 1)).sum(-1)


def distinct(matrices: Tensor) -> tuple[Int[Tensor, "kinds"], Int[Tensor, "matrices"]]:
    """The first of each kind, in the order of their `fingerprints`, and which kind each is."""
    keys, kinds = fingerprints(matrices).unique(return_inverse=True)
    return keys.scatter_reduce(
        0, kinds, torch.arange(len(kinds)), "amin", include_self=False
    ), kinds


def shifts(offsets: Float[Tensor, "*batch dimension"] | Sequence[Sequence[float]]) -> Elements:
    """Translations by (x, y) or (x, y, z)."""
    offsets = torch.as_tensor(offsets, dtype=torch.float64)
    elements = torch.eye(offsets.shape[-1] + 1).double().repeat(*offsets.shape[:-1], 1, 1)
    elements[..., :-1, -1] = offsets
    return elements


def scalings(factors: Sequence[Sequence[float]]) -> Elements:
    """Scalings along each axis. A factor of -1 reflects."""
    return functional.pad(torch.tensor(factors, dtype=torch.float64), (0, 1), value=1).diag_embed()


def homogeneous(rows: Float[Tensor, "*batch 2 3"]) -> Elements:
    """The poses of the plane that have these first two rows."""
    last_row = resident(_LAST_ROW, rows.device, rows.dtype)
    return torch.cat([rows, last_row.expand(*rows.shape[:-2], 1, 3)], dim=-2)


def compose(outer: Elements, inner: Elements) -> Elements:
    """`outer @ inner` in the plane, by sums that neither TF32 nor autocast makes coarser."""
    first, second, third = (outer[..., k : k + 1] * inner[..., k : k + 1, :] for k in range(3))
    return first + second + third


def motion(
    rotation: Float[Tensor, "*batch"],
    *,
    mirror: Tensor | float = 1,
    scale: Tensor | float = 1,
    stretch: Tensor | float = 0,
    shear: tuple[Tensor | float, Tensor | float] = (0, 0),
    shift: tuple[Tensor | float, Tensor | float] = (0, 0),
) -> Elements:
    """Stretch along x against y, shear each by the other, and shift. Then rotate, in radians, and
    scale about the centre. Last, a `mirror` of -1 swaps left and right."""
    entries = 1 + stretch, shear[0], shift[0], shear[1], 1 - stretch, shift[1]
    whole = [e if isinstance(e, Tensor) else torch.full_like(rotation, e) for e in entries]
    cos, sin = scale * rotation.cos(), scale * rotation.sin()
    rotated = torch.stack([mirror * cos, -mirror * sin, sin, cos], -1).unflatten(-1, (2, 2))
    return homogeneous(rotated @ torch.stack(whole, -1).unflatten(-1, (2, 3)))


def turns(angles: Float[Tensor, "*batch"] | Sequence[float]) -> Elements:
    """Rotations of the plane about the centre, in radians."""
    return motion(torch.as_tensor(angles, dtype=torch.float64))


def rotations(count: int) -> Elements:
    """`count` evenly spaced turns, the identity first."""
    return turns(torch.arange(count).double() * (2 * math.pi / count))


def ring(count: int, radius: float) -> Elements:
    """Translations to `count` evenly spaced points of a circle."""
    return shifts(radius * rotations(count)[:, :2, 0])


def lattice(*shape: int, spacing: float = 1) -> Elements:
    """Translations to a centred grid, in its shape: (height, width) or (depth, height, width)."""
    steps = [spacing * (torch.arange(size).double() - (size - 1) / 2) for size in shape]
    return shifts(torch.stack(torch.meshgrid(*steps, indexing="ij")[::-1], dim=-1))


def product(*factors: Elements) -> Elements:
    """Every a ∘ b ∘ ..., with one from each factor, in a flat list. The last acts first."""
    flat = [factor.reshape(-1, *factor.shape[-2:]) for factor in factors]
    return reduce(lambda outer, inner: (outer[:, None] @ inner).flatten(0, 1), flat)
