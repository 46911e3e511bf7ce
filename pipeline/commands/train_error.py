"""The error that `train` prints. It is of images that nothing was fitted or selected on."""

from collections.abc import Sequence

import numpy as np

from symnets.images.duplicates import match_known_images
from symnets.pipeline import results
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.prepared import Tested
from symnets.pipeline.data.training_images import ImageRecorder
from symnets.pipeline.report.error_estimates import ErrorEstimate, estimate_error
from symnets.pipeline.study.export import join_mistakes
from symnets.pipeline.study.plan import Row
from symnets.pipeline.trials.spec import Outcome
from symnets.saved.description import Description

MIN_CLASS_SIZE = 4  # with fewer, leaving one out takes away much of what its class is learned from
_MAX_SMALL_CLASS_SHARE = 0.25  # of the images

Finals = Sequence[tuple[Row, Outcome]]  # one for each fold


def format_no_error(cause: str) -> str:
    return (
        f"no error is given, since {cause}. To measure it, run `evaluate` on new labelled images."
    )


def _format_estimate(kind: str, estimate: ErrorEstimate, info: DatasetInfo) -> str:
    count = sum(count for _, count in estimate.by_class.values())
    plain, missed = (
        f"{kind} error {estimate.plain} on {count:,} images.",
        estimate.describe_missed_classes(),
    )
    if info.unbalanced or estimate.is_unbalanced:
        return " ".join([f"balanced error {estimate.balanced}.", *missed, f"Unweighted: {plain}"])
    return " ".join([plain, *missed])


def describe_test_error(
    finals: Finals, recorder: ImageRecorder, info: DatasetInfo, start: Description | None = None
) -> str:
    """Test images that the model at the `start` was trained on are left out."""
    tested, row = Tested.of(recorder.data), finals[0][0]
    if not len(tested.labels):
        return format_no_error(
            "no image is left to test on" if start else "the classes have too few images to test on"
        )
    bits = join_mistakes(finals, tested)[results.mistakes_key(*row.cell, row.trial.seed)]
    is_new = np.ones(len(tested.labels), bool)
    if start:
        if not (start.training_images and start.training_images.complete):
            return format_no_error(
                "the saved model has no record of which images it was trained on"
            )
        is_new = ~match_known_images(
            recorder.get_tested_fingerprints(), start.training_images.records
        )
        if not is_new.any():
            return format_no_error("the saved model was trained on all of the test images")
    mistakes = np.unpackbits(bits, count=len(is_new))[is_new]
    groups = None if tested.groups is None else tested.groups[is_new]
    estimate = estimate_error(mistakes, tested.labels[is_new], groups, info.names)
    text = _format_estimate("cross-validated" if info.folds else "test", estimate, info)
    if not is_new.all():
        text += f" That leaves out {(~is_new).sum():,} that the saved model was trained on."
    return text


def has_small_classes(recorder: ImageRecorder) -> bool:
    """Return whether cross-validation would overstate the error much."""
    labels, clusters = recorder.data.train.labels, recorder.data.clusters
    units = np.arange(len(labels)) if clusters is None else clusters
    unit_counts = np.bincount(np.unique(np.stack([labels, units]), axis=1)[0])
    return bool((unit_counts[labels] < MIN_CLASS_SIZE).mean() > _MAX_SMALL_CLASS_SHARE)


def describe_cross_validated_error(
    row: Row, outcome: Outcome, recorder: ImageRecorder, info: DatasetInfo
) -> str:
    """For a model with one configuration, which cross-validates itself."""
    if not outcome.mistakes:
        return format_no_error("an earlier version ran its trial")
    data = recorder.data
    items = data.list_training_items(row.trial.n_train, row.trial.seed, None)
    mistakes = np.unpackbits(np.frombuffer(outcome.mistakes, np.uint8), count=len(items))
    groups = None if data.clusters is None else data.clusters[items]
    return _format_estimate(
        "cross-validated",
        estimate_error(mistakes, data.train.labels[items], groups, info.names),
        info,
    )
