"""Cross-validation on few labels: the folds, and what is read from held-out scores."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

Labels = Int[Tensor, "items"]
Scores = Float[Tensor, "items classes"]

_TEMPERATURES: list[float] = torch.logspace(-1, 2, 61).tolist()


def usable(groups: Labels | None, labels: Labels) -> Labels:
    """Numbered from 0. Each item is its own if there are none, or too few to hold one out."""
    if len(labels) < 2:
        raise ValueError(f"labels: cross-validation needs at least two, not {len(labels)}")
    if groups is None or len(groups.unique()) < 2:
        return torch.arange(len(labels), device=labels.device)
    numbers: Tensor = groups.to(labels.device).unique(return_inverse=True)[1]
    return numbers


def folds(labels: Labels, groups: Labels, count: int) -> list[Tensor]:
    """Masks of held-out items. Groups are dealt out class by class, so each fold has its share."""
    classes = labels.new_zeros(int(groups.max()) + 1)
    order = classes.scatter_reduce(0, groups, labels, "amax").argsort(stable=True)
    dealt = (order.argsort() % count)[groups]
    return [dealt == fold for fold in dealt.unique()]


def find_learnable_items(labels: Labels, groups: Labels) -> Tensor:
    """Return whether each item's class has an item in another group."""
    classes = torch.stack([labels, groups]).unique(dim=1)[0]
    is_learnable: Tensor = classes.bincount()[labels] > 1
    return is_learnable


def loss(logits: Scores, labels: Labels) -> float:
    """Smoothed by one item's worth, so that a few right answers do not earn certainty."""
    return float(functional.cross_entropy(logits, labels, label_smoothing=1 / (len(labels) + 1)))


def temperature(scores: Scores, labels: Labels) -> float:
    """The factor that makes held-out scores into the best logits."""
    return min(_TEMPERATURES, key=lambda factor: loss(factor * scores, labels))
