"""Random motions of a batch. The randomness is passed in, so a device draws none of its own."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import poses
from symnets.lightning_modules.recipe import Recipe
from symnets.sampling.warp import Images, normalised, sample

_KNOTS = 5  # a side, between which the elastic field is smooth
NOISE = 8 + 2 * _KNOTS**2  # numbers an image, each uniform in -1..1


class Augmentation(nn.Module):
    """Turn by up to `rotation` degrees, and mirror half if `reflection`.

    `distortion` bounds the relative change of scale, stretch and shear. `shift`, and a smooth
    random displacement of up to `elastic`, are shares of half the image. Values are then raised to
    a power from exp(-`gamma`) to exp(`gamma`), which thickens and thins faint structures.

    Resampling blurs, and a network that saw only blurred textures fails on sharp ones. So a share
    of the images is `spared`: only mirrored, and turned by the nearest quarter turn.
    """

    points: Tensor
    fields: Tensor

    def __init__(self, recipe: Recipe, height: int, width: int) -> None:
        super().__init__()
        self.recipe, self.half_side = recipe, max(height, width) / 2
        points = poses.lattice(height, width).flatten(0, 1)[:, :, 2]
        points = points / torch.tensor([self.half_side, self.half_side, 1])
        knots = torch.eye(_KNOTS**2).view(1, -1, _KNOTS, _KNOTS)
        fields = functional.interpolate(knots, (height, width), mode="bicubic", align_corners=True)
        buffers = {"points": points.T, "fields": recipe.elastic * fields[0].flatten(1)}
        for name, value in buffers.items():
            self.register_buffer(name, value.float().contiguous(), persistent=False)

    def forward(self, images: Images, noise: Float[Tensor, "batch noise"]) -> Images:
        recipe, shape = self.recipe, images.shape[2:]
        angle = math.radians(recipe.rotation) * noise[:, 0]
        if recipe.spared:
            spared = (noise[:, 8] + 1) / 2 < recipe.spared
            step = math.pi / 2 if shape[0] == shape[1] else math.pi
            angle = torch.where(spared, (angle / step).round() * step, angle)
            noise = torch.cat([noise[:, :2], noise[:, 2:] * ~spared[:, None]], dim=1)
        scale, stretch, shear = (recipe.distortion * noise[:, 2:5]).unbind(1)
        pose = poses.motion(
            angle,
            mirror=noise[:, 1].sign() + (noise[:, 1] == 0) if recipe.reflection else 1,
            scale=scale.exp(),
            stretch=stretch,
            shear=(shear, shear),
            shift=(recipe.shift * noise[:, 5], recipe.shift * noise[:, 6]),
        )
        places = pose[:, :2].contiguous() @ self.points
        if recipe.elastic:
            places = places + noise[:, 8:].reshape(len(noise), 2, -1) @ self.fields
        places = normalised(places.unbind(1), shape, self.half_side)
        images = sample(images, places.unflatten(1, shape), "border")
        if recipe.gamma:
            images = images.clamp(min=0) ** (recipe.gamma * noise[:, 7, None, None, None]).exp()
        return images
