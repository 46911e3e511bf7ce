"""Which items to label next: those that stand for the most others of which we are unsure.

It is greedy facility location. An item is covered as far as it is like one that has a label, and
each choice adds the most cover, weighted by a ridge classifier's doubt.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.models import block_ridge, folds
from symnets.models.folds import Labels

UNLABELLED = -1
_POOL, _AT_ONCE = 4_000, 500  # so many are chosen from so many, before more are drawn
_MOST_LABELS, _ROWS = 2_000, 4_096
_PENALTY, _INTERCEPT = 0.05, 10.0
_LEAST_DOUBT = 0.02
_CLEARLY = 0.9  # a later scaling is taken if its loss is under that share of the first's


def _ridge(features: Tensor, labels: Labels) -> tuple[Tensor, Tensor, float]:
    """A weight and a bias that give calibrated logits, and their loss as each item is left out."""
    targets = functional.one_hot(labels).double()
    system = (features @ features.T).double() + _INTERCEPT + _PENALTY * torch.eye(len(labels))
    inverse = torch.linalg.inv(system)
    duals = inverse @ targets
    misses = duals / inverse.diagonal()[:, None]
    duals = (folds.temperature(targets - misses, labels) * duals).float()
    return features.T @ duals, _INTERCEPT * duals.sum(0), float(misses.square().sum())


def _cover(units: Tensor, covered: Tensor, doubts: Tensor, count: int) -> list[int]:
    """Places among `units`, which are `covered` so far already."""
    likeness, chosen = units @ units.T, list[int]()
    gains = (likeness - covered).clamp_(min=0).double() @ doubts
    for _ in range(count):
        chosen.append(best := int(gains.argmax()))
        gains[best] = -torch.inf
        better = (likeness[best] > covered).nonzero()[:, 0]
        before, after = covered[better, None], likeness[best, better, None]
        gains -= doubts[better] @ (likeness[better].clamp_(before, after) - before).double()
        covered[better] = after[:, 0]
    return chosen


@torch.no_grad()
def choose(
    vectors: Float[Tensor, "items features"], scalings: Sequence[Tensor], labels: Labels, count: int
) -> list[int]:
    """Places of `count` items that are `UNLABELLED`, the most useful first.

    Each of `scalings` has a factor for each feature, and the labels choose one. Time and memory are
    linear in the items: from a large number, a pool is drawn by their doubt.
    """
    mean = vectors[block_ridge.spread(len(vectors), _POOL)].float().mean(0)
    known, free = (labels != UNLABELLED).nonzero()[:, 0], (labels == UNLABELLED).nonzero()[:, 0]
    factors, doubts = scalings[0], torch.ones(len(labels), dtype=torch.float64)
    some = known[block_ridge.spread(len(known), _MOST_LABELS)]
    present, classes = labels[some].unique(return_inverse=True)
    if len(present) > 1:
        fits = [_ridge((vectors[some].float() - mean) * each, classes) for each in scalings]
        best = min(range(len(fits)), key=lambda k: fits[k][2] * (1 if k else _CLEARLY))
        factors, (weight, bias, _) = scalings[best], fits[best]
        for rows in free.split(_ROWS):
            first, second = (
                (((vectors[rows].float() - mean) * factors) @ weight + bias).softmax(1).topk(2)[0].T
            )
            doubts[rows] = (_LEAST_DOUBT + 1 - (first - second)).double()

    def units(rows: Tensor) -> Tensor:
        return functional.normalize((vectors[rows].float() - mean) * factors)

    random, chosen = torch.Generator().manual_seed(0), free[:0]
    while len(chosen) < count:
        pool, weights = free, doubts[free]
        if len(free) > _POOL:  # the draw then does the weighing
            pool = free[torch.multinomial(weights, _POOL, generator=random)]
            weights = weights.new_ones(_POOL)
        own, covered = units(pool), torch.zeros(len(pool))
        for rows in torch.cat([known, chosen]).split(_ROWS) if len(known) + len(chosen) else ():
            covered = covered.maximum((own @ units(rows).T).amax(1))
        more = pool[_cover(own, covered, weights, min(_AT_ONCE, count - len(chosen)))]
        chosen, free = torch.cat([chosen, more]), free[~torch.isin(free, more)]
    return chosen.tolist()
