"""`symnets predict`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from symnets.checks import naming
from symnets.images.statistics import describe_outliers
from symnets.lightning_modules.recipe import scoring_batch
from symnets.pipeline.data.census import census
from symnets.pipeline.data.own import loading
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.files.outputs import Output
from symnets.pipeline.notes import warn_of_notes
from symnets.pipeline.waiting import counting
from symnets.saved.description import DESCRIPTION
from symnets.saved.loading import load
from symnets.saved.predictor import Predictor
from symnets.threads import limit_threads

_COLUMNS = ["item", "label", "confidence"]
FLAG = "out_of_distribution"
_CONFIDENCE = re.compile(r"[\d.e-]+")


def open_model(folder: Path, trust_code: bool) -> Predictor:
    """On a GPU, if there is one."""
    with naming(kind=UserError):
        model: Any = load(folder, trust_code=trust_code)
    predictor: Predictor = model.to("cuda" if torch.cuda.is_available() else "cpu").predict
    return predictor


def probabilities(predictor: Predictor, images: torch.Tensor, folder: object) -> NDArray[Any]:
    batches = images.split(scoring_batch(predictor.preprocess.shape, "cpu"))
    try:
        return torch.cat([predictor.probabilities(batch) for batch in batches]).float().numpy()
    except ValueError as error:
        where = folder / DESCRIPTION if isinstance(folder, Path) else "model"
        raise UserError(f"{where}: {error}") from None


def score_batches(
    predictor: Predictor, reader: loading.BatchReader, folder: object
) -> Iterator[tuple[NDArray[np.float32], NDArray[Any]]]:
    """Yield the preprocessed images of the reader's listing and their probabilities, in batches."""
    for items in counting(loading.batches(reader.listing, reader.how)):
        images = reader.read(items)
        yield images, probabilities(predictor, torch.from_numpy(images), folder)


def counted(predictor: Predictor, labels: NDArray[np.int64]) -> str:
    return census(predictor.classes, labels, "Predicted classes")


def _read_decisions(lines: Iterable[str]) -> list[list[str]] | None:
    """Return each row's item, label and any flag, or `None` unless every column is one of ours."""
    with suppress(csv.Error):
        header, *rows = list(csv.reader(lines)) or [[]]
        is_ours = header[:3] == _COLUMNS and all(
            title.startswith("p_") or title == FLAG for title in header[3:]
        )
        if is_ours and all(
            len(row) == len(header) and _CONFIDENCE.fullmatch(row[2]) for row in rows
        ):
            return [row[:2] + (row[-1:] if header[-1] == FLAG else []) for row in rows]
    return None


def _is_replaceable(file: Path, new_text: str | None = None) -> bool:
    """Without a ledger, a file may have been corrected by hand. So it is replaced only by
    `new_text` with the same labels. Until that is known, its form must be ours."""
    with file.open(encoding="utf-8", errors="replace", newline="") as lines:
        old_rows = _read_decisions(lines)
    if old_rows is None or new_text is None:
        return old_rows is not None
    new_rows = _read_decisions(io.StringIO(new_text, newline="")) or []
    return len(old_rows) == len(new_rows) and all(
        old == new[: len(old)] for old, new in zip(old_rows, new_rows, strict=True)
    )


@limit_threads()
def predict(
    model: Path | Predictor,
    data: Path | Listing,
    out: Path | None,
    trust_code: bool,
    every_class: bool = False,
) -> tuple[pd.DataFrame, list[str]]:
    """The predictions, which are written to any `out`, and what to tell the user."""
    if out and isinstance(data, Path) and out.exists() and data.exists() and out.samefile(data):
        raise UserError(f"--out: {out} is the input; choose another file")
    if output := out and Output(out, "`symnets predict`", _is_replaceable):
        output.check()
    predictor = open_model(model, trust_code) if isinstance(model, Path) else model
    listing = list_source(data, labelled=False) if isinstance(data, Path) else data
    reader, record = loading.BatchReader(listing, predictor.preprocess), predictor.training_images
    columns = [f"p_{name}" for name in predictor.classes] if every_class else []
    parts = [
        (
            scores.argmax(1),
            scores.max(1),
            scores[:, : len(columns)].astype(float),
            record.bounds.find_outliers(images) if record else np.zeros(len(images), bool),
        )
        for images, scores in score_batches(predictor, reader, model)
    ]
    labels, sure, rest, is_flagged = map(np.concatenate, zip(*parts, strict=True))
    is_flagged[[*reader.cropped, *(item for item, stray in reader.strays.items() if stray)]] = True
    notes = [*listing.notes, *reader.get_notes()]
    warn_of_notes(notes)
    found = listing.items, [predictor.classes[k] for k in labels], sure.astype(float)
    table = pd.DataFrame(dict(zip(_COLUMNS, found, strict=True)))
    table = table.join(pd.DataFrame(rest, columns=columns)).assign(**{FLAG: is_flagged})
    if output:
        text = to_csv(table.round(6))
        replace(output, look=partial(_is_replaceable, new_text=text)).write(
            {output.main.name: text}
        )
    if is_flagged.any():
        notes.append(describe_outliers([listing.items[k] for k in np.flatnonzero(is_flagged)]))
    return table, [*notes, counted(predictor, labels)]
