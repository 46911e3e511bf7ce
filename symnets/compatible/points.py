"""Finite sets of points, in which rounding error does not make two of one."""

import itertools

import torch
from jaxtyping import Float, Int
from torch import Tensor

from symnets import poses
from symnets.poses import fingerprints

Points = Float[Tensor, "points dimension"]

TOLERANCE = 1e-4  # pixels: wide enough for sines and cosines that were taken in float32


def distinct(points: Points) -> tuple[Points, Int[Tensor, "points"]]:
    """The points in the order in which they first appear, and which of those each one is."""
    first, copies = poses.distinct(points[:, None])
    order = first.argsort()
    return points[first[order]], order.argsort()[copies]


def locate(points: Points, among: Points) -> Int[Tensor, "points"]:
    """The row of `among` that each point is, or -1.

    Points within the tolerance share a cell in one of the grids that are half a cell apart.
    """
    found = torch.full((len(points),), -1)
    for offset in itertools.product((0, 0.5), repeat=points.shape[1]):
        wanted, held = (
            fingerprints((each / (2 * TOLERANCE) + torch.tensor(offset)).floor()[:, None])
            for each in (points, among)
        )
        held, rows = held.sort()
        nearest = torch.searchsorted(held, wanted).clamp(max=len(held) - 1)
        found = torch.where(held[nearest] == wanted, rows[nearest], found)
    return found


def show(point: Tensor) -> str:
    numbers = [f"{round(value, 4) + 0:g}" for value in point.tolist()]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"
