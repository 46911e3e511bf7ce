"""`symnets audit`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from symnets import auditing
from symnets.checks import naming
from symnets.pipeline.commands.predict import counted, open_model, probabilities
from symnets.pipeline.data import prepared
from symnets.pipeline.data.own import loading
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError
from symnets.pipeline.notes import warn_of_notes
from symnets.pipeline.report import audits
from symnets.pipeline.report.folder import AUDIT, output
from symnets.pipeline.stages.inspect import reported, some_images
from symnets.saved.predictor import Predictor
from symnets.threads import limit_threads


@limit_threads()
def audit(
    model: Path | Predictor,
    data: Path | Listing,
    out: Path | None,
    count: int,
    trust_code: bool,
    amounts: Any = auditing.AMOUNTS,
) -> tuple[auditing.Audit, list[str]]:
    """Of `count` images. Gives the audit, which is written to any `out`, and its findings."""
    if out:
        output(out, AUDIT).check(["audit.csv"])
    predictor = open_model(model, trust_code) if isinstance(model, Path) else model
    if isinstance(data, Path) and data.suffix == ".safetensors":
        images, notes = some_images(prepared.read(data), count), []
    else:
        listing = list_source(data, labelled=False) if isinstance(data, Path) else data
        items = np.random.default_rng(0).permutation(len(listing.items))[:count].tolist()
        reader = loading.BatchReader(listing, predictor.preprocess)
        images = torch.from_numpy(reader.read(items))
        warn_of_notes(notes := [*listing.notes, *reader.get_notes()])
    like = next(iter(predictor.model.state_dict().values()), images)
    with naming(getattr(data, "source", data), UserError):
        found = auditing.audit(predictor.model, images.to(like.device), amounts)
    notes.append(counted(predictor, probabilities(predictor, images, model).argmax(1)))
    shown = reported(
        found, model.resolve().name if isinstance(model, Path) else "model", len(images)
    )
    if out:
        output(out, AUDIT).write(audits.files(shown))
    return found, [*notes, *audits.verdicts(shown)]
