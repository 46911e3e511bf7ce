"""Cut-out photographs of objects, jittered and cluttered as NORB's are."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnets.pipeline.data.splits import Split
from symnets.poses import motion
from symnets.sampling.warp import patches

# NORB's ranges. Its shifts are 6 of 108 pixels, and its brightness is in levels of 255.
_SHIFT, _DEGREES, _SCALES = 6 / 108, 5, (0.78, 1.0)
_BRIGHTNESS, _CONTRASTS = 20 / 255, (0.8, 1.3)
_BACKGROUND_ZOOM = 3


def _uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> Tensor:
    return torch.from_numpy(rng.uniform(low, high, shape))


def _place(sprites: Tensor, angles: Tensor, scales: Tensor, centres: Tensor, side: int) -> Tensor:
    """Draw each sprite turned and scaled, with its centre at `centres` of a square canvas."""
    poses = motion(-angles, shift=(-centres[:, 0], -centres[:, 1]))
    poses[:, :2] /= scales[:, None, None]
    return patches(sprites, poses[:, None], side)[:, 0]


def _scenes(
    sprites: Tensor, items: NDArray[np.intp], side: int, rng: np.random.Generator
) -> Tensor:
    """Each item over a background and a distractor, both made from other `sprites`."""
    count = len(items)

    def others() -> Tensor:
        return sprites[rng.integers(len(sprites), size=count)]

    def moved(chosen: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        angles = _uniform(rng, -_DEGREES, _DEGREES, count).deg2rad()
        grey, cover = _place(chosen, angles, _uniform(rng, *_SCALES, count), centres, side).split(
            1, 1
        )
        contrast = _uniform(rng, *_CONTRASTS, count, 1, 1, 1)
        brightness = _uniform(rng, -_BRIGHTNESS, _BRIGHTNESS, count, 1, 1, 1)
        return contrast * (grey - cover / 2) + cover * (0.5 + brightness), cover

    turns, zooms = _uniform(rng, 0, 2 * math.pi, count), torch.full((count,), _BACKGROUND_ZOOM)
    texture = _place(others()[:, :1], turns, zooms, _uniform(rng, -10, 10, count, 2), side)
    scene = 0.15 + 0.5 * texture
    bearings = _uniform(rng, 0, 2 * math.pi, count)
    rim = side / 2 * torch.stack([bearings.cos(), bearings.sin()], dim=-1)
    shifts = side * _uniform(rng, -_SHIFT, _SHIFT, count, 2)
    for grey, cover in (moved(others(), rim), moved(sprites[items], shifts)):
        scene = grey + (1 - cover) * scene
    return (255 * scene.clamp(0, 1)).round().byte()


def jittered(
    sprites: Tensor, labels: NDArray[np.int64], count: int, side: int, rng: np.random.Generator
) -> Split:
    """`count` scenes, of each sprite in turn. A sprite is its grey level times how much of a pixel
    it covers, and that cover. Clutter is made from these alone, so no other split's pixel shows."""
    items = np.arange(count) % len(sprites)
    chunks = np.array_split(items, math.ceil(count / 500))
    images = torch.cat([_scenes(sprites, chunk, side, rng) for chunk in chunks])
    return Split(images.numpy(), labels[items])
