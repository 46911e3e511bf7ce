"""Permutations of a string's positions."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from symnets import checks
from symnets.groups.group import Group
from symnets.poses import Elements

MAX_LENGTH = 256  # an element is a dense matrix


def _displacements(elements: Elements, closed: bool) -> Tensor:
    length = elements.shape[-1]
    moves = elements.argmax(-2) - torch.arange(length, device=elements.device)
    if closed:
        moves = (moves + length // 2) % length - length // 2
    return moves.to(elements.dtype)


def permutations(
    length: int, generators: Sequence[Sequence[int]] | None = None, closed: bool = False
) -> Group:
    """A generator sends position i to `generator[i]`. The default, swaps of neighbours, gives all.

    An element's coordinates are how far it moves each position: around the ring, if `closed`.
    """
    checks.at_least(2, length=length)
    if length > MAX_LENGTH:
        raise ValueError(f"length: {length} is more than the limit of {MAX_LENGTH} positions")
    if generators is None:
        generators = [[*range(i), i + 1, i, *range(i + 2, length)] for i in range(length - 1)]
    for generator in generators or [[]]:
        if sorted(generator) != list(range(length)):
            raise ValueError(f"generators: {generator} must have each of 0 to {length - 1} once")
    matrices = torch.eye(length, dtype=torch.float64)[torch.tensor(generators)].mT
    axes = tuple(f"position {i}" for i in range(length))
    coordinates = partial(_displacements, closed=closed)
    return Group(f"the permutations of {length} positions", 0, matrices, axes, coordinates)
