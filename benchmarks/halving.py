"""Halving, and random search for the same training time, against the whole grid.

It needs `rotated-mnist` and `digits` prepared. Trials go to the store, so the grid runs only once.
A search's time is the sum of its trials' own, wherever they first ran.
"""

import argparse
import itertools
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console

from symnets.pipeline import results
from symnets.pipeline.params import TRIED, Design
from symnets.pipeline.report.summary import summarise
from symnets.pipeline.stages.search import complete
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.export import values_of
from symnets.pipeline.study.plan import Budget, Plan, make_plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.study.sharing import looking_up

SEARCHES = 5
# 288 configurations each, of networks that are small enough to run them all.
WIDE = {
    "augmented-cnn": {
        "lr": [0.001, 0.003, 0.01, 0.03],
        "channels": [4, 8],
        "batch_size": [8, 16],
        "rotation": [0, 30, 180],
        "distortion": [0, 0.15, 0.3],
        "weight_decay": [0.01, 0.5],
        "side": 16,
        "steps": 180,
    },
    "affine-symnet": {
        "lr": [0.025, 0.05, 0.1, 0.2],
        "filters": [4, 8],
        "filter_size": [8, 14, 20],
        "control_points": [4, 8],
        "iterations": [1, 2, 4],
        "momentum": [0, 0.5],
        "hidden": 100,
        "epochs": 18,
        "validate_every": 6,
    },
}


def studies() -> dict[str, Study]:
    paper, wide = (Study.open(Path("params.yaml"), name) for name in ("rotated-mnist", "digits"))
    grids = {"paper": {"convnet": paper.design.models["convnet"].grid}, "wide": WIDE}
    found = {}
    for (name, grid), study, sizes in zip(
        grids.items(), (paper, wide), ([100, 400], [50, 200]), strict=True
    ):
        models = {model: {"grid": each} for model, each in grid.items()}
        given = {"sizes": sizes, "baseline": next(iter(grid)), "models": models}
        design = Design.model_validate(given | {"dataset": study.design.dataset})
        serial = study.execution.model_copy(update={"executor": "serial"})
        found[name] = replace(study, design=design, execution=serial)
    return found


def searched(study: Study, plan: Plan) -> pd.DataFrame:
    complete(study, progress := Progress(plan, looking_up(study)), Console(quiet=True))
    return pd.DataFrame(itertools.starmap(values_of, progress.done()), columns=results.COLUMNS)


def halved(plan: Plan, trials: int, seed: int) -> Plan:
    sizes = tuple({cell.n_train for cell in plan.cells})
    budget = Budget("halving", trials, seed, sizes)
    return replace(plan, budgets=dict.fromkeys(plan.configurations, budget))


def by_cell(table: pd.DataFrame) -> pd.DataFrame:
    final, keys = table.wave == "final", ["model", "n_train"]
    errors = table[final].groupby(keys).test_error.agg(["mean", "sem"])
    return errors.assign(seconds=table[~final].groupby(keys).seconds.sum())


def at_random(
    study: Study, plan: Plan, grid: pd.DataFrame, seconds: pd.Series, seed: int
) -> pd.DataFrame:
    """Whole trainings, up to and with the one during which the time runs out."""
    tables = []
    for cell in plan.cells:
        own = grid[(grid.model == cell.model) & (grid.n_train == cell.n_train)]
        costs, order = (
            own[own.wave == "grid"].set_index("config").seconds,
            plan.configurations[cell.model],
        )
        order = random.Random(f"{seed} {cell}").sample(order, len(order))
        spent = costs[[each.text for each in order]].cumsum()
        some = {cell.model: order[: (spent < seconds[cell]).sum() + 1]}
        tables.append(searched(study, replace(plan, cells=[cell], configurations=some)))
    return pd.concat(tables)


def compare(study: Study, trials: int) -> None:
    grid = searched(study, plan := make_plan(study))
    ours = [searched(study, halved(plan, trials, seed)) for seed in range(SEARCHES)]
    theirs = [at_random(study, plan, grid, by_cell(t).seconds, k) for k, t in enumerate(ours)]
    halving, chance = (sum(map(by_cell, each)) / SEARCHES for each in (ours, theirs))
    for cell, row in by_cell(grid).iterrows():
        error = np.sqrt(row["sem"] ** 2 + row["mean"] * (1 - row["mean"]) / plan.dataset.test)
        errors = row["mean"], error, halving["mean"][cell], chance["mean"][cell]
        share = halving.seconds[cell] / row.seconds
        cells = *map(str, cell), *(f"{100 * each:.1f}" for each in errors), f"{share:.3f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    if len(plan.configurations) > 1:
        whole, *found = (summarise(t, study.design.baseline).ratios for t in (grid, *ours))
        for k, row in whole.iterrows():
            each = ", ".join(f"{t.bound[k]}{t.ratio[k]:.2f}" for t in found)
            print(
                f"Ratio at {row.n_train}: {row.bound}{row.ratio:.2f} ({row.ratio_low:.2f} to "
                f"{row.ratio_high:.2f}) by the grid, and {each} by halving."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["paper", "wide"])
    parser.add_argument("--trials", type=int, default=TRIED)
    given = parser.parse_args()
    print(
        "| model | labels | grid, % | its standard error | halving | random | share of the time |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, study in studies().items():
        if given.only in (None, name):
            compare(study, given.trials)


if __name__ == "__main__":
    main()
