"""Alignment in closed form: the pose at which an image's moments are those of a centred disc.

It needs no filter and no iterations, and leaves the rotation open: if the image moves by an affine
map s, the fully rounded pose moves by s, up to a turn.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.poses import Elements, homogeneous
from symnets.sampling.precision import widened, with_nans
from symnets.sampling.warp import Images, filter_points, normalised, sample

_MOST_ECCENTRIC = 0.98
_LARGEST = 1.15  # times the image's own frame: a texture's ink fills it, and nothing lies beyond


def ink(images: Images) -> Float[Tensor, "batch height width"]:
    """How far each pixel is from the background, which is the mean of the border, as shares."""
    edges = [images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]]
    background = torch.cat(edges, dim=-1).mean(-1)[..., None, None]
    apart = (images - background).abs().sum(1) + 1e-6  # a blank image is uniform ink
    return apart / apart.sum((1, 2), keepdim=True)


def moment_poses(images: Images, reach: float, rounding: float) -> Elements:
    """Each sends the square of side 2 onto the ink, to `reach` of its standard deviations.

    At a `rounding` of 1 the ink is equally wide in all directions, and at 0 it keeps its shape.
    """
    (height, width), images = images.shape[2:], widened(images)
    x, y = (
        torch.arange(size, device=images.device, dtype=images.dtype) - (size - 1) / 2
        for size in (width, height)
    )
    x, y = x.expand(height, -1), y[:, None].expand(-1, width)
    powers = torch.stack([x, y, x * x, y * y, x * y])
    mx, my, xx, yy, xy = (ink(images)[:, None] * powers).sum((2, 3)).unbind(1)
    a, c, b = xx - mx * mx + 0.25, yy - my * my + 0.25, xy - mx * my  # a pixel has some width
    scale = reach * (a * c - b * b).clamp(min=1e-3) ** 0.25
    scale = scale.clamp(max=_LARGEST * max(height, width) / 2)
    # A power of the covariance, at unit determinant: cosh(t) I + sinh(t) times its traceless part.
    d, e = (a - c) / (a + c), 2 * b / (a + c)
    eccentricity = (d * d + e * e + 1e-12).sqrt()
    t = rounding / 2 * eccentricity.clamp(max=_MOST_ECCENTRIC).atanh()
    even, odd = scale * t.cosh(), scale * t.sinh() / eccentricity
    rows = torch.stack([even + odd * d, odd * e, mx, odd * e, even - odd * d, my], 1)
    return homogeneous(rows.view(-1, 2, 3))


def resample(images: Images, poses: Elements, side: int) -> Images:
    """Where each pose sends the square of side 2, as `side` pixels, with the borders continued."""
    fine = max(1, round(int(max(images.shape[2:])) / side))  # samples a pixel, against aliasing
    dtype, images, poses = images.dtype, widened(images), widened(poses)
    x, y = (filter_points(side * fine, images)[:, :2] * (2 / (side * fine))).unbind(-1)
    places = poses[:, :2, :1] * x + poses[:, :2, 1:2] * y + poses[:, :2, 2:]  # TF32 would round
    places = normalised(places.unbind(1), images.shape[2:])
    seen = sample(images, places.view(-1, side * fine, side * fine, 2), "border")
    return with_nans(functional.avg_pool2d(seen, fine) if fine > 1 else seen, images).to(dtype)
