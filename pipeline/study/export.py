"""Write a finished search in the form that `pipeline.results` defines."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from symnets import __version__
from symnets.models import MODELS
from symnets.pipeline import results
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.prepared import Tested
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.data.training_images import ImageRecorder
from symnets.pipeline.files.atomic import drafting, write_atomically
from symnets.pipeline.files.models import check_free, remove_model, write_model
from symnets.pipeline.files.outputs import begins, claim
from symnets.pipeline.garbage import uncollected
from symnets.pipeline.params import MAX_FOLDS, NAME, Design
from symnets.pipeline.study import sharing
from symnets.pipeline.study.plan import Plan, Row
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials.spec import Outcome
from symnets.saved.description import CODE, Description

_OPENINGS = {
    results.TABLE: ",".join(results.COLUMNS[:5]).encode(),
    results.EPOCHS: b"[",
    results.TRIALS: b'{"version":',
    results.MANIFEST: b'{\n  "version":',
}


def values_of(row: Row, outcome: Outcome) -> tuple[Any, ...]:
    """In the order of `results.COLUMNS`."""
    return (
        *(*row.cell, row.trial.seed, row.wave, row.configuration.text),
        *(outcome.val_error, outcome.test_error, round(outcome.seconds, 3)),
        *(int(outcome.diverged), outcome.best_epoch, outcome.parameters),
    )


def _looks_ours(file: Path) -> bool:
    if file.name == results.MISTAKES:
        return results.TEST_LABELS.encode() in file.read_bytes()
    return begins(file, _OPENINGS[file.name])


def check_results(folder: Path, plan: Plan) -> None:
    """Beside our table, the other files are ours even if they are damaged."""
    ours = _looks_ours(folder / results.TABLE)
    for name in (results.MANIFEST, results.TRIALS) if ours else (*_OPENINGS, results.MISTAKES):
        claim(folder / name, _looks_ours, "`symnets search`")
    for cell in () if ours else plan.cells:
        check_free(results.model_folder(folder, *cell))


def _earlier_models(folder: Path) -> set[Path]:
    """Those that the last search's table lists, so not one that `train` was told to put there."""
    with (
        suppress(FileNotFoundError),
        (folder / results.TABLE).open(encoding="utf-8", errors="replace") as file,
    ):
        folded = file.readline().rstrip().endswith(results.FOLD)
        cells = {tuple(line.split(",", 2)[:2]) for line in file}
        named = (cell for cell in cells if len(cell) == 2 and re.fullmatch(NAME, cell[0]))
        return {
            results.model_folder(folder, name, int(n), fold)
            for name, n in named
            for fold in range(MAX_FOLDS if folded else 1)
            if n.isdecimal()
        }
    return set()


def describe(model: str, dataset: DatasetInfo, row: Row, recorder: ImageRecorder) -> Description:
    """The saved model that a row's trial makes."""
    trial, code = row.trial, row.trial.code.moved(CODE)
    dataset = dataset.select_fold(trial.fold)
    layers = {"layers": row.configuration.chosen.get("layers", 1)} if model in MODELS else {}
    return Description(
        model=model if model in MODELS else code.builder,
        image_shape=trial.image_shape,
        n_classes=trial.n_classes,
        hyperparameters=layers | trial.hyperparameters,
        classes=dataset.classes,
        levels=dataset.levels,
        framing=dataset.framing,
        backbones=code.backbones,
        training=trial.training | {"n_train": trial.n_train, "seed": trial.seed},
        home=code.home,
        training_images=recorder.record_trial(trial.n_train, trial.seed, trial.fold),
    )


def _place(folder: Path, row: Row) -> Path:
    return results.model_folder(folder, *row.cell, row.trial.fold)


def join_mistakes(done: Sequence[tuple[Row, Outcome]], test: Tested) -> dict[str, NDArray[Any]]:
    """A seed's folds are joined, so that it has a bit for every item."""
    names = results.TEST_LABELS, results.TEST_GROUPS, results.TEST_FOLDS
    arrays: dict[str, Any] = {
        name: each for name, each in zip(names, test, strict=True) if each is not None
    }
    for row, outcome in (each for each in done if each[0].trial.final):
        key = results.mistakes_key(*row.cell, row.trial.seed)
        bits = np.frombuffer(outcome.mistakes, np.uint8)
        if test.folds is not None:
            own, whole = test.folds == row.trial.fold, np.zeros(len(test.folds), np.uint8)
            whole[own] = np.unpackbits(bits, count=own.sum())
            bits = np.packbits(whole) | arrays.get(key, 0)
        arrays[key] = bits
    return arrays


@uncollected()
def export(design: Design, progress: Progress, data: Splits, folder: Path) -> None:
    plan, test, recorder = progress.plan, Tested.of(data), ImageRecorder(data)
    check_results(folder, plan)
    (folder / results.MANIFEST).unlink(missing_ok=True)
    done, dataset = list(progress.done()), plan.dataset
    kept = {_place(folder, row) for row, outcome in done if outcome.weights}
    for place in _earlier_models(folder) - kept:
        remove_model(place)

    with (
        drafting(folder / results.TABLE) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        table = csv.writer(file, lineterminator="\n")
        losses = any(outcome.val_loss is not None for _, outcome in done)
        sizes = [] if test.folds is None else np.bincount(test.folds).tolist()
        more = [results.TESTED, results.FOLD] if sizes else []
        table.writerow([*results.COLUMNS, *[results.LOSS] * losses, *more])
        for row, outcome in done:
            own = [] if (fold := row.trial.fold) is None else [sizes[fold], fold]
            table.writerow([*values_of(row, outcome), *[outcome.val_loss] * losses, *own])
    with drafting(folder / results.EPOCHS) as draft, draft.open("wb") as lines:
        lines.writelines(outcome.epochs + b"\n" for _, outcome in done)

    for row, outcome in done:
        if outcome.weights:
            saved, code = (
                describe(design.model_of(row.cell.model), dataset, row, recorder),
                row.trial.code,
            )
            write_model(_place(folder, row), saved, outcome.weights, code.contents(), derived=True)
    write_atomically(folder / results.MISTAKES, safetensors.numpy.save(join_mistakes(done, test)))
    sharing.write_index(folder, done, progress.outcomes)

    manifest = results.Manifest(
        study=design.model_dump(exclude_defaults=True),
        trials=len(done),
        data=dataset.description,
        validation_items=dataset.validation,
        test_items=dataset.test,
        data_digest=plan.data_digest,
        code_digests=plan.code_digests,
        machines=sorted({outcome.machine for _, outcome in done}),
        symnets=__version__,
        classes=list(dataset.names),
        unbalanced=dataset.unbalanced,
        notes=list(dataset.notes),
        recipes=plan.recipes,
        fittings=plan.fittings,
        sights=plan.sights,
        folds=dataset.folds,
        unlabelled=dataset.unlabelled,
        choices=[
            results.Choice(
                model=row.cell.model,
                n_train=row.cell.n_train,
                seed=row.trial.seed,
                fold=row.trial.fold,
                note=outcome.note,
            )
            for row, outcome in done
            if row.trial.final and outcome.note
        ],
    )
    write_atomically(folder / results.MANIFEST, manifest.model_dump_json(indent=2) + "\n")
