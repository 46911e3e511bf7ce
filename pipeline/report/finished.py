"""Read a finished search, and summarise it."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from symnets.pipeline import results
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.errors import UserError
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Design
from symnets.pipeline.report.best_model import BestModel, find_best_model
from symnets.pipeline.report.error_estimates import ErrorEstimate, estimate_error
from symnets.pipeline.report.scores import Floats
from symnets.pipeline.report.summary import Summary, summarise

_GAIN = 0.05


@dataclass(frozen=True)
class Finished:
    """`classes` has each class's mean test error, by model and size. By the same, `gaining` is 1 if
    most runs stopped while validation was still gaining, 0 if not, and NaN if that is not known."""

    design: Design
    manifest: results.Manifest
    summary: Summary
    classes: pd.DataFrame
    gaining: pd.Series
    best: BestModel
    best_estimate: ErrorEstimate


def _table(manifest: results.Manifest, layout: Layout) -> pd.DataFrame:
    path = layout.results / results.TABLE
    table = pd.read_csv(path, dtype={"model": str}, keep_default_na=False, na_values=[""])
    if len(table) != manifest.trials or table.parameters.isna().any():
        raise UserError(
            f"{path} has {table.parameters.count()} of {manifest.trials} trials; "
            f"run `symnets search {layout.study}`"
        )
    return table


def _still_gaining(curve: bytes) -> float:
    """Whether the second half of a run's training gained a twentieth of its validation error."""
    errors = [error for _, _, error in json.loads(curve) if error is not None]
    half = len(errors) // 2
    return min(errors[half:]) < (1 - _GAIN) * min(errors[:half]) if half else math.nan


def _gaining(table: pd.DataFrame, manifest: results.Manifest, layout: Layout) -> pd.Series:
    """A run that chose its own length has said whether it was."""
    finals = table[table.wave == "final"]
    curves = (layout.results / results.EPOCHS).read_bytes().splitlines()
    judged = finals.assign(gaining=[_still_gaining(curves[row]) for row in finals.index])
    cells = judged.groupby(["model", "n_train"]).gaining.mean().astype(float)
    said = [(c.model, c.n_train, c.gaining) for c in manifest.choices if "gaining" in c.note]
    own = pd.DataFrame(said, columns=["model", "n_train", "gaining"])
    cells.update(own.groupby(["model", "n_train"]).gaining.mean())
    return (cells > 0.5).where(cells.notna()).astype(float)


def read(design: Design, layout: Layout) -> Finished:
    manifest = results.read_manifest(design, layout)
    table = _table(manifest, layout)
    arrays = safetensors.numpy.load_file(layout.results / results.MISTAKES)

    def get_seed_mistakes(model: str, n_train: int) -> NDArray[np.uint8]:
        rows = [arrays[results.mistakes_key(model, n_train, seed)] for seed in range(design.seeds)]
        return np.unpackbits(np.stack(rows), axis=1, count=manifest.test_items)

    def mistakes(model: str, n_train: int) -> Floats:
        means: Floats = get_seed_mistakes(model, n_train).mean(0)
        return means

    groups = arrays.get(results.TEST_GROUPS)
    if design.dataset.name and (views := DATASETS[design.dataset.name].test_views):
        groups = np.arange(manifest.test_items) % views
    summary = summarise(table, design.baseline, mistakes, groups, arrays.get(results.TEST_FOLDS))
    labels = arrays[results.TEST_LABELS]
    counts = np.bincount(labels)
    classes = pd.DataFrame(
        [
            (model, size, manifest.classes[k], counts[k], wrong / counts[k])
            for model in summary.models
            for size in design.sizes_of(model)
            for k, wrong in enumerate(np.bincount(labels, mistakes(model, size)))
            if counts[k]
        ],
        columns=["model", "n_train", "label", "test_items", "error"],
    )
    if manifest.unbalanced:
        balanced = classes.groupby(["model", "n_train"]).error.mean().rename("balanced_error")
        summary = replace(summary, curves=summary.curves.join(balanced, on=["model", "n_train"]))
    best = find_best_model(summary, get_seed_mistakes, groups, arrays.get(results.TEST_FOLDS))
    estimate = estimate_error(best.mistakes, labels, groups, manifest.classes)
    return Finished(
        design, manifest, summary, classes, _gaining(table, manifest, layout), best, estimate
    )
