"""Audits as tables, figures and sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.report import templates
from symnets.pipeline.report.style import Plot, styles
from symnets.pipeline.results import ModelAudit

_PLOTS = ("selectivity", "invariance")
_FIGURES = ["invariance", "selectivity", "resampling", "model_error"]
_COLUMNS = ["layer", "transform", "amount", *_FIGURES]
_UNITS = {
    "rotation": "degrees",
    "reflection": "line, degrees",
    "shift": "pixels",
    "scale": "factor",
}
_MOST_LAYERS = 7
_EXACT = 0.9995  # rounds to 1.000


def table(audits: Sequence[ModelAudit]) -> pd.DataFrame:
    rows = [row | {"model": a.model, "n_train": a.n_train} for a in audits for row in a.rows]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "model", "n_train"])


def _means(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    return rows.groupby(list(keys), sort=False)[_FIGURES].mean().reset_index()


def _first_calls(rows: pd.DataFrame) -> pd.DataFrame:
    """A network that runs its layers again would draw the same line twice."""
    return rows[~rows.layer.str.contains(r" #\d+$")]


def _tradeoff(rows: pd.DataFrame, key: str, names: Sequence[str], y_label: str) -> Plot:
    """Invariance against selectivity, with a line through the layers for each value of `key`."""
    looks = styles(names)

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xlabel="selectivity", ylabel=y_label, ylim=(-0.04, 1.1))
        points = _means(_first_calls(rows), key, "layer")
        for name, path in points.groupby(key):
            style = looks[name]
            axes.plot(path.selectivity, path.invariance, **style, alpha=0.7)
            end = path.iloc[-1]
            axes.plot(end.selectivity, end.invariance, **style)[0].set_markersize(11)
        axes.set_xlim(0, width := 1.3 * points.selectivity.max() or 1)
        named: list[Any] = []  # the ends first, and then any layer that has room
        ends = points.layer.isin(["input", "output"])
        for row in pd.concat([points[ends], points[~ends]]).itertuples():
            x, y = row.selectivity, row.invariance
            if all(abs(x - a) > 0.22 * width or abs(y - b) > 0.06 for a, b in named):
                named.append((x, y))
                look = {"fontsize": 8, "color": looks[getattr(row, key)]["color"]}
                axes.annotate(row.layer[-16:], (x, y), (7, 3), textcoords="offset points", **look)
        axes.grid(alpha=0.25)

    return Plot(draw, looks)


def _by_amount(rows: pd.DataFrame, key: str, names: Sequence[str]) -> Plot:
    looks = styles(names)

    def draw(figure: Figure) -> None:
        kinds = rows.groupby("transform", sort=False)
        panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
        for axes, (transform, part) in zip(panels, kinds, strict=True):
            for name, style in looks.items():
                own = part[part[key] == name]
                axes.plot(own.amount, own.invariance, **style)
            axes.set(title=transform, xlabel=_UNITS.get(transform, "slope"), ylim=(-0.04, 1.04))
            axes.locator_params(nbins=3)
            axes.grid(alpha=0.25)
        panels[0].set_ylabel("invariance")

    return Plot(draw, looks, (10, 2.7))


def plots(audits: Sequence[ModelAudit], models: Sequence[str]) -> dict[str, Plot]:
    if not audits:
        return {}
    rows = table(audits)
    turned, outputs = rows[rows["transform"] == "rotation"], rows[rows.layer == "output"]
    tradeoff = _tradeoff(turned, "model", models, "invariance to rotation")
    return dict(zip(_PLOTS, (tradeoff, _by_amount(outputs, "model", models)), strict=True))


def compare(audits: Sequence[ModelAudit]) -> dict[str, Any]:
    """What a study's page says of its winners' audits."""
    if not audits:
        return {}
    outputs = table(audits).query("layer == 'output'")
    return {
        "images": " or ".join(map(str, sorted({each.images for each in audits}))),
        "means": _means(outputs.assign(name=outputs.model), "name", "transform"),
        "strides": [f"{each.model}: {' '.join(each.strides)}" for each in audits if each.strides],
    }


def verdicts(audit: ModelAudit) -> list[str]:
    rows = table([audit]).query("layer == 'output'")
    if not rows.selectivity.any():
        return ["The output is constant or not finite, so it counts as invariant to nothing."]
    exact = rows[rows.invariance >= _EXACT].groupby("transform", sort=False).amount
    kinds = [f"{kind} {', '.join(f'{a:g}' for a in amounts)}" for kind, amounts in exact]
    means = ", ".join(
        f"{r.transform} {r.invariance:.2f}" for r in _means(rows, "transform").itertuples()
    )
    return [
        f"The output's selectivity is {rows.selectivity.mean():.2f}, and its mean invariance is: "
        f"{means}.",
        f"It is exactly invariant to {'; '.join(kinds) or 'none of the amounts tried'}.",
        *audit.strides,
    ]


def files(audit: ModelAudit) -> dict[str, str]:
    """What `symnets audit` writes."""
    rows = table([audit])[_COLUMNS]
    layers = _first_calls(rows).layer.unique()
    shown = layers[np.unique(np.linspace(0, len(layers) - 1, _MOST_LAYERS).round().astype(int))]
    page = templates.render(
        "audit.html",
        audit=audit,
        verdicts=verdicts(audit),
        means=_means(rows.assign(name=rows.layer), "name", "transform"),
        tradeoff=_tradeoff(rows, "transform", rows["transform"].unique(), "invariance").svg(),
        amounts=_by_amount(rows, "layer", shown).svg(),
    )
    return {"audit.csv": to_csv(rows), "index.html": page}
