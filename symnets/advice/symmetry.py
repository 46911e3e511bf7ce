"""What building in each transform does to a classifier's mistakes, on held-out images.

The classifier is ridge regression with a Gaussian kernel. Turns and mirroring are built in exactly,
by averaging the kernel over their group. Scale and shear have no bounded group, so they are built
in as augmentation.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations_with_replacement

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets import poses
from symnets.advice.descriptors import describe
from symnets.backbones.encoder import Encoder
from symnets.backbones.network import squared
from symnets.models import block_ridge, folds
from symnets.models.folds import Labels
from symnets.sampling.warp import Images, to_unit

NONE = "none"
SHARES = (0.1, 0.2, 0.4, 1)  # of the two thirds that are not held out
_FOLDS, _PENALTY = 3, 0.03
_MOST_REPEATS, _ITEMS_IN_ALL = 24, 7_200
_LARGEST, _BATCH, _EVERY = 112, 16, 3
_SCALES, _SHEARS = (1 / 1.45, 1 / 1.2, 1.2, 1.45), (-0.6, -0.3, 0.3, 0.6)

# The places of each one's views, among those of `_views`.
_POOLED = {
    NONE: (0,),
    "mirror": (0, 4),
    "half-turn": (0, 2),
    "quarter-turn": (0, 1, 2, 3),
    "any-turn": tuple(range(5, 13)),
}
_AUGMENTED = {"scale": (0, 13, 14, 15, 16), "shear": (0, 17, 18, 19, 20)}

Track = Callable[[Sequence[Tensor]], Iterable[Tensor]]


def _views(images: Images, offsets: Tensor) -> list[Images]:
    """For `any-turn`, eight rotations start from an image's own random offset. So together they
    favour no angle."""

    def moved(angles: Tensor = 0 * offsets, **motion: object) -> Images:
        rows = poses.motion(angles, **motion)[:, :2].to(images)  # type: ignore[arg-type]
        places = functional.affine_grid(rows, list(images.shape), align_corners=False)
        return functional.grid_sample(images, places, "bilinear", "reflection", False)

    def turns(start: Images) -> list[Images]:
        return [start.rot90(k, (2, 3)) for k in range(4)]

    return [
        *(*turns(images), images.flip(3)),
        *(*turns(moved(offsets)), *turns(moved(offsets + math.pi / 4))),
        *(moved(scale=factor) for factor in _SCALES),
        *(moved(shear=(slope, 0)) for slope in _SHEARS),
    ]


def _features(
    images: Tensor, backbone: str | None, device: torch.device, track: Track
) -> list[Float[Tensor, "views items features"]]:
    """Blocks, each with a variance of 1 in all. A backbone's is the last."""
    side, found = min(_LARGEST, max(images.shape[2:])), []
    encoder = backbone and Encoder(backbone, (images.shape[1], side, side)).to(device)
    offsets = torch.rand(len(images), generator=torch.Generator().manual_seed(0)) * math.pi / 4
    for items in track(torch.arange(len(images)).split(_BATCH)):
        views = torch.cat(_views(squared(to_unit(images[items].to(device)), side), offsets[items]))
        blocks = describe(views) + ([encoder(views)[:, ::_EVERY]] if encoder else [])
        found.append([each.unflatten(0, (-1, len(items))).cpu() for each in blocks])
    blocks = [torch.cat(each, 1) for each in zip(*found, strict=True)]
    return [
        (each - each[0].mean(0)) * block_ridge.scales(each[0], [each.shape[2]], [number < 3])
        for number, each in enumerate(blocks)
    ]


def _kernel(blocks: Sequence[Tensor], one: int, other: int) -> Float[Tensor, "items items"]:
    """Between two views of all the items. A backbone counts as much as the rest together."""
    kernels = [torch.cdist(each[one], each[other]).square_().div_(-2).exp_() for each in blocks]
    return torch.stack([torch.stack(kernels[:3]).mean(0), *kernels[3:]]).mean(0)


def _built_in(blocks: Sequence[Tensor], name: str) -> Float[Tensor, "items views items views"]:
    """The kernel between all that trains. Only an image's first view is classified."""
    views, count = (_POOLED | _AUGMENTED)[name], blocks[0].shape[1]
    kept = 1 if name in _POOLED else len(views)
    whole = torch.zeros(count, kept, count, kept)
    for one, other in combinations_with_replacement(range(len(views)), 2):
        part = _kernel(blocks, views[one], views[other])
        whole[:, one % kept, :, other % kept] += part
        whole[:, other % kept, :, one % kept] += part.T if one != other else 0
    lengths = whole.view(count * kept, -1).diagonal().sqrt().view(count, kept)
    return whole / lengths / lengths[..., None, None]


def _guesses(kernel: Tensor, targets: Tensor, train: Tensor, test: Tensor) -> Tensor:
    """The labels that it gives the `test` items, after each of `SHARES` of the `train` ones. A
    leading block of a Cholesky factor is that block's own factor, so one serves them all."""
    views, columns = kernel.shape[1], kernel.index_select(2, train).flatten(2) + 1
    system = columns[train].flatten(0, 1)
    system.diagonal().add_(_PENALTY)
    factor, found = torch.linalg.cholesky(system), []
    right = targets[train].repeat_interleave(views, 0)
    for rows in (views * math.ceil(share * len(train)) for share in SHARES):
        duals = torch.cholesky_solve(right[:rows], factor[:rows, :rows])
        found.append((columns[test, 0, :rows] @ duals).argmax(1))
    return torch.stack(found)


@torch.no_grad()
def guesses(
    images: Tensor,
    labels: Labels,
    groups: Labels,
    backbone: str | None = None,
    track: Track = lambda batches: batches,
) -> dict[str, Float[Tensor, "2 items classes"]]:
    """For `NONE` and each transform, how often each image gets each label while it is held out:
    after training on few labels, where a symmetry shows most, and on all the others.

    All see the same random folds, in which a group stays whole. `groups` count from 0.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    blocks, random = _features(images, backbone, device, track), torch.Generator().manual_seed(0)
    targets, draws = functional.one_hot(labels).float(), []
    for _ in range(min(_MOST_REPEATS, math.ceil(_ITEMS_IN_ALL / len(labels)))):
        shuffled = torch.randperm(int(groups.max()) + 1, generator=random)[groups]
        for held in folds.folds(labels, shuffled, _FOLDS):
            order = torch.randperm(len(labels), generator=random)
            draws.append((order[~held[order]], order[held[order]]))
    found = {}
    for name in _POOLED | _AUGMENTED:
        kernel, counts = _built_in(blocks, name), torch.zeros(len(SHARES), *targets.shape)
        for train, test in draws:
            said = _guesses(kernel, targets, train, test)
            counts[:, test] += functional.one_hot(said, targets.shape[1])
        found[name] = functional.normalize(torch.stack([counts[:-1].sum(0), counts[-1]]), 1, 2)
    return found
