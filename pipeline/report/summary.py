"""The report's numbers: the tables of curves and ratios, and the headline figures."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from symnets.pipeline.report.ratio import ratio_at
from symnets.pipeline.report.rises import rises
from symnets.pipeline.report.scores import Mistakes, Scores, score

RATIO_COLUMNS = (
    *("model", "baseline", "n_train", "error", "ratio", "ratio_low", "ratio_high", "bound"),
    "relative_error",
)


@dataclass(frozen=True)
class Summary:
    results: pd.DataFrame
    runs: pd.DataFrame  # a test error for each model, size and seed
    curves: pd.DataFrame
    ratios: pd.DataFrame
    rises: pd.DataFrame
    baseline: str
    scores: Scores
    groups: int = 0  # among the test items, if some were sampled together

    @property
    def models(self) -> list[str]:
        """The baseline first."""
        return [self.baseline, *self.ratios.model.unique()]


def first_fold(trials: pd.DataFrame) -> pd.DataFrame:
    """All of them, if there are no folds."""
    return trials[trials.fold == 0] if "fold" in trials else trials


def _curves(scores: Scores, results: pd.DataFrame) -> pd.DataFrame:
    low, high = scores.intervals()
    curves = pd.DataFrame(
        {
            "model": scores.models,
            "n_train": scores.sizes,
            "seeds": scores.seeds,
            "error": scores.errors,
            "error_low": low,
            "error_high": high,
        }
    )
    seconds = results.groupby(["model", "n_train"]).seconds
    costs = pd.DataFrame({"trials": seconds.size(), "search_seconds": seconds.sum(min_count=1)})
    return curves.join(costs, on=["model", "n_train"])


def _ratios(scores: Scores, baseline: str) -> pd.DataFrame:
    baseline_error = {scores.sizes[p]: scores.errors[p] for p in scores.curve(baseline)}
    rows = []
    for point in np.flatnonzero(scores.models != baseline):
        size, error = scores.sizes[point], scores.errors[point]
        found = ratio_at(scores, baseline, int(point))
        relative = error / (baseline_error.get(size) or math.nan)
        interval = found.ratio, found.low, found.high, found.bound
        rows.append((str(scores.models[point]), baseline, size, error, *interval, relative))
    return pd.DataFrame(rows, columns=RATIO_COLUMNS)


def _rises(scores: Scores) -> pd.DataFrame:
    rows = [
        (model, scores.sizes[point], scores.errors[point], scores.sizes[best], scores.errors[best])
        for model in dict.fromkeys(scores.models.tolist())
        for point, best in rises(scores, model).items()
    ]
    return pd.DataFrame(rows, columns=["model", "n_train", "error", "n_before", "error_before"])


def summarise(
    results: pd.DataFrame,
    baseline: str,
    mistakes: Mistakes | None = None,
    groups: NDArray[np.int64] | None = None,
    folds: NDArray[np.int64] | None = None,
) -> Summary:
    """`groups` and `folds` are those of the test items."""
    runs = results[results.wave == "final"]
    if folds is not None:  # a seed's error is that over all of its folds
        runs = runs.assign(test_error=runs.test_error * np.bincount(folds)[runs.fold] / len(folds))
        runs = runs.groupby(["model", "n_train", "seed"], as_index=False).test_error.sum()
    scores = score(runs, mistakes, groups)
    tables = _curves(scores, results), _ratios(scores, baseline), _rises(scores)
    return Summary(
        results, runs, *tables, baseline, scores, 0 if groups is None else len(np.unique(groups))
    )


def _number(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def metrics(summary: Summary) -> dict[str, Any]:
    """By model: the error and the ratio at each size, and the ratios that are only bounds."""
    figures: dict[str, Any] = {model: {} for model in summary.models}
    for row in summary.curves.itertuples():
        figures[row.model].setdefault("error", {})[row.n_train] = _number(row.error)
        if (balanced := getattr(row, "balanced_error", None)) is not None:
            figures[row.model].setdefault("balanced_error", {})[row.n_train] = _number(balanced)
    for row in summary.ratios.itertuples():
        name = {"": "ratio", ">=": "ratio_at_least", "<=": "ratio_at_most"}[row.bound]
        figures[row.model].setdefault(name, {})[row.n_train] = _number(row.ratio)
    return figures
