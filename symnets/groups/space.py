"""The rigid motions of three-dimensional space."""

import math

import torch
from torch import Tensor

from symnets import checks, poses
from symnets.groups.group import Group
from symnets.poses import Elements

_ALGEBRA = torch.zeros(6, 4, 4, dtype=torch.float64)
for _axis in range(3):
    _ALGEBRA[_axis, (_axis + 2) % 3, (_axis + 1) % 3] = 1
    _ALGEBRA[_axis, (_axis + 1) % 3, (_axis + 2) % 3] = -1
    _ALGEBRA[3 + _axis, _axis, 3] = 1


def _coordinates(elements: Elements) -> Tensor:
    """The rotation's axis times its angle, then the translation.

    It goes through the unit quaternion (w, v), as the matrix's skew part vanishes at a half turn.
    Each row of 4 (w, v)(w, v)ᵀ is a multiple of it; the largest is the best conditioned.
    """
    turn = elements[..., :3, :3]
    trace = turn.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None]
    skew = (turn - turn.mT)[..., [2, 0, 1], [1, 2, 0]]
    symmetric = turn + turn.mT + torch.diag_embed((1 - trace).expand(skew.shape))
    rows = torch.cat(
        [
            torch.cat([1 + trace, skew], -1)[..., None, :],
            torch.cat([skew[..., None], symmetric], -1),
        ],
        dim=-2,
    )
    largest = rows.diagonal(dim1=-2, dim2=-1).argmax(-1)
    quaternion = rows.take_along_dim(largest[..., None, None], dim=-2)[..., 0, :]
    quaternion = torch.where(quaternion[..., :1] < 0, -quaternion, quaternion)
    axis = torch.nn.functional.normalize(quaternion[..., 1:], dim=-1)
    angle = 2 * torch.atan2(quaternion[..., 1:].norm(dim=-1, keepdim=True), quaternion[..., :1])
    return torch.cat([angle * axis, elements[..., :3, 3]], dim=-1)


def rigid_motions_3d(angle: float = math.pi / 2, shift: float | None = 1) -> Group:
    """From turns about each axis and shifts along it. Quarter turns alone give the cube's 24."""
    checks.positive(shift=shift)
    generators = torch.matrix_exp(angle * _ALGEBRA[:3])
    if shift is not None:
        generators = torch.cat(
            [generators, poses.shifts(shift * torch.eye(3, dtype=torch.float64))]
        )
    axes = "about x", "about y", "about z", "x", "y", "z"
    return Group("the rigid motions of space", 3, generators, axes, _coordinates, _ALGEBRA)
