"""Q: patches drawn from training data."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from symnets import checks
from symnets.compatible.points import distinct

_CANDIDATES = 8  # drawn for each template, so that blank and repeated ones can be passed over


def count_patches(extent: Sequence[int], size: int) -> int:
    return math.prod(side - size + 1 for side in extent)


def sample(
    inputs: Tensor | Sequence[Tensor], size: int, count: int, generator: torch.Generator
) -> Tensor:
    """`count` patches from different places, uniformly. Flat or repeated ones are a last resort."""
    if isinstance(inputs, Tensor):
        counts = torch.full((len(inputs),), count_patches(inputs.shape[2:], size))
    else:
        counts = torch.tensor([count_patches(each.shape[1:], size) for each in inputs])
    ends = counts.cumsum(0)
    total = int(counts.sum())
    if count > total:
        raise checks.DoesNotFit(
            f"templates: {count:,} is more than the {total:,} patches of size {size} in the "
            f"{len(inputs):,} training inputs"
        )
    wanted = min(total, _CANDIDATES * count)
    if total <= 4 * wanted:
        places = torch.randperm(total, generator=generator)[:wanted]
    else:  # a permutation of all would cost memory in proportion to the data
        places = torch.randint(total, (2 * wanted,), generator=generator).unique()
        places = places[torch.randperm(len(places), generator=generator)[:wanted]]
    items = torch.searchsorted(ends, places, right=True)
    drawn = []
    for item, place in zip(items.tolist(), (places - (ends - counts)[items]).tolist(), strict=True):
        patch = inputs[item]
        for axis in range(1, patch.ndim):
            place, start = divmod(place, patch.shape[axis] - size + 1)
            patch = patch.narrow(axis, start, size)
        drawn.append(patch)
    patches = torch.stack(drawn)
    rows = patches.flatten(1).cpu()
    copies = distinct(rows.double())[1]
    repeated = copies <= functional.pad(copies.cummax(0).values, (1, -1), value=-1)
    flat = rows.amax(1) == rows.amin(1)
    return patches[(repeated | flat).byte().argsort(stable=True)[:count].to(patches.device)]
