"""What the models on a frozen backbone share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from symnets.models.block_ridge import BlockRidge
from symnets.models.class_balance import balance_classes
from symnets.models.folds import Labels, Scores
from symnets.sampling.warp import to_unit

AUDITED = 6  # images, as each of the audit's 40 passes encodes every view of them
RECORD: dict[str, Any] = {"fitting": "cross-validation", "audited": AUDITED}

_BATCH = 32


def in_batches(work: Callable[[Tensor], Tensor], images: Tensor, device: torch.device) -> Tensor:
    """Its rows for all the images, in float16, and with no second copy of either."""
    found = None
    for start in range(0, len(images), _BATCH):
        rows = work(to_unit(images[start : start + _BATCH].to(device)))
        if found is None:
            found = rows.new_empty(len(images), *rows.shape[1:], dtype=torch.float16)
        found[start : start + _BATCH] = rows
    if found is None:
        raise ValueError("images: there are none")
    return found


def joined(images: Tensor, unlabelled: Tensor | None) -> Tensor:
    return images if unlabelled is None else torch.cat([images, unlabelled.to(images)])


def taught(head: BlockRidge) -> str:
    return f"learned from {int(head.taught):,} unlabelled images" if head.taught else ""


def fit_head(
    head: BlockRidge,
    features: Tensor,
    labels: Labels,
    groups: Labels,
    balance: bool,
    **options: Any,
) -> Scores:
    labels, groups = labels.to(features.device), groups.to(features.device)
    logits = head.fit(features, labels, groups, **options)
    if balance:
        correction, logits = balance_classes(logits, labels, groups)
        head.weight, head.bias = correction.scale * head.weight, correction.apply(head.bias)
    return logits
