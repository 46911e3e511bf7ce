"""The pixels themselves as features, seen along the axes of each image's foreground.

On a plain ground, such as the sky or a slide, the shape says much that a backbone misses.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.alignment.moments import ink, resample
from symnets.poses import Elements, homogeneous
from symnets.sampling.precision import Unrounded
from symnets.sampling.warp import Images

_SIDE = 16
_REACH, _ROUNDING = 2.5, 0.5  # as in `moment_poses`
_WINDOW = 0.7  # the width of a Gaussian, over half the side, which keeps neighbours out of the pose
_FREQUENCIES = 1024
_ROUND = 1e-3  # an eccentricity below which a shape has no axis to speak of


def _axes(weights: Tensor, centred: bool) -> tuple[Elements, Tensor]:
    """The poses along the principal axes, about the foreground's centre or else the image's, and
    how well each axis is defined, from 0 to 1."""
    height, width = weights.shape[1:]
    y, x = (torch.arange(size).to(weights) - (size - 1) / 2 for size in (height, width))
    x, y = x.expand(height, -1), y[:, None].expand(-1, width)
    weights = weights * torch.exp(-(x * x + y * y) / (_WINDOW * max(height, width)) ** 2 * 2)
    powers = torch.stack([x * int(centred), y * int(centred), x * x, y * y, x * y]).flatten(1)
    mx, my, xx, yy, xy = (functional.normalize(weights.flatten(1), p=1) @ powers.T).unbind(1)
    a, c, b = xx - mx * mx + 0.25, yy - my * my + 0.25, xy - mx * my
    gap = ((a - c) ** 2 + 4 * b * b + 1e-12).sqrt()
    long = _REACH * ((a + c + gap) / 2).sqrt()
    short = long * ((a + c - gap) / (a + c + gap)).clamp(min=1e-6) ** (_ROUNDING / 2)
    dtype = torch.float32 if torch.compiler.is_exporting() else b.dtype  # ONNX Runtime's arctangent
    angle = torch.atan2((2 * b).to(dtype), (a - c + 1e-12).to(dtype)) / 2
    cos, sin = angle.cos(), angle.sin()
    rows = torch.stack([long * cos, -short * sin, mx, long * sin, short * cos, my], 1)
    return homogeneous(rows.view(-1, 2, 3)), (gap / (a + c) / _ROUND - 1).clamp(0, 1)


class Outlines(Unrounded):
    """Two blocks of features: with the foreground brought to the centre, and left in its place.

    Their inner product is a Gaussian kernel between such views, by random Fourier features (Rahimi
    & Recht, 2007), pooled over the four ways in which two axes can point. So a fitted model holds
    no training image.

    The law: they are invariant to reflections and quarter turns, and nearly so to any rotation.
    """

    sizes = (2 * _FREQUENCIES,) * 2
    frequencies: Tensor
    spreads: Tensor

    def __init__(self) -> None:
        super().__init__()
        drawn = torch.randn(_SIDE**2, _FREQUENCIES, generator=torch.Generator().manual_seed(0))
        self.register_buffer("frequencies", drawn.half())
        self.register_buffer("spreads", torch.ones(2))

    def views(self, images: Images) -> Float[Tensor, "batch 2 4 pixels"]:
        """In float64 until then, so that rounding does not turn a nearly round shape."""
        weights, found = ink(images.double()), []
        for centred in (True, False):
            pose, defined = _axes(weights, centred)
            view = resample(weights[:, None], pose, _SIDE).sqrt()
            ways = torch.cat([view, view.flip(2), view.flip(3), view.flip(2, 3)], 1).flatten(2)
            found.append(functional.normalize(ways, dim=-1) * defined[:, None, None])
        return torch.stack(found, 1).float()

    def fit(self, images: Images) -> None:
        """The kernel's width is the usual distance between two views."""
        variance = self.views(images).var((0, 2), correction=0).sum(-1)
        self.spreads = variance.sqrt().clamp(min=1e-3)

    def forward(self, images: Images) -> Float[Tensor, "batch features"]:
        phases = (self.views(images) / self.spreads[:, None, None]) @ self.frequencies.to(
            self.spreads
        )
        return torch.cat([phases.cos(), phases.sin()], -1).mean(2).flatten(1)
