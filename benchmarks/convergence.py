"""Is a study's baseline trained to the end? Its winners with twice the steps, on validation."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd

from symnets.pipeline import results
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.trials.spec import Task
from symnets.pipeline.trials.worker import work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="a study that is prepared and has a report")
    parser.add_argument("--model", help="another than the baseline")
    parser.add_argument("--sizes", type=int, nargs="*", help="only these")
    given = parser.parse_args()
    study = Study.open(Path("params.yaml"), given.study)
    plan, model = make_plan(study), given.model or study.design.baseline
    bench = load_bench(study)
    table = pd.read_csv(study.layout.report / results.TABLE)
    winners = table[(table.model == model) & (table.wave == "final")]

    print("| labels | validation error, % | with twice the steps |\n|---|---|---|")
    for cell in plan.cells:
        if cell.model != model or cell.n_train not in (given.sizes or [cell.n_train]):
            continue
        chosen = json.loads(winners[winners.n_train == cell.n_train].config.iloc[0])
        (trial,) = (row.trial for row in plan.grid_rows(cell) if row.configuration.chosen == chosen)
        longer = replace(trial, training=trial.training | {"effort": 2 * trial.training["effort"]})
        news = work(Task((trial, longer)), bench, gpu=True)
        errors = [100 * each.outcome.val_error for some in news for each in some if each.outcome]
        print(f"| {cell.n_train:,} | {errors[0]:.1f} | {errors[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
