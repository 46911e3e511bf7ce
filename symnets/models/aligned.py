"""Alignment by moments, around any network."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from symnets import checks, groups, poses
from symnets.alignment.moments import moment_poses
from symnets.models.frame import Frame
from symnets.poses import Elements
from symnets.sampling.precision import widened, without_autocast
from symnets.sampling.warp import Images

_REACH = 2.8  # standard deviations of the ink, from the centre of an aligned view to its edge


def _jittered(pose: Elements, amount: float) -> Elements:
    """By amounts that are as good as random: they are the far digits of the pose, which
    augmentation has moved. So a step draws no random numbers, and a GPU can replay it."""
    factors = 100 * torch.arange(1, 6, device=pose.device).mul(0.37).exp()
    noise = (factors[:, None] * pose.detach().sum((1, 2))).remainder(1)
    scale, stretch, shear, x, y = (amount * (2 * noise - 1)).unbind()
    with without_autocast(pose.device):
        return pose @ poses.motion(
            0 * x, scale=scale.exp(), stretch=stretch, shear=(shear, shear), shift=(x, y)
        )


class Aligning(nn.Module, ABC):
    """A network that looks at each image from a pose that follows its ink.

    With `+scale` in the `group`, the image is centred and brought to one size, and with `+affine`
    its ink is also made rounder, by `rounding`. Rotation is left to the network. In evaluation mode
    its output is averaged over `readouts` rotations between two of the group's.

    Alignment undoes the shifts and scalings by which training images are augmented. So in training
    the view is moved again, by up to `jitter` in scale, stretch, shear and place.

    The law: the views do not change when an image is shifted or scaled. At a `rounding` of 1, any
    affine map only rotates them. Both hold up to resampling.
    """

    between: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        group: str,
        side: int | None,
        rounding: float,
        readouts: int,
        stem: int = 1,
        jitter: float = 0.0,
    ) -> None:
        super().__init__()
        with checks.naming("group"):
            order, reflections, aligns = self.group = groups.parse(group)
        checks.at_least(1, readouts=readouts)
        checks.at_most(1, rounding=rounding)
        checks.at_most(0.5, jitter=jitter)
        self.jitter = jitter
        self.frame, self.rounding = Frame(image_shape, side, stem), rounding * (aligns == "affine")
        readouts = readouts if order > 2 else 1
        between = poses.turns(torch.arange(readouts) * (math.tau / order / readouts))
        if reflections:  # they must permute the readouts too
            between = poses.turns([-math.pi / order * (readouts - 1) / readouts]) @ between
        self.register_buffer("between", between.float(), persistent=False)

    @abstractmethod
    def outputs(self, images: Images, poses: Sequence[Elements | None]) -> list[Tensor]:
        """For the images as `frame` shows them from each of `poses`."""

    def align(self, images: Images) -> Elements | None:
        """The pose from which each image is seen, if the group has anything to align."""
        checks.batch_of(self.frame.image_shape, images)
        return moment_poses(images, _REACH, self.rounding) if self.group.aligns else None

    def forward(self, images: Images) -> Tensor:
        pose = self.align(images)
        if self.training and self.jitter and pose is not None:
            pose = _jittered(pose, self.jitter)
        if self.training or len(self.between) == 1:
            return self.outputs(images, [pose])[0]
        pose = widened(self.frame.whole[None]) if pose is None else pose
        views = [pose @ each for each in widened(self.between)]
        return torch.stack(self.outputs(images, views)).mean(0)


class Aligned(Aligning):
    """Any `network` that takes squares of `side` pixels, behind the alignment of `deep-symnet`."""

    def __init__(
        self,
        network: nn.Module,
        image_shape: tuple[int, int, int],
        *,
        group: str = "C1+affine",
        side: int | None = None,
        rounding: float = 0.5,
        readouts: int = 1,
        jitter: float = 0.0,
    ) -> None:
        super().__init__(image_shape, group, side, rounding, readouts, jitter=jitter)
        self.network = network

    def outputs(self, images: Images, poses: Sequence[Elements | None]) -> list[Tensor]:
        return [self.network(self.frame(images, pose)) for pose in poses]
