"""Transformations, from their names or from the library's groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from symnets import groups
from symnets.compatible.points import TOLERANCE, show
from symnets.groups import Group

# A name, a finite group, or a list: of 2x2 or 3x3 matrices, or of permutations of a string.
Transformations = str | Group | Tensor | Sequence[Sequence[int]] | Sequence[Tensor]

_NOT_ORTHOGONAL = (
    "a neural response can be invariant only to turns and reflections (proposition 3). Any other "
    "group moves some of a patch's points outside it, so it is never invariant to scale or shear, "
    "even if its first kernel is (corollary 1)"
)
_NOT_FINITE = (
    "every turn would need the translations to fill whole circles (example 1), and only finitely "
    "many can be computed; approach it with C16 or C32"
)
_REFUSED = {
    **dict.fromkeys(("scale", "scaling", "shear", "affine", "similarities"), _NOT_ORTHOGONAL),
    **dict.fromkeys(("so2", "so(2)", "o2", "o(2)", "rotation", "rotations"), _NOT_FINITE),
}


@dataclass(frozen=True, eq=False)
class Symmetry:
    """`action` is a 2x2 matrix about the centre, or the position to which each character goes."""

    name: str
    action: Tensor

    def __repr__(self) -> str:
        return self.name


def is_orthogonal(matrices: Tensor) -> bool:
    return torch.allclose(matrices @ matrices.mT, torch.eye(2).double(), atol=TOLERANCE)


def of_matrix(matrix: Tensor) -> Symmetry:
    degrees = round(math.degrees(math.atan2(matrix[1, 0], matrix[0, 0])), 3) % 360
    if not is_orthogonal(matrix):
        name = f"the matrix ({show(matrix[0])}, {show(matrix[1])})"
    elif matrix.det() < 0:
        name = f"the reflection in the line at {degrees / 2:g}°"
    else:
        name = f"the turn by {degrees:g}°" if degrees else "the identity"
    return Symmetry(name, matrix)


def of_permutation(targets: Tensor) -> Symmetry:
    length = len(targets)
    steps = set((targets.diff() % length).tolist())
    if torch.equal(targets, torch.arange(length)):
        name = "the identity"
    elif torch.equal(targets, torch.arange(length).flip(0)):
        name = "reversal"
    elif steps == {1}:
        name = f"the shift by {targets[0]}"
    elif steps == {length - 1}:
        name = f"reversal, then the shift by {(targets[0] + 1) % length}"
    else:
        name = f"the permutation {targets.tolist()}"
    return Symmetry(name, targets)


def _named(name: str) -> Group:
    last = name.rpartition("+")[2].strip().lower()
    if last in _REFUSED:
        raise ValueError(f"{name!r} is refused: {_REFUSED[last]}")
    return groups.parse(name).finite


def _stacked(given: Transformations) -> Tensor:
    return torch.stack([torch.as_tensor(each, dtype=torch.float64) for each in given])  # type: ignore[union-attr]


def of_images(given: Transformations, *, orthogonal: bool = False) -> list[Symmetry]:
    given = _named(given) if isinstance(given, str) else given
    if isinstance(given, Group):
        if given.dimension != 2:
            raise ValueError(f"{given.name} cannot act on images")
        if not is_orthogonal(given.generators[:, :2, :2].double()):
            raise ValueError(f"{given.name}: {_NOT_ORTHOGONAL}")
        if given.algebra is not None and given.algebra[:, :2, :2].any():
            raise ValueError(f"{given.name}: {_NOT_FINITE}")
        given = given.generators if given.generators[:, :2, 2].any() else given.neighbourhood()
    matrices = _stacked(given)
    if matrices.shape[1:] not in ((2, 2), (3, 3)) or not matrices.isfinite().all():
        raise ValueError(f"shape {tuple(matrices.shape)} must be a list of finite 2x2 matrices")
    if matrices[:, :2, 2:].any():
        raise ValueError(
            "the transformations must keep the centre, since shifts are the hierarchy's own "
            "translations (equation 5)"
        )
    if orthogonal and not is_orthogonal(matrices[:, :2, :2]):
        raise ValueError(_NOT_ORTHOGONAL)
    return [of_matrix(matrix) for matrix in matrices[:, :2, :2]]


def of_strings(given: Transformations, length: int) -> list[Symmetry]:
    if isinstance(given, str):
        if given.strip().lower() != "reversal":
            raise ValueError(f"unknown group {given!r} for strings; allowed: reversal")
        given = [torch.arange(length), torch.arange(length).flip(0)]
    if isinstance(given, Group):
        if given.dimension:
            raise ValueError(f"{given.name} cannot act on strings")
        given = given.neighbourhood().argmax(-2)
    targets = _stacked(given).long()
    if targets.shape[1:] != (length,):
        raise ValueError(f"shape {tuple(targets.shape)} must be a list of {length} positions each")
    return [of_permutation(each) for each in targets]
