"""Halving against a plain Tune script with ASHA, on the paper's grid for the convnet.

Each is a new process on two cores, with nothing stored. The script has our model, its initial
weights and its batches, so one configuration gives both the same errors. It runs until it matches
the validation error that halving ended with, or for `PATIENCE` times as long.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

PATIENCE = 2.5


def train(config: dict[str, Any], sets: Any) -> None:
    import torch
    from ray import tune

    import symnets
    from symnets.lightning_modules.recipe import Recipe

    (images, labels), held = ((torch.tensor(x) / 255, torch.tensor(y)) for x, y in sets)
    options, recipe = config["trial"][0], Recipe(**config["trial"][1])
    torch.manual_seed(0)
    model, order = symnets.build("convnet", (1, 28, 28), 10, **options), _shuffles(len(labels))
    optimizer = torch.optim.SGD(model.parameters(), recipe.lr, recipe.momentum, fused=True)
    for epoch in range(1, recipe.epochs + 1):
        for items in torch.from_numpy(next(order)).split(recipe.batch_size):
            torch.nn.functional.cross_entropy(model(images[items]), labels[items]).backward()
            optimizer.step()
            optimizer.zero_grad()
        if epoch % (recipe.validate_every or 1) == 0:
            with torch.no_grad():
                said = torch.cat([model(each).argmax(1) for each in held[0].split(100)])
            tune.report({"error": float((said != held[1]).double().mean()), "epoch": epoch})


def _shuffles(count: int) -> Any:
    import numpy as np

    generator = np.random.default_rng(0)
    while True:
        yield generator.permutation(count)


def study_in(folder: str, size: int, seed: int) -> Any:
    from symnets.pipeline.params import Design
    from symnets.pipeline.study.definition import Study

    study = Study.open(Path("params.yaml"), "rotated-mnist")
    own = {
        "grid": study.design.models["convnet"].grid,
        "search": {"method": "halving", "seed": seed},
    }
    given = {"sizes": size, "seeds": 1, "baseline": "convnet", "models": {"convnet": own}}
    design = Design.model_validate(given | {"dataset": study.design.dataset})
    execution = study.execution.model_copy(update={"store": folder, "workers": 2, "gpus": 0})
    return replace(study, design=design, execution=execution)


def with_halving(study: Any) -> float:
    from rich.console import Console

    from symnets.pipeline.stages.search import complete
    from symnets.pipeline.study.plan import make_plan
    from symnets.pipeline.study.progress import Progress

    progress = Progress(replace(make_plan(study), seeds=0), lambda _: None)
    complete(study, progress, Console(quiet=True))
    return min(outcome.score for row, outcome in progress.done() if row.wave == "grid")


def with_asha(study: Any, seed: int, target: float, deadline: float) -> float:
    import itertools

    from symnets.pipeline.data import prepared
    from symnets.pipeline.executors.environment import private

    os.environ.update(private(study.execution.store))  # before Ray is imported
    import ray
    from ray import tune

    grid, shapes = study.design.models["convnet"].grid, ("filters", "filter_size", "pool_size")
    points = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    random.Random(seed).shuffle(points)
    trials = [({key: point.pop(key) for key in shapes}, point) for point in points]
    sets = prepared.read(study.layout.arrays).subset(study.design.sizes[0], 0)

    class Stopper(tune.Stopper):
        best = 1.0

        def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
            self.best = min(self.best, result["error"])
            return False

        def stop_all(self) -> bool:
            return self.best <= target + 1e-9 or time.time() > deadline

    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False)
    asha = tune.schedulers.ASHAScheduler("epoch", max_t=50, grace_period=6, reduction_factor=3)
    tune.Tuner(
        tune.with_parameters(train, sets=sets),
        param_space={"trial": tune.grid_search(trials)},
        tune_config=tune.TuneConfig(
            "min", "error", scheduler=asha, reuse_actors=True, max_concurrent_trials=2
        ),
        run_config=tune.RunConfig(
            storage_path=study.execution.store, verbose=0, stop=(end := Stopper())
        ),
    ).fit()
    return end.best


def timed(*arguments: object) -> tuple[float, float]:
    command, start = [sys.executable, "-m", __spec__.name, *map(str, arguments)], time.time()
    here = os.environ | {"PYTHONPATH": str(Path.cwd())}
    done = subprocess.run(command, capture_output=True, text=True, env=here)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.time() - start, float(done.stdout.rpartition("best ")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--until", type=float, nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.seed is not None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            study = study_in(folder, given.size, given.seed)
            best = (
                with_asha(study, given.seed, *given.until) if given.until else with_halving(study)
            )
        print("best", best)
        return
    print("| halving: error, % | seconds | ASHA: error, % | seconds | times as long |")
    print("|---|---|---|---|---|")
    for seed in range(given.repeats):
        ours, target = timed(*(options := ("--size", given.size, "--seed", seed)))
        theirs, best = timed(*options, "--until", target, time.time() + PATIENCE * ours)
        ratio = "more than " * (best > target + 1e-9) + f"{theirs / ours:.1f}"
        cells = f"{100 * target:.1f} | {ours:.0f} | {100 * best:.1f} | {theirs:.0f} | {ratio}"
        print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
