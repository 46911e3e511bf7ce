"""Results hold all of their trials, so `dvc pull` brings those along with no second copy.

Only results from elsewhere count. To train one's own again, it is enough to delete the store.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from symnets.pipeline import results
from symnets.pipeline.files.atomic import digest_of, write_atomically
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Plan, Row
from symnets.pipeline.trials.spec import Outcome, Trial
from symnets.pipeline.trials.store import Store
from symnets.saved.description import WEIGHTS


class _Index(msgspec.Struct):
    version: Literal[1]
    files: dict[str, str]  # their digests
    keys: list[str]  # of the table's rows
    machines: dict[str, list[int]]  # the rows that each one ran
    notes: dict[int, str] = {}  # by row
    reads: dict[int, dict[str, str]] = {}  # by row
    earlier: dict[str, Outcome] = {}  # by key, the first parts of rows that went on


def _receipt(folder: Path) -> Path:
    """It has the digest of the index that was written here. DVC does not share it."""
    return folder.with_name(f".{folder.name}.symnets")


def _weights(model: str, n_train: int, fold: int | None) -> str:
    return (results.model_folder(Path(), model, n_train, fold) / WEIGHTS).as_posix()


def _mistakes(arrays: dict[str, NDArray[Any]], key: str, fold: int | None) -> bytes:
    if fold is None:
        return arrays[key].tobytes()
    folds = arrays[results.TEST_FOLDS]
    return np.packbits(np.unpackbits(arrays[key], count=len(folds))[folds == fold]).tobytes()


def write_index(
    folder: Path, done: Sequence[tuple[Row, Outcome]], outcomes: Mapping[str, Outcome]
) -> None:
    names = [results.TABLE, results.EPOCHS, results.MISTAKES]
    names += [_weights(*row.cell, row.trial.fold) for row, outcome in done if outcome.weights]
    index = _Index(1, {n: digest_of(folder / n) for n in names}, [r.trial.key for r, _ in done], {})
    for number, (_, outcome) in enumerate(done):
        index.machines.setdefault(outcome.machine, []).append(number)
        index.notes |= {number: outcome.note} if outcome.note else {}
        index.reads |= {number: outcome.reads} if outcome.reads else {}
    index.earlier = {key: outcomes[key] for key in sorted(outcomes.keys() - index.keys)}
    write_atomically(folder / results.TRIALS, msgspec.json.encode(index))
    write_atomically(_receipt(folder), digest_of(folder / results.TRIALS))


def _outcomes(folder: Path) -> Iterator[tuple[str, Outcome]]:
    index = msgspec.json.decode((folder / results.TRIALS).read_bytes(), type=_Index)
    files = {name: folder / name for name in index.files}
    if not all(f.is_file() and digest_of(f) == index.files[name] for name, f in files.items()):
        return
    yield from index.earlier.items()
    machines = {number: name for name, numbers in index.machines.items() for number in numbers}
    mistakes = safetensors.numpy.load_file(files[results.MISTAKES])
    rows = csv.DictReader(files[results.TABLE].read_text("utf-8").splitlines())
    curves = files[results.EPOCHS].read_bytes().splitlines()
    for number, (key, row, curve) in enumerate(zip(index.keys, rows, curves, strict=True)):
        cell, final = (row["model"], int(row["n_train"])), row["wave"] == "final"
        fold = int(row[results.FOLD]) if results.FOLD in row else None
        bits = results.mistakes_key(*cell, row["seed"])
        weights = files.get(_weights(*cell, fold)) if final and row["seed"] == "0" else None
        yield key, Outcome(
            diverged=row["diverged"] == "1",
            val_error=float(row["val_error"]) if row["val_error"] else None,
            best_epoch=int(row["best_epoch"]) if row["best_epoch"] else None,
            epochs=curve,
            parameters=int(row["parameters"]),
            seconds=float(row["seconds"]),
            machine=machines[number],
            test_error=float(row["test_error"]) if final else None,
            mistakes=_mistakes(mistakes, bits, fold) if final else b"",
            weights=weights.read_bytes() if weights else b"",
            note=index.notes.get(number, ""),
            val_loss=float(row[results.LOSS]) if row.get(results.LOSS) else None,
            reads=index.reads.get(number, {}),
        )  # fmt: skip


def grid_trials(plan: Plan) -> Iterator[Trial]:
    """Those that are known before any has run."""
    return (row.trial for c in plan.cells if not plan.budget(c) for row in plan.grid_rows(c))


def looking_up(
    study: Study, keep: bool = False, expected: Iterable[Trial] = ()
) -> Callable[[Trial], Outcome | None]:
    """In the store, and then in results from elsewhere. With `keep`, those go into the store."""
    store = Store(study.store)
    store.expect(expected)

    @cache
    def pulled() -> dict[str, Outcome]:
        found: dict[str, Outcome] = {}
        for index in study.layout.results.parent.glob(f"*/{results.TRIALS}"):
            with suppress(OSError, ValueError, KeyError):  # damaged, so its trials run again
                receipt = _receipt(index.parent)
                if not receipt.exists() or receipt.read_text() != digest_of(index):
                    found.update(_outcomes(index.parent))
        return {key: outcome for key, outcome in found.items() if not outcome.is_stale}

    def look_up(trial: Trial) -> Outcome | None:
        if not (outcome := store.get(trial)) and (outcome := pulled().get(trial.key)) and keep:
            store.put(trial, outcome)
        return outcome

    return look_up
