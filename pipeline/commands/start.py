"""`train --from`: a saved model as the start of a trial."""

from dataclasses import replace
from pathlib import Path

from symnets.backbones.sources import COPIES
from symnets.models.registry import builder_path
from symnets.own.home import Home
from symnets.pipeline.code.fingerprint import file_digest
from symnets.pipeline.code.own import Entry, revisions_of
from symnets.pipeline.code.record import Code
from symnets.pipeline.code.revisions import recorded
from symnets.pipeline.files.atomic import digest_of_value
from symnets.pipeline.study.grid import TRAINING_KEYS, Start
from symnets.saved.description import CODE, WEIGHTS, Description
from symnets.saved.predictor import Predictor


def start_of(folder: Path, predictor: Predictor) -> tuple[Description, Start]:
    """`predictor` is that of the model in `folder`, so any code there is trusted."""
    saved, files = vars(predictor.model)["_saved_as"]
    if files:
        home = replace(saved.home or Home(), folder=str(folder.resolve() / CODE))
        digests = tuple((name, file_digest(folder / CODE / name)) for name in sorted(files))
        digest = digest_of_value((revisions_of({*recorded()}), digests))
        entry = Entry(saved.model, code=Code(saved.model, digest, home=home, files=digests))
    else:
        builder = builder_path(saved.model, saved.hyperparameters.get("layers", 1))
        entry = Entry.find(builder, Path())
    recipe = {k: v for k, v in saved.training.items() if k in TRAINING_KEYS and k != "devices"}
    weights, copies = (folder / WEIGHTS).read_bytes(), folder.resolve() / COPIES
    backbones = tuple(
        replace(each, folder=str(copy)) if (copy := copies / each.revision).is_dir() else each
        for each in saved.backbones
    )
    return saved, Start(entry, saved.hyperparameters, recipe, weights, backbones)
