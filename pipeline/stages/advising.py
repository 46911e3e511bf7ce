"""Advice on prepared images, as the commands and a study's `inspect` both ask for it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnets.advice import selection, symmetry
from symnets.advice.embedding import Embedding
from symnets.checks import naming
from symnets.models import folds
from symnets.pipeline.data.splits import Split, stratified_order
from symnets.pipeline.errors import UserError
from symnets.pipeline.report import symmetries
from symnets.pipeline.results import Symmetries
from symnets.pipeline.waiting import counting
from symnets.sampling.warp import to_unit

MOST_POOLED = 3_000  # images. Of more, one view is encoded, not eight


def symmetries_of(
    data: Split,
    clusters: NDArray[np.int64] | None,
    classes: Sequence[str],
    backbone: str | None,
    most: int,
) -> Symmetries:
    """From at `most` so many of its labels."""
    items = stratified_order(data.labels, 0)[:most]
    present, labels = np.unique(data.labels[items], return_inverse=True)
    given = None if clusters is None else torch.tensor(clusters[items])
    images, groups = torch.tensor(data.images[items]), folds.usable(given, torch.tensor(labels))
    with naming(kind=UserError):
        found = symmetry.guesses(images, torch.tensor(labels), groups, backbone, counting)
    guesses = {name: each.double().numpy() for name, each in found.items()}
    names = [classes[label] for label in present]
    return symmetries.judge(guesses, labels, groups.numpy(), names, backbone)


@torch.no_grad()
def to_label(
    batches: Iterable[NDArray[Any]],
    labels: NDArray[np.int64],
    shape: tuple[int, int, int],
    backbones: Sequence[str],
    count: int,
) -> list[int]:
    """Places of the images that are most worth labelling. `batches` has them all, in order."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with naming(kind=UserError):
        embedding = Embedding(shape, backbones, len(labels) <= MOST_POOLED).to(device)
    vectors, done = Tensor(), 0
    for batch in batches:
        rows = embedding(to_unit(torch.tensor(batch, device=device))).cpu()
        vectors = vectors if done else rows.new_empty(len(labels), rows.shape[1])
        vectors[done : (done := done + len(rows))] = rows
    return selection.choose(vectors, embedding.scalings(vectors), torch.tensor(labels), count)
