"""Weigh the classes equally, by a scale and an offset for each class's logit.

Subtracting the log prior is right only for calibrated logits. Ridge regression shrinks the scores
of a rare class more than the others, so the correction is fitted to held-out logits instead.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.models import folds
from symnets.models.folds import Labels, Scores

_FOLD_COUNT, _ITERATIONS = 5, 40
_ABSENT_OFFSET = -100.0  # of a class with no training item


class Correction(NamedTuple):
    scale: Float[Tensor, "classes"]
    offset: Float[Tensor, "classes"]

    def apply(self, logits: Scores) -> Scores:
        return self.scale * logits + self.offset


def _fit_correction(logits: Scores, labels: Labels, counts: Tensor) -> Correction:
    """`counts` has each class's number of training items.

    Each logit is centred, and divided by the square root of its count. One common factor and the
    offsets then minimise the class-balanced cross-entropy, under standard normal priors.
    """
    absent_offsets, counts = _ABSENT_OFFSET * (counts == 0), counts.clamp(min=1)
    if len(labels.unique()) < 2:  # there is nothing to fit, so the prior is removed
        return Correction(torch.ones_like(counts), absent_offsets - counts.log())
    mean = logits.mean(0)
    scale = counts.rsqrt() / ((logits - mean) * counts.rsqrt()).std().clamp(min=1e-6)
    weights = 1 / labels.bincount()[labels]
    weights *= weights.sum() / weights.square().sum()  # their sum is the effective sample size
    parameters = logits.new_zeros(1 + len(counts)).requires_grad_()
    optimizer = torch.optim.LBFGS([parameters], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def make_correction() -> Correction:
        factors = scale * parameters[0].exp()
        return Correction(factors, parameters[1:] - factors * mean + absent_offsets)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        losses = functional.cross_entropy(make_correction().apply(logits), labels, reduction="none")
        loss = weights @ losses + parameters.square().sum() / 2
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    return Correction(*(each.detach() for each in make_correction()))


def balance_classes(logits: Scores, labels: Labels, groups: Labels) -> tuple[Correction, Scores]:
    """Return the correction for a model whose held-out `logits` these are, and those logits with
    each fold corrected by a fit to the other folds."""
    counts = labels.bincount(minlength=logits.shape[1]).to(logits)
    is_scored, corrected = folds.find_learnable_items(labels, groups), torch.empty_like(logits)
    for held in folds.folds(labels, groups, _FOLD_COUNT):
        kept = is_scored & ~held
        corrected[held] = _fit_correction(logits[kept], labels[kept], counts).apply(logits[held])
    return _fit_correction(logits[is_scored], labels[is_scored], counts), corrected
