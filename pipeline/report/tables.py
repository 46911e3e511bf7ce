"""The report's tables as words and rounded numbers, for the page and for LaTeX alike."""

import json
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from symnets.pipeline.params import Design
from symnets.pipeline.report.summary import Summary, first_fold
from symnets.pipeline.results import Manifest, Recipes, tried


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def times(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def percent(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{100 * value:.1f}" if value >= 0.01 or value == 0 else f"{100 * value:.2g}"


def band(row: Any) -> str:
    if math.isnan(row.error_low):
        return "none from one seed"
    return f"{percent(row.error_low)} to {percent(row.error_high)}"


def ratio(row: Any) -> str:
    return {"": "", ">=": "at least ", "<=": "at most "}[row.bound] + times(row.ratio)


def clear(row: Any) -> bool:
    """Whether a difference is shown. An end of the interval is a size at which it was clear."""
    return bool((row.ratio_low >= 1) != (row.ratio_high <= 1))


def interval(row: Any) -> str:
    if math.isnan(row.ratio_low):
        return "none from one seed"
    if row.ratio_low == 0:
        return "open" if math.isinf(row.ratio_high) else f"up to {times(row.ratio_high)}"
    if math.isinf(row.ratio_high):
        return f"{times(row.ratio_low)} or more"
    return f"{times(row.ratio_low)} to {times(row.ratio_high)}"


def ratios(summary: Summary) -> Table:
    header = ["model", "labels", "error, %", "ratio", "95% interval", "error over the baseline's"]
    rows = []
    for r in summary.ratios.itertuples():
        relative = f"{r.relative_error:.2f}" if math.isfinite(r.relative_error) else ""
        shown = "not shown" if r.bound and r.ratio_low < 1 < r.ratio_high else ratio(r)
        rows.append([r.model, f"{r.n_train:,}", percent(r.error), shown, interval(r), relative])
    return Table(header, rows)


def curves(summary: Summary) -> Table:
    balanced = "balanced_error" in summary.curves
    header = ["model", "labels", "seeds", "error, %", "95% interval"]
    rows = []
    for model in summary.models:
        for r in summary.curves[summary.curves.model == model].itertuples():
            rows.append([r.model, f"{r.n_train:,}", str(r.seeds), percent(r.error), band(r)])
            rows[-1] += [percent(r.balanced_error)] if balanced else []
    return Table(header + ["balanced error, %"] * balanced, rows)


def winners(found: pd.DataFrame) -> Table:
    header = ["model", "labels", "parameters", "settings"]
    header += [
        "lead over the median, points",
        "over the worst",
        "matters most",
        "at the grid's edge",
    ]
    rows = []
    for r in found.itertuples():
        key = f"{r.most_sensitive} (+{100 * r.its_cost:.1f})" if r.most_sensitive else ""
        errors = (percent(max(0, error - r.val_error)) for error in (r.grid_median, r.grid_worst))
        sizes = f"{r.n_train:,}", f"{r.parameters:,}"
        rows.append([r.model, *sizes, r.settings, *errors, key, r.at_edge])
    return Table(header, rows)


def recipes(found: Recipes) -> Table:
    """A row for each key of training, with the values that each model tried."""
    keys = dict.fromkeys(key for recipe in found.values() for key in recipe)
    rows = [[key, *(tried(each.get(key, [])) for each in found.values())] for key in keys]
    return Table(["key", *found], rows)


def training(summary: Summary, manifest: Manifest, gaining: pd.Series) -> Table:
    """What each model saw, its effort, and whether it was trained to the end."""
    rows = []
    for model in summary.models:
        configs = map(json.loads, summary.results.config[summary.results.model == model].unique())
        efforts = sorted({each["effort"] for each in configs if "effort" in each})
        own, ways = gaining[model].dropna(), manifest.fittings.get(model, ["gradients"])
        if "gradients" not in ways:
            ending = (
                "not checked: its length is fixed" if efforts else "yes: it is fitted in one step"
            )
        elif own.empty:
            ending = "not checked: only its end was validated"
        else:
            sizes = ", ".join(f"{size:,}" for size in own.index[own > 0])
            ending = f"no: still gaining at {sizes} labels" if sizes else "yes"
        effort = tried(efforts) or ("1" if model in manifest.recipes else "")
        rows.append([model, ending, effort, manifest.sights.get(model, "").partition(",")[0]])
    return Table(["model", "trained to the end?", "effort", "saw"], rows)


def budgets(summary: Summary, design: Design) -> Table:
    """What each model's search was given, and what it took."""
    rows, counts = [], tried_at_each_size(summary)
    for model in summary.models:
        own, search = summary.results[summary.results.model == model], design.search_of(model)
        whole = [f"{n:,}" for n in design.sizes_of(model) if n in (search.whole or ())]
        method = search.method + f", and the grid at {', '.join(whole)}" * bool(whole)
        ended = _counts(own[own.wave == "grid"])
        totals = len(own), round(own.seconds.sum()), own.diverged.sum()
        rows.append(
            [model, method, _span(counts[model]), _span(ended), *map("{:,}".format, totals)]
        )
    header = ["model", "search", "configurations at a size", "trained to the end"]
    return Table([*header, "trials", "seconds", "diverged"], rows)


def _counts(trials: pd.DataFrame) -> pd.Series:
    """By model and size. Folds have the same budget, so the first stands for all."""
    return first_fold(trials).groupby(["model", "n_train"]).size()


def tried_at_each_size(summary: Summary) -> pd.Series:
    return _counts(summary.results[summary.results.wave != "final"])


def _span(counts: pd.Series) -> str:
    return " to ".join(f"{each:,}" for each in sorted({counts.min(), counts.max()}))


def classes(found: pd.DataFrame) -> Table:
    """A row for each class, with each model's error at its largest size."""
    largest = found[found.n_train == found.groupby("model").n_train.transform("max")]
    models = largest.drop_duplicates("model")
    header = ["class", "test images", *(f"{r.model}, {r.n_train:,}" for r in models.itertuples())]
    rows = [
        [label, f"{own.test_items.iloc[0]:,}", *map(percent, own.error)]
        for label, own in largest.groupby("label", sort=False)
    ]
    return Table(header, rows)
