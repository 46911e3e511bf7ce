"""Groups of the plane. `shift` is the step of the generators that translate; `None` has none."""

import math

import torch
from torch import Tensor

from symnets import checks, poses
from symnets.groups.group import Group
from symnets.poses import Elements

# The direction in which each axis of the affine group leaves the identity, as (a, b, e, c, d, f).
TANGENTS = {
    "rotation": (0, -1, 0, 1, 0, 0),
    "scale": (1, 0, 0, 0, 1, 0),
    "stretch": (1, 0, 0, 0, -1, 0),
    "shear": (0, 1, 0, 1, 0, 0),
    "x": (0, 0, 1, 0, 0, 0),
    "y": (0, 0, 0, 0, 0, 1),
}
_ALGEBRA = torch.zeros(6, 3, 3, dtype=torch.float64)
_ALGEBRA[:, :2] = torch.tensor([*TANGENTS.values()]).view(6, 2, 3)


def quadratic_form(weights: Tensor) -> Tensor:
    """Λ, such that δᵀΛδ = Σ weights · coordinates(I + δ)², for small δ = (a, b, e, c, d, f)."""
    to_axes: Tensor = torch.linalg.inv(weights.new_tensor([*TANGENTS.values()]).T)
    return to_axes.T @ (weights[:, None] * to_axes)


def _translation(elements: Elements) -> Tensor:
    return elements[..., :-1, -1]


def _rigid(elements: Elements) -> Tensor:
    rotation = torch.atan2(elements[..., 1, 0], elements[..., 0, 0])
    return torch.cat([rotation[..., None], _translation(elements)], dim=-1)


def _with_reflection(elements: Elements) -> Tensor:
    return torch.cat([(1 - elements.det().sign()[..., None]) / 2, _rigid(elements)], dim=-1)


def _affine(elements: Elements) -> Tensor:
    """The linear part is R(rotation) [[1 + scale + stretch, shear], [shear, 1 + scale - stretch]].

    The paper uses the matrix entries, in which a half turn is the same as a scale of -1, so that no
    kernel can be wide in rotation and narrow in scale.
    """
    a, b, x, c, d, y = elements[..., :2, :].flatten(-2).unbind(-1)
    along, across, stretch, shear = (a + d) / 2, (c - b) / 2, (a - d) / 2, (b + c) / 2
    rotation = torch.atan2(across, along)
    cos, sin = rotation.cos(), rotation.sin()
    shape = along * cos + across * sin - 1, stretch * cos + shear * sin, shear * cos - stretch * sin
    return torch.stack([rotation, *shape, x, y], dim=-1)


def _similar(elements: Elements) -> Tensor:
    return _affine(elements)[..., [0, 1, 4, 5]]


def _generators(shift: float | None, *others: Elements) -> Elements:
    checks.positive(shift=shift)
    shifts = [] if shift is None else [poses.shifts(shift * torch.eye(2, dtype=torch.float64))]
    return torch.cat([*others, *shifts])


def translations(shift: float = 1) -> Group:
    """The group of a convnet. Its k-neighbourhood is a diamond."""
    return Group("the translations", 2, _generators(shift), ("x", "y"), _translation, _ALGEBRA[4:])


def cyclic(order: int, shift: float | None = None) -> Group:
    """Turns by multiples of 2π / order. With `shift=1`, order 4 gives the wallpaper group p4."""
    checks.at_least(1, order=order)
    generators = _generators(shift, poses.turns([2 * math.pi / order]))
    return Group(f"C{order}", 2, generators, ("rotation", "x", "y"), _rigid)


def dihedral(order: int, shift: float | None = None) -> Group:
    """`cyclic`, and reflections: 2 · order elements at each position."""
    generators = torch.cat([poses.scalings([[1, -1]]), cyclic(order, shift).generators])
    axes = "reflection", "rotation", "x", "y"
    return Group(f"D{order}", 2, generators, axes, _with_reflection)


def rigid_motions(angle: float = math.pi / 8, shift: float | None = 1) -> Group:
    """All turns and translations."""
    generators = _generators(shift, poses.turns([angle]))
    axes = "rotation", "x", "y"
    return Group("the rigid motions", 2, generators, axes, _rigid, _ALGEBRA[[0, 4, 5]])


def similarities(angle: float = math.pi / 8, scale: float = 1.2, shift: float | None = 1) -> Group:
    """Rigid motions and uniform scalings."""
    checks.positive(scale=scale)
    generators = _generators(shift, poses.turns([angle]), poses.scalings([[scale, scale]]))
    axes = "rotation", "scale", "x", "y"
    return Group("the similarities", 2, generators, axes, _similar, _ALGEBRA[[0, 1, 4, 5]])


def affine(step: float = 0.2, shift: float | None = 1) -> Group:
    """Section 4: a generator adds `step` to one of a, b, c and d, or `shift` to e or f."""
    checks.positive(step=step)
    linear = torch.eye(3, dtype=torch.float64).repeat(4, 1, 1)
    linear[:, :2, :2] += step * torch.eye(4, dtype=torch.float64).view(4, 2, 2)
    generators = _generators(shift, linear)
    return Group("the affine group", 2, generators, tuple(TANGENTS), _affine, _ALGEBRA)
