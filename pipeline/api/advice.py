"""`symnets.symmetry`, `symnets.suggest` and `symnets.evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from symnets.advice import selection
from symnets.models import block_ridge
from symnets.pipeline.api.calls import Place, calling, place
from symnets.pipeline.api.images import as_images
from symnets.pipeline.api.labels import to_words
from symnets.pipeline.api.models import opened
from symnets.pipeline.commands import evaluate as evaluating
from symnets.pipeline.commands import suggest as suggesting
from symnets.pipeline.commands import symmetry as testing
from symnets.pipeline.commands.workspace import Images
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.missing_labels import parse_labels
from symnets.pipeline.errors import UserError
from symnets.pipeline.notes import warn_of_notes
from symnets.pipeline.report.result import EvaluationResult, SymmetryResult


def _named(backbone: Place | None) -> str | None:
    return None if backbone is None else str(backbone)


def symmetry(
    images: Any,
    labels: Any = None,
    *,
    backbone: Place | None = None,
    group: Any = None,
    pixels: int | None = None,
    whole: bool = False,
    intensity_range: Sequence[float] | None = None,
    out: Place | None = None,
    progress: bool = True,
) -> SymmetryResult:
    """For each transform, whether building it in helps or hurts, and the group to use.

    `images`, `labels` and `group` are as in `compare`. `backbone` is a name, a folder, or `"none"`.
    """
    with calling(progress) as console:
        given = as_images(images, labels, group, pixels, whole, intensity_range, out)
        return testing.symmetry(given, _named(backbone), place(out), console)


def _from_features(features: torch.Tensor, labels: Any, count: int) -> list[int]:
    total, some = len(features), features[block_ridge.spread(len(features), 2_000)].float()
    if not all(rows.isfinite().all() for rows in features.split(4_096)):
        raise UserError("images: some of these features are not finite")
    notes, items = list[str](), list(map(str, range(total)))
    words, ambiguous = parse_labels(
        [] if labels is None else to_words(labels, "labels", total, range(total)), notes
    )
    numbers = suggesting.numbered(
        Listing(Path("images"), items, [], words, ambiguous_labels=ambiguous), count, notes
    )
    warn_of_notes(notes)
    scaling = block_ridge.scales(some, [some.shape[1]], [False])
    return selection.choose(features, [scaling], torch.tensor(numbers), count)


def suggest(
    images: Any,
    labels: Any = None,
    *,
    count: int = 50,
    backbone: Place | None = None,
    group: Any = None,
    pixels: int | None = None,
    whole: bool = False,
    intensity_range: Sequence[float] | None = None,
    out: Place | None = None,
    progress: bool = True,
) -> list[int]:
    """The indices of the `count` unlabelled images that are most worth labelling, the best first.

    `labels` may be `None`, or have `None`, NaN or `""` for some images. `images` is as in
    `compare`, or is a matrix with a row of your own features for each. `out` is a CSV file for
    their names.
    """
    with calling(progress) as console:
        if isinstance(images, np.ndarray | torch.Tensor) and images.ndim == 2:
            if out:
                raise UserError("out: a matrix of features has no names or pictures to write")
            features = torch.as_tensor(images).detach().cpu()
            return _from_features(features, labels, count)
        given = as_images(images, labels, group, pixels, whole, intensity_range, out, labelled=None)
        return suggesting.suggest(given, count, _named(backbone), place(out), console)


def evaluate(
    model: nn.Module | Place,
    images: Any,
    labels: Any = None,
    *,
    group: Any = None,
    out: Place | None = None,
    trust_code: bool = False,
) -> EvaluationResult:
    """A model's error and calibration on labelled images, its mistakes, and likely wrong labels."""
    with calling():
        predictor, source = opened(model, images, trust_code, labels=labels, groups=group)
        given = Images(source, group if isinstance(group, str) else None)
        return evaluating.evaluate(predictor, given, place(out), trust_code)
