"""Try fused kernels against the reference before trusting them.

A GPU's kernels are compiled on the user's machine, by a compiler and for a card that the tests may
never have met, and a wrong pose would show only as worse accuracy.
"""

from typing import Any

import torch
from torch import Tensor

from symnets.alignment import reference
from symnets.alignment.differentiable import Kernels
from symnets.alignment.problem import Alignment
from symnets.poses import motion
from symnets.sampling.warp import patches

TOLERANCE = 1e-3

_SIZE = 9  # wider than one strip of the GPU's kernel, so that a seam is tried


def _differences(kernels: Kernels[Any], device: torch.device) -> dict[str, float]:
    """The reference runs in float64 on the CPU, which neither autocast nor TF32 can change."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")

    images, upstream = draw(2, 2, 10, 12), draw(2, 1, 2)
    weights, templates = draw(2, 1, 2, _SIZE, _SIZE) - 0.5
    damping, stiffness = 100 * (1 + draw(2, 6)).diag_embed()
    prior = motion(6 * draw(2), shift=(2 * draw(2), 2 * draw(2)))
    problem = Alignment(templates, prior, 2, damping, stiffness)
    poses, responses = reference.align(images, weights, problem)
    values = patches(images, poses.flatten(1, 2), _SIZE)
    gradient = torch.einsum("bfn,bnchw->fchw", upstream, values)

    images, weights, upstream = (t.to(device, torch.float32) for t in (images, weights, upstream))
    source, *found = kernels.run(images, weights, problem.to(images))
    found.append(kernels.weight_gradient(source, weights, found[0], upstream))
    expected = {"poses": poses[..., :2, :], "responses": responses, "gradients": gradient}
    return {
        key: float((fused.cpu() - right).abs().max())
        for (key, right), fused in zip(expected.items(), found, strict=True)
    }


def verify(kernels: Kernels[Any], device: torch.device) -> None:
    """Raise if `kernels` get a tiny problem wrong on `device`. Uses no autograd or global seed."""
    for key, difference in _differences(kernels, device).items():
        if not difference <= TOLERANCE:
            raise RuntimeError(
                f"the fused alignment kernel is wrong on {device}: its {key} are {difference:.2g} "
                f"from the reference's, and {TOLERANCE:g} is allowed; "
                'use backend="reference", which is slower'
            )
