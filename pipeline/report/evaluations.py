"""How good one model's probabilities are, and where it fails."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from symnets.pipeline.report import tables
from symnets.pipeline.report.error_estimates import Interval, estimate_error
from symnets.pipeline.report.scores import Floats
from symnets.pipeline.report.style import COLOURS, Plot, Styles
from symnets.pipeline.results import Evaluation, Example

COLUMNS = ["item", "truth", "label", "confidence"]
_BINS, _SHOWN, _MOST_CLASSES = 10, 24, 25
_SURE = 0.8  # of another class, for a label to look wrong
_TINY = 1e-12
_STRONG_ERROR, _WEAK_ERROR = 0.15, 0.3  # balanced errors, which decide whether labels are doubted
_MAX_FALSE_DISCOVERY_RATE = 0.25
_BALANCED_KEYS = ("balanced_error", "balanced_error_low", "balanced_error_high")


def _auc(probabilities: Floats, truths: NDArray[np.int64]) -> float | None:
    """The mean over the classes that are present, each against the rest."""
    areas = []
    for label, count in zip(*np.unique(truths, return_counts=True), strict=True):
        if count < len(truths):
            ranks = pd.Series(probabilities[:, label]).rank()[truths == label]
            areas.append((ranks.mean() - (count + 1) / 2) / (len(truths) - count))
    return float(np.mean(areas)) if areas else None


def _find_doubtful_labels(
    probabilities: Floats, truths: NDArray[np.int64], balanced_error: float
) -> NDArray[np.bool_]:
    """Return which labels are more likely at fault than the model, which is sure of another class.

    A weak model doubts none, nor does any model in a class that it mostly misses. One of middling
    error doubts only labels that it finds so improbable that right ones would explain few of them.
    """
    is_sure, is_wrong = probabilities.max(1) >= _SURE, probabilities.argmax(1) != truths
    class_errors = np.bincount(truths, is_wrong) / np.bincount(truths).clip(min=1)
    is_doubted = is_sure & is_wrong & (class_errors[truths] < 0.5) & (balanced_error <= _WEAK_ERROR)
    if balanced_error <= _STRONG_ERROR or not is_doubted.any():
        return np.asarray(is_doubted)
    own = probabilities[np.arange(len(truths)), truths]
    observed, possible = np.sort(own[is_doubted]), np.sort(probabilities[is_sure], axis=None)
    expected_counts = possible.cumsum()[np.searchsorted(possible, observed, side="right") - 1]
    passed = observed[expected_counts <= _MAX_FALSE_DISCOVERY_RATE * np.arange(len(observed))]
    return np.asarray(is_doubted & (own <= passed.max(initial=-1)))


def evaluate(
    probabilities: NDArray[Any],
    truths: NDArray[np.int64],
    items: Sequence[str],
    classes: Sequence[str],
    groups: NDArray[np.int64] | None = None,
    picture: Callable[[int], str] = lambda place: "",
) -> Evaluation:
    """Items with the same one of `groups` were sampled together. A row with a NaN counts as
    a mistake."""
    broken = np.isnan(probabilities.sum(1))
    probabilities = np.where(broken[:, None], 0, probabilities)
    labels, sure = probabilities.argmax(1), probabilities.max(1).astype(float)
    own, wrong = probabilities[np.arange(len(truths)), truths], (labels != truths) | broken
    estimate = estimate_error(wrong, truths, groups, classes)
    parts = np.array_split(np.argsort(sure, kind="stable"), min(_BINS, len(truths)))
    bins = [(float(sure[each].mean()), 1 - float(wrong[each].mean())) for each in parts]
    order = np.argsort(own - sure, kind="stable")
    doubted = _find_doubtful_labels(probabilities, truths, estimate.balanced.error)
    doubtful, mistaken = (order[each[order]].tolist() for each in (doubted, wrong & ~doubted))

    def gallery(places: Sequence[int]) -> list[Example]:
        words = "labelled {}; the model says {} ({:.0%})".format
        return [
            Example(
                item=items[k],
                caption=words(classes[truths[k]], classes[labels[k]], sure[k]),
                png=picture(k),
            )
            for k in places[:_SHOWN]
        ]

    figures = {
        "images": len(truths),
        **dict(zip(("error", "error_low", "error_high"), estimate.plain, strict=True)),
        **dict(zip(_BALANCED_KEYS, estimate.balanced, strict=True)),
        "auc": _auc(probabilities, truths),
        "calibration_error": np.average(np.abs(np.diff(bins))[:, 0], weights=[*map(len, parts)]),
        "log_loss": -np.log(own.clip(_TINY)).mean(),
    }
    columns: Any = list(items), [classes[k] for k in truths], [classes[k] for k in labels]
    return Evaluation(
        figures=figures,
        classes=list(classes),
        items=dict(zip(COLUMNS, (*columns, sure.round(6).tolist()), strict=True)),
        bins=bins,
        doubtful=doubtful,
        is_unbalanced=estimate.is_unbalanced,
        missed_classes=estimate.describe_missed_classes(),
        galleries={
            "doubtful": gallery(doubtful),
            "mistaken": gallery(mistaken),
        },
    )


def table(found: Evaluation | None) -> pd.DataFrame:
    return pd.DataFrame(found.items if found else {}, columns=COLUMNS)


def confusions(found: Evaluation) -> pd.DataFrame:
    """A row for each pair that occurs, the commonest first."""
    return table(found).value_counts(["truth", "label"]).rename("images").reset_index()


def shown(found: Evaluation) -> dict[str, tables.Table]:
    """With many classes, the matrix gives way to its largest entries off the diagonal."""
    pairs, names = confusions(found), found.classes
    if len(names) > _MOST_CLASSES:
        worst = pairs[pairs.truth != pairs.label].head(_MOST_CLASSES).astype(str)
        matrix = tables.Table(["truth", "taken for", "images"], worst.to_numpy().tolist())
    else:
        counts = pairs.set_index(["truth", "label"]).images.to_dict()
        rows = [[one, *(str(counts.get((one, other), "")) for other in names)] for one in names]
        matrix = tables.Table(["truth, and what it was taken for", *names], rows)
    f = {key: math.nan if value is None else value for key, value in found.figures.items()}
    low, high = tables.percent(f["error_low"]), tables.percent(f["error_high"])
    rows = [
        ["error, %", tables.percent(f["error"])],
        ["its 95% interval", f"{low} to {high}"],
        ["balanced error, %", tables.percent(f["balanced_error"])],
        ["AUC", "needs two classes" if math.isnan(f["auc"]) else f"{f['auc']:.3f}"],
        ["calibration error, points", tables.percent(f["calibration_error"])],
        ["log loss", f"{f['log_loss']:.3f}"],
    ]
    return {"figures": tables.Table([f"of {f['images']:,.0f} images", ""], rows), "matrix": matrix}


def calibration(found: Evaluation) -> Plot:
    looks: Styles = {"a tenth of the images": {"color": COLOURS[1], "marker": "o"}}

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="confidence, %", ylabel="right, %")
        points = 100 * np.array(found.bins)
        axes.plot(*[[points.min(), 100]] * 2, color=COLOURS[0], linewidth=0.8)
        axes.plot(*points.T, **looks["a tenth of the images"])
        axes.grid(alpha=0.25)

    return Plot(draw, looks)


def verdicts(found: Evaluation) -> list[str]:
    f = {key: value or 0 for key, value in found.figures.items()}
    error, low, high = (tables.percent(f[key]) for key in ("error", "error_low", "error_high"))
    said = [f"The error is {error}% of {f['images']:,.0f} images (95% interval: {low} to {high})."]
    if found.is_unbalanced:
        interval = Interval(*(f[key] for key in _BALANCED_KEYS))
        balanced = f"The balanced error, in which all classes count equally, is {interval}."
        said = [" ".join([balanced, *found.missed_classes]), *said]
    else:
        said += found.missed_classes
    pairs = confusions(found).query("truth != label")
    for worst in pairs.head(1).itertuples():
        said.append(
            f"The commonest mistake is to take {worst.truth} for {worst.label}, in "
            f"{worst.images:,} of {pairs.images.sum():,} mistakes."
        )
    return [*said, *doubts(found)]


def doubts(found: Evaluation) -> list[str]:
    if not (count := len(found.doubtful)):
        return []
    first = found.items["item"][found.doubtful[0]]
    labels = f"{count:,} labels, starting with that of" if count > 1 else "the label of"
    return [f"Check {labels} {first}: the model is sure of another class."]
