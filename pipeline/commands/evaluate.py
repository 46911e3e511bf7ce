"""`symnets evaluate`."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnets.images.duplicates import Duplicates, find_duplicates, match_known_images
from symnets.pipeline.commands.predict import open_model, score_batches
from symnets.pipeline.commands.workspace import Images
from symnets.pipeline.data.own import classes, loading, splitting
from symnets.pipeline.data.own.augmented_names import join_augmented_copies
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.notes import warn_of_notes
from symnets.pipeline.report import evaluations, folder, templates
from symnets.pipeline.report.result import EvaluationResult
from symnets.pipeline.report.style import saved
from symnets.pipeline.report.thumbnails import thumbnail
from symnets.saved.description import TrainingImages
from symnets.saved.predictor import Predictor
from symnets.threads import limit_threads

_TABLES = ("items.csv", "confusion.csv", "doubtful.csv")


def _held_out(listing: Listing) -> tuple[Listing, list[str]]:
    """The labelled images, and of a source with splits only those that `train` did not learn."""
    listing, notes = (labelled := listing.parted()[0]), list(labelled.notes)
    if not listing.items:
        raise UserError(f"{listing.source}: no image has a label; to label them, use `predict`")
    held = next((each for each in ("test", "validation") if each in listing.splits), None)
    if held and "train" in listing.splits:
        listing = listing.take([k for k, split in enumerate(listing.splits) if split == held])
        notes.append(f"Only its {held} split is scored, as a model may have trained on the rest.")
    return listing, notes


def _find_new_items(
    listing: Listing, duplicates: Duplicates, record: TrainingImages | None, notes: list[str]
) -> NDArray[np.intp]:
    """Return the items that are not the model's training images, nor duplicates of them."""
    if record is None or not record.complete:
        notes.append(
            "The model has no full record of its training images, since symnets 0.5 or your own "
            "code trained it. If any of them are among these, the error is too low."
        )
    is_known = np.zeros(len(listing.items), bool)
    if record:
        is_known = match_known_images(duplicates.fingerprints, record.records)
        is_known = np.isin(duplicates.clusters, duplicates.clusters[is_known])
    if is_known.all():
        raise UserError(
            f"{listing.source}: all {len(is_known):,} images are the model's training images or "
            "duplicates of them, so they give no error; evaluate it on new images"
        )
    if is_known.any():
        notes.append(
            f"Left out, as the model's training images or duplicates of them: {is_known.sum():,} "
            f"of {len(is_known):,} images."
        )
    return np.flatnonzero(~is_known)


@limit_threads()
def evaluate(
    model: Path | Predictor, images: Images, out: Path | None, trust_code: bool
) -> EvaluationResult:
    if output := out and folder.output(out, folder.EVALUATE):
        output.check([*_TABLES, "metrics.json"])
    predictor = open_model(model, trust_code) if isinstance(model, Path) else model
    listing, notes = _held_out(images.listing())
    truths = classes.known_to(listing, predictor.classes)
    reader = loading.BatchReader(listing, predictor.preprocess, keep_thumbnails=True)
    scores = np.concatenate([batch for _, batch in score_batches(predictor, reader, model)])
    notes += reader.get_notes()
    duplicates = find_duplicates([reader.thumbnails[item] for item in range(len(truths))], truths)
    duplicates = duplicates._replace(clusters=join_augmented_copies(duplicates.clusters, listing))
    new = _find_new_items(listing, duplicates, predictor.training_images, notes)
    warn_of_notes(notes)
    found = evaluations.evaluate(
        scores[new],
        truths[new],
        [listing.items[item] for item in new],
        predictor.classes,
        splitting.clusters(duplicates.clusters, listing.groups)[new],
        lambda index: thumbnail(predictor.preprocess(listing.images[new[index]])),
    )
    found.figures["training_images_left_out"] = len(truths) - len(new)
    items, verdicts = evaluations.table(found), evaluations.verdicts(found)
    confusion, doubtful = evaluations.confusions(found), items.iloc[found.doubtful]
    pictures, drawn = saved(plots := {"calibration": evaluations.calibration(found)})
    title = f"{model.resolve().name if isinstance(model, Path) else 'The model'} on {images.name}"
    arguments = found, evaluations.shown(found), drawn["calibration"]
    page = templates.advice(title, notes, verdicts, "evaluation", *arguments)
    if output:
        files = dict(zip(_TABLES, map(to_csv, (items, confusion, doubtful)), strict=True))
        files |= {"metrics.json": json.dumps(found.figures, indent=2) + "\n", folder.PAGE: page}
        output.write({**files, **pictures})
    return EvaluationResult(
        items=items,
        metrics=found.figures,
        confusion=confusion,
        doubtful=doubtful,
        verdicts=[*verdicts, *notes],
        page=page,
        plots=plots,
    )
