"""The winning configurations, and how much the result hangs on them."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from symnets.pipeline.report.summary import Summary, first_fold

COLUMNS = ["model", "n_train", "parameters", "settings", "val_error", "grid_median", "grid_worst"]
COLUMNS += ["most_sensitive", "its_cost", "at_edge"]


def _at_edge(value: Any, tried: list[Any]) -> bool:
    """The least or greatest number tried, so a better one may lie beyond. None is below 0."""
    numbers = [each for each in tried if type(each) in (int, float)]
    return len(numbers) > 1 and value in (min(numbers), max(numbers)) and value != 0


def _rows(model: str, rows: pd.DataFrame) -> Iterator[list[Any]]:
    configs = {text: json.loads(text) for text in rows.config.unique()}
    codes = pd.DataFrame(
        [{key: json.dumps(value) for key, value in each.items()} for each in configs.values()],
        index=list(configs),
    )
    tried = {key: list(map(json.loads, codes[key].unique())) for key in codes}
    varied = [key for key in tried if len(tried[key]) > 1]
    for size, cell in rows.groupby("n_train"):
        winner = cell[cell.wave == "final"].iloc[0]
        grid = cell[(cell.wave == "grid") & (cell.diverged == 0)].set_index("config").val_error
        own, best, theirs = configs[winner.config], grid[winner.config], codes.loc[grid.index]
        # What the best configuration with any other value of a key would lose, on validation.
        others = {key: grid[theirs[key] != codes.at[winner.config, key]] for key in varied}
        costs = {key: max(0, errors.min() - best) for key, errors in others.items() if len(errors)}
        key = max(costs, key=costs.__getitem__, default="")
        settings = ", ".join(f"{key} {own[key]}" for key in varied or own) or "the defaults"
        edges = ", ".join(key for key in varied if _at_edge(own[key], tried[key]))
        spread = best, grid.median(), grid.max()
        yield [model, size, winner.parameters, settings, *spread, key, costs.get(key), edges]


def winners(summary: Summary) -> pd.DataFrame:
    """With folds, those of the first, whose models are the ones to use."""
    results = first_fold(summary.results)
    rows = [row for m in summary.models for row in _rows(m, results[results.model == m])]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"its_cost": float})
