"""How long `deep-symnet` takes to reach the validation error at which e2cnn ends, on one thread.

Each has its winning configuration from a study's report, so e2cnn trains until validation stops
gaining. A cycle of the learning rate has to end to count, so each length is a run of its own.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

from symnets.pipeline import results
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Cell, make_plan
from symnets.pipeline.trials.spec import Outcome, Task
from symnets.pipeline.trials.worker import work

EFFORTS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5)


def race(name: str, size: int) -> None:
    study = Study.open(Path("params.yaml"), name)
    plan, table = make_plan(study), pd.read_csv(study.layout.report / results.TABLE)
    bench = load_bench(study)

    def run(model: str, **changes: float) -> Outcome:
        won = table[(table.model == model) & (table.n_train == size) & (table.wave == "final")]
        rows = plan.grid_rows(Cell(model, size))
        (trial,) = (row.trial for row in rows if row.configuration.text == won.config.iloc[0])
        trial = replace(trial, training=trial.training | changes)
        *_, (news,) = work(Task((trial,)), bench, gpu=False)
        assert news.outcome, news.crash
        return news.outcome

    theirs = run("e2cnn")
    for effort in EFFORTS:
        if (ours := run("deep-symnet", effort=effort, doublings=0)).val_error <= theirs.val_error:
            break
    share = (
        f"{ours.seconds / theirs.seconds:.2f}" if ours.val_error <= theirs.val_error else "never"
    )
    cells = (f"{100 * each.val_error:.1f}% in {each.seconds:.0f} s" for each in (theirs, ours))
    print(f"| `{name}` | {size} | {' | '.join(cells)} | {share} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="*", default=["deep-rotated", "deep-affine"], help="prepared"
    )
    parser.add_argument("--size", type=int, default=200)
    given = parser.parse_args()
    print("| study | labels | e2cnn | deep-symnet | share of the time |\n|---|---|---|---|---|")
    for study in given.studies:
        race(study, given.size)


if __name__ == "__main__":
    main()
