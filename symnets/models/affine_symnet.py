"""The affine symnet of Gens & Domingos, section 6.1."""

import math
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks, groups, kernels, poses
from symnets.alignment import Backend
from symnets.inputs import Grid
from symnets.layers import GaussNewton, SymnetLayer
from symnets.models import pictures
from symnets.models.head import Head
from symnets.models.recipes import RATES
from symnets.models.record import declare
from symnets.reading import Readout
from symnets.sampling.interpolation import Pooling
from symnets.sampling.warp import Images

Prior = Literal["ring", "scattered"]


def prior_poses(prior: Prior, count: int, radius: float) -> poses.Elements:
    """Control points at most `radius` from the image's centre, each turned by its own bearing.

    `scattered` is the paper's: uniform over the disc, and the same in every model. `ring` spaces
    them evenly on the rim, so that a turn of the image by 2π / count only permutes them.
    """
    checks.one_of(Prior, prior=prior)
    checks.at_least(0, radius=radius)
    if prior == "ring":
        return poses.product(poses.rotations(count), poses.shifts([[radius, 0]]))
    turns, area = torch.rand(2, count, generator=torch.Generator().manual_seed(0))
    offsets = functional.pad(radius * area.sqrt()[:, None], (0, 1))
    return poses.turns(2 * math.pi * turns) @ poses.shifts(offsets)


def _search(image_shape: tuple[int, int, int], effort: float) -> dict[str, Any]:
    return {"lr": RATES, "filter_size": min(20, min(image_shape[1:]) * 5 // 7), "validate_every": 5}


@declare(search=_search, pictures=lambda model, images: pictures.symnet(images[0], model.layer))
class AffineSymnet(nn.Module):
    """One affine layer, pooled by a Gaussian kernel, then the hidden layer and logits.

    The pooled maps are read at the image's centre, at `readouts` evenly spaced rotations. The
    kernel's widths are in radians, relative change of shape and pixels; `None` is no limit. With no
    limit in rotation and a `ring` prior of 4k points, the logits are invariant to quarter turns.
    """

    static = True
    mass: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        filters: int = 50,
        filter_size: int = 20,
        control_points: int = 10,
        prior: Prior = "ring",
        radius: float = 1.0,
        iterations: int = GaussNewton.iterations,
        contrast: float | None = GaussNewton.contrast,
        damping: float = GaussNewton.damping,
        stiffness: float = GaussNewton.stiffness,
        pooling: Pooling = "max",
        readouts: int = 1,
        rotation_width: float | None = None,
        shape_width: float | None = 1.0,
        shift_width: float | None = 16.0,
        hidden: int = 500,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        channels, height, width = image_shape
        checks.at_least(2, filter_size=filter_size)
        checks.fits(height, width, "image", filter_size=filter_size)
        checks.at_least(1, control_points=control_points, readouts=readouts)
        checks.positive(
            rotation_width=rotation_width, shape_width=shape_width, shift_width=shift_width
        )
        self.layer = SymnetLayer(
            groups.affine(),
            Grid(channels, (height, width)),
            filters,
            filter_points=poses.lattice(filter_size, filter_size),
            control_points=prior_poses(prior, control_points, radius),
            kernel=kernels.of_widths(rotation_width, *[shape_width] * 3, *[shift_width] * 2),
            pooling=pooling,
            alignment=GaussNewton(iterations, contrast, damping, stiffness, backend),
        )
        self.layer.weight.data /= 2
        at = poses.rotations(readouts)
        self.readout = Readout(self.layer.output, at)
        mass = torch.ones(readouts)
        if pooling == "sum":  # a constant that brings sums to 0..1, where maxima lie
            weights = self.layer.output.weights(at[None], self.layer.control_points[None, None])
            mass = weights[0, 0].sum(-1).clamp(min=1).to(mass)
        self.register_buffer("mass", mass, persistent=False)
        self.head = Head(filters * readouts, hidden, n_classes)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        pooled = self.readout(self.layer(images)) / self.mass
        logits: Tensor = self.head(4 * pooled.flatten(1) - 2)
        return logits
