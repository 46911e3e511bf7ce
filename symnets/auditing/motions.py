"""The transformations that an audit applies to images."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from symnets.poses import Elements, lattice, motion
from symnets.sampling.warp import Images, normalised, sample

# Degrees; the mirror line's angle in degrees; pixels to the right; a factor; x's change with y.
AMOUNTS: dict[str, tuple[float, ...]] = {
    "rotation": (5, 15, 30, 45, 90, 135, 180),
    "reflection": (0, 45, 90),
    "shift": (0.5, 1, 2, 4),
    "scale": (0.7, 0.85, 1.15, 1.3),
    "shear": (0.1, 0.2, 0.4),
}

_MOTIONS: dict[str, Callable[[Tensor], Elements]] = {
    "rotation": lambda angle: motion(angle.deg2rad()),
    "reflection": lambda angle: motion(math.pi - 2 * angle.deg2rad(), mirror=-1),
    "shift": lambda pixels: motion(0 * pixels, shift=(pixels, 0)),
    "scale": lambda factor: motion(0 * factor, scale=factor),
    "shear": lambda slope: motion(0 * slope, shear=(slope, 0)),
}


def element(transform: str, amount: float) -> Elements:
    if transform not in _MOTIONS:
        raise ValueError(f"amounts: unknown transform {transform!r}; allowed: {', '.join(AMOUNTS)}")
    if not math.isfinite(amount) or (transform == "scale" and amount <= 0):
        raise ValueError(f"amounts: {amount} is no amount of {transform}")
    return _MOTIONS[transform](torch.tensor(amount, dtype=torch.float64))


def move(images: Images, by: Elements) -> Images:
    """Bicubic, with the border continued, so that resampling harms the image as little as it can.

    Sums are in float64, so a motion that only permutes pixels changes none of them.
    """
    sources: Tensor = (by.inverse() @ lattice(*images.shape[2:]))[..., :2, 2].to(images.device)
    places = normalised(sources.unbind(-1), images.shape[2:])
    moved = sample(images.double(), places, "border", "bicubic").round(decimals=12).to(images.dtype)
    return moved.clamp(images.min(), images.max())
