"""What the modern networks share, so that they differ only in their symmetry: the square through
which they see an image, and the head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets import checks
from symnets.alignment.moments import resample
from symnets.poses import Elements
from symnets.sampling.eager import is_eager
from symnets.sampling.warp import Images

LARGEST_DEFAULT = 32
_LONGEST_STEM = 4


def sight(image_shape: tuple[int, int, int]) -> tuple[int, int]:
    """The `side` at which a network sees all of an image's detail, up to 128 pixels, and its
    `stem`: the first layer's stride that brings that to about 32, so that the cost stays alike."""
    longer = min(max(image_shape[1:]), LARGEST_DEFAULT * _LONGEST_STEM)
    stem = max(1, round(longer / LARGEST_DEFAULT))
    return max(12, -(-longer // (4 * stem)) * 4 * stem), stem


def with_sight(image_shape: tuple[int, int, int], options: dict[str, Any]) -> dict[str, Any]:
    """Unless they set either. A `stem` of 1 is left out, as it is in the keys of stored trials."""
    options = dict(options)
    if options["side"] is None and options["stem"] == 1 and max(image_shape[1:]) > LARGEST_DEFAULT:
        options["side"], options["stem"] = sight(image_shape)
    return {key: value for key, value in options.items() if (key, value) != ("stem", 1)}


class Frame(nn.Module):
    """The image's longer side, resampled to `side` pixels: by default its own, up to 32.

    It is a multiple of 4 times `stem`, so that the strides stay symmetric about the centre.
    """

    whole: Tensor

    def __init__(self, image_shape: tuple[int, int, int], side: int | None, stem: int = 1) -> None:
        super().__init__()
        checks.at_least(1, stem=stem)
        checks.at_most(_LONGEST_STEM, stem=stem)
        self.image_shape, longer = tuple(image_shape), max(image_shape[1:])
        usual = stem * min(max(12, -(-longer // (4 * stem)) * 4), LARGEST_DEFAULT)
        self.side = usual if side is None else side
        if self.side % (4 * stem) or not 12 * stem <= self.side <= 1024:
            raise ValueError(
                f"side: {side} must be a multiple of {4 * stem}, from {12 * stem} to 1,024"
            )
        self.register_buffer("whole", torch.tensor([longer / 2] * 2 + [1]).diag(), persistent=False)

    def forward(self, images: Images, poses: Elements | None = None) -> Images:
        checks.batch_of(self.image_shape, images)
        if poses is not None or self.image_shape[1:] != (self.side, self.side):
            images = resample(images, self.whole[None] if poses is None else poses, self.side)
        return images


def _top(maps: Float[Tensor, "batch poses filters"]) -> Float[Tensor, "batch filters"]:
    """Several poses side by side fill a vector. But `amax` shares a gradient between ties."""
    if maps.requires_grad or not is_eager(maps):
        return maps.max(1).values
    return torch.unflatten(maps, 1, (-1, math.gcd(maps.shape[1], 8))).amax(1).amax(1)


class PooledHead(nn.Module):
    """Logits from each filter's mean and maximum over all of its poses, at every depth."""

    def __init__(self, filters: Sequence[int], n_classes: int) -> None:
        super().__init__()
        checks.at_least(2, n_classes=n_classes)
        self.norm = nn.BatchNorm1d(2 * sum(filters))
        self.output = nn.Linear(2 * sum(filters), n_classes)

    def forward(
        self, maps: Sequence[Float[Tensor, "batch poses filters"]]
    ) -> Float[Tensor, "batch classes"]:
        pooled = [each.mean(1) for each in maps] + [_top(each) for each in maps]
        logits: Tensor = self.output(self.norm(torch.cat(pooled, dim=1)))
        return logits


def by_pose(maps: Tensor, filters: int) -> Float[Tensor, "batch poses filters"]:
    """From maps whose channels run over turns, then filters."""
    batch, channels, height, width = maps.shape
    return maps.permute(0, 2, 3, 1).reshape(batch, height * width * channels // filters, filters)
