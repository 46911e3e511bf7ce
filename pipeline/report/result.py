"""What the Python functions give. A notebook shows each as its page."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from symnets.pipeline.params import unknown
from symnets.pipeline.report.style import Plot


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Shown:
    """`verdicts` are the sentences that the command prints, and `page` is HTML."""

    verdicts: list[str]
    page: str
    plots: Mapping[str, Plot] = field(default_factory=dict)

    def plot(self, name: str | None = None) -> Figure:
        """One of the page's figures, drawn anew. By default it is the first."""
        name = name or next(iter(self.plots), "")
        if name not in self.plots:
            raise ValueError(unknown("figure", name, self.plots))
        return self.plots[name].figure()

    def __repr__(self) -> str:
        return "\n".join(self.verdicts)

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its style does not spread to the notebook."""
        look = "width: 100%; height: 50em; border: 0; background: white"
        return f'<iframe sandbox style="{look}" srcdoc="{html.escape(self.page)}"></iframe>'


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Shown):
    """The tables have the columns of `curves.csv`, `ratios.csv`, `results.csv` and `forecast.csv`.
    `model` is the best on validation, and `best` the name of its curve. `best_error` is the test
    error of choosing it, on images that had no part in the choice."""

    curves: pd.DataFrame
    ratios: pd.DataFrame
    trials: pd.DataFrame
    forecast: pd.DataFrame
    best: str | None = None
    best_error: float | None = None
    model: Any = None

    def __repr__(self) -> str:
        return "\n".join(self.verdicts) or self.curves.to_string(index=False)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SymmetryResult(Shown):
    """`table` is `symmetry.csv`, and `group` the one to use."""

    table: pd.DataFrame
    group: str
    confuses: dict[str, list[tuple[str, str]]]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ForecastResult(Shown):
    """`table` is `forecast.csv`. With a target, `needed` is `needed.csv`."""

    table: pd.DataFrame
    needed: pd.DataFrame | None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class EvaluationResult(Shown):
    """`items.csv`, `metrics.json`, `confusion.csv` and `doubtful.csv`."""

    items: pd.DataFrame
    metrics: dict[str, float | None]
    confusion: pd.DataFrame
    doubtful: pd.DataFrame
