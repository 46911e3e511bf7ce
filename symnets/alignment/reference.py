"""Forward-compositional alignment in plain torch: the specification of every other back end."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.alignment.problem import Alignment, ControlPoints, Filters, Responses
from symnets.poses import compose
from symnets.sampling.systems import solve
from symnets.sampling.warp import Images, filter_points, patches


def respond(images: Images, weights: Filters, poses: ControlPoints) -> Responses:
    """v(P) = Σⱼ w[j] · x(P ∘ T[j]) (Gens & Domingos, equation 2), each filter at its own poses."""
    values = patches(images, poses.flatten(1, 2), weights.shape[-1]).unflatten(1, poses.shape[1:3])
    return torch.einsum("bfnchw,fchw->bfn", values, weights)


def gauss_newton_step(
    jacobian: Float[Tensor, "*batch directions taps"],
    residual: Float[Tensor, "*batch taps"],
    drift: Float[Tensor, "*batch directions"],
    problem: Alignment,
) -> Float[Tensor, "*batch directions"]:
    """δ in (JᵀJ + damping + stiffness) δ = Jᵀ(template - x) - stiffness · drift.

    The paper has neither damping nor stiffness.
    """
    step = solve(
        jacobian @ jacobian.mT + problem.damping + problem.stiffness,
        jacobian @ residual[..., None] - problem.stiffness @ drift[..., None],
    )
    return step[..., 0]


def _slopes(values: Tensor) -> Tensor:
    """`torch.gradient` along the last axis. That one would fix the size of an exported batch."""
    inner = (values[..., 2:] - values[..., :-2]) / 2
    return torch.cat([values[..., :2].diff(), inner, values[..., -2:].diff()], dim=-1)


@torch.no_grad()
def find_poses(images: Images, problem: Alignment) -> ControlPoints:
    """Gauss-Newton steps P ← P ∘ (I + δ) from each prior pose P₀ (section 5.1).

    The derivative of the warped patch x(P ∘ (I + δ) ∘ T) in δ comes from finite differences on
    the patch, and the drift is P₀⁻¹ ∘ P - I.
    """
    filters, _, size, _ = problem.templates.shape
    points = filter_points(size, images)
    identity = torch.eye(3, dtype=images.dtype, device=images.device)
    warp = identity.expand(images.shape[0], filters, len(problem.prior), 3, 3)
    for _ in range(problem.iterations):
        poses = compose(problem.prior, warp)
        values = patches(images, poses.flatten(1, 2), size).unflatten(1, poses.shape[1:3])
        slopes = torch.stack([_slopes(values), _slopes(values.mT).mT], dim=3).flatten(-2)
        jacobian = (slopes[:, :, :, :, None] * points.T[:, None]).flatten(-2).flatten(3, 4)
        residual = (problem.templates[:, None] - values).flatten(3)
        step = gauss_newton_step(jacobian, residual, (warp - identity).flatten(3)[..., :6], problem)
        warp = compose(warp, identity + functional.pad(step, (0, 3)).view(warp.shape))
    return compose(problem.prior, warp)


def align(images: Images, weights: Filters, problem: Alignment) -> tuple[ControlPoints, Responses]:
    """The aligned poses and the responses there. Gradients treat the poses as fixed."""
    poses = find_poses(images.detach(), problem)  # `no_grad` does not stop forward mode
    return poses, respond(images, weights, poses)
