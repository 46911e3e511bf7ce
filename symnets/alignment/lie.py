"""Forward-compositional alignment on any Lie group, for any filter points and in any layer."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from symnets.alignment.problem import Alignment
from symnets.alignment.reference import gauss_newton_step
from symnets.groups import Group
from symnets.reading import Space

Poses = Float[Tensor, "batch filters points n n"]

_NUDGE = 0.5  # pixels that a finite difference moves the filter points


def travel(
    algebra: Float[Tensor, "directions n n"], filter_points: Float[Tensor, "taps n n"]
) -> Float[Tensor, "directions"]:
    """The filter points' mean squared speed along each direction, and at least a pixel's."""
    return (algebra @ filter_points[..., -1].T).square().sum(1).mean(-1).clamp(min=1)


def patches(
    space: Space, signal: Any, poses: Poses, filter_points: Float[Tensor, "taps n n"]
) -> Float[Tensor, "batch filters points features taps"]:
    """x(P ∘ T[j]) (equation 3)."""
    at = poses[..., None, :, :] @ filter_points.to(poses)
    values = space.read(signal, at.flatten(1, 3))
    return values.view(*values.shape[:2], *at.shape[1:4]).permute(0, 2, 3, 1, 4)


@torch.no_grad()
def find_poses(
    group: Group, space: Space, signal: Any, filter_points: Tensor, problem: Alignment
) -> Poses:
    """Steps P ← P ∘ exp(δ), with δ and the problem's prices in the basis of the group's algebra.

    The derivative of the patch is a central difference along each direction.
    """
    assert group.algebra is not None
    templates = problem.templates.flatten(1)
    algebra, identity = group.algebra.to(templates), group.identity.to(templates)
    amounts = _NUDGE / travel(algebra, filter_points.to(templates)).sqrt()
    nudges = list(zip(group.exp(amounts.diag()), group.exp(-amounts.diag()), strict=True))
    to_algebra = torch.linalg.pinv(algebra.flatten(1))

    def patch(warp: Tensor) -> Tensor:
        return patches(space, signal, problem.prior @ warp, filter_points).flatten(3).to(warp)

    warp = identity.repeat(space.values(signal).shape[0], len(templates), len(problem.prior), 1, 1)
    for _ in range(problem.iterations):
        slopes = [patch(warp @ ahead) - patch(warp @ behind) for ahead, behind in nudges]
        jacobian = torch.stack(slopes, dim=3) / (2 * amounts[:, None])
        drift = (warp - identity).flatten(3) @ to_algebra
        step = gauss_newton_step(jacobian, templates[:, None] - patch(warp), drift, problem)
        warp = warp @ group.exp(step)
    return problem.prior @ warp.detach()  # `no_grad` does not stop forward mode
