"""Pooling over a group, around any network."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets import checks, groups, poses
from symnets.alignment.moments import resample
from symnets.sampling.precision import widened
from symnets.sampling.warp import Images

View = tuple[float, bool]  # a rotation, as a share of a whole one, after a mirroring or none


def kernel(group: str, width: float | None = None) -> dict[View, float]:
    """The weight of each of the group's elements. They sum to 1."""
    with checks.naming("group"):
        order, reflections, aligns = groups.parse(group)
        if aligns:
            raise ValueError(f"{group!r} must be Cn or Dn. To align, use symnets.Aligned")
    checks.positive(width=width)
    weights = {
        (k / order, mirrored): math.exp(-((math.tau * min(k, order - k) / order / width) ** 2) / 2)
        if width
        else 1.0
        for mirrored in (False, True)[: 1 + reflections]
        for k in range(order)
    }
    return {view: weight / sum(weights.values()) for view, weight in weights.items()}


def seen(images: Images, view: View) -> Images:
    """Quarter turns and the mirroring of left and right move no pixel off the grid."""
    quarters, rest = divmod(round(4 * view[0], 9), 1)
    images = (images.flip(3) if view[1] else images).rot90(int(quarters), (2, 3))
    if not rest:
        return images
    longer = int(max(images.shape[2:]))
    pose = poses.scalings([[longer / 2] * 2]) @ poses.turns([rest * math.pi / 2])
    return resample(images, pose.to(widened(images)), longer)


def responses(
    network: nn.Module, images: Images, views: Sequence[View]
) -> Float[Tensor, "views batch ..."]:
    """The network's output at each control point. Views of one shape go through it together."""
    moved = [seen(images, view) for view in views]
    if len({tuple(map(int, each.shape[1:])) for each in moved}) > 1:
        return torch.stack([network(each) for each in moved])
    return torch.unflatten(
        network(torch.stack(moved, 1).flatten(0, 1)), 0, (-1, len(moved))
    ).movedim(1, 0)


class Pooled(nn.Module):
    """v(x) = Σ K(g) · network(g x), over the elements g of `group`, which is `Cn` or `Dn`.

    This is a symnet layer whose filter is a whole network. K is a Gaussian kernel of the rotation,
    `width` radians wide, or flat without one. `D1` mirrors left and right. With `in_training` off,
    only evaluation pools, and training is left to augmentation.

    The law: with a flat kernel, v(g x) = v(x) for each g of the group that keeps the pixel grid.
    """

    def __init__(
        self,
        network: nn.Module,
        group: str = "D4",
        *,
        width: float | None = None,
        in_training: bool = True,
    ) -> None:
        super().__init__()
        self.network, self.kernel, self.in_training = network, kernel(group, width), in_training

    def forward(self, images: Images) -> Tensor:
        if self.training and not self.in_training:
            alone: Tensor = self.network(images)
            return alone
        each = responses(self.network, images, list(self.kernel))
        return torch.stack([w * v for w, v in zip(self.kernel.values(), each, strict=True)]).sum(0)
