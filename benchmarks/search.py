"""The time of a sample of the paper's MNIST-rot grid, against a search from the tutorials.

Each contender is a new process on the same cores, timed from its start to its end.
"""

import argparse
import importlib
import io
import os
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from symnets.pipeline import params
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.executors.environment import private
from symnets.pipeline.executors.execution import execute
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Plan, make_plan
from symnets.pipeline.trials.spec import Bench

# The models; then how many trials of each, their labels, their epochs and the validation images.
SAMPLE = ("convnet", "affine-symnet"), 4, 200, 20, 500
CONTENDERS = "tutorial", "symnets"


def sample(models: tuple[str, ...], count: int, size: int, epochs: int) -> Plan:
    study = Study.open(Path("params.yaml"), "mnist-rot")
    fewer = {"sizes": [size], "models": {name: study.design.models[name] for name in models}}
    study = replace(study, design=study.design.model_copy(update=fewer))
    plan = make_plan(study, (DATASETS["mnist-rot"], ""))
    chosen = {
        model: [
            replace(each, training=each.training | {"epochs": epochs})
            for each in random.Random(0).sample(grid, count)
        ]
        for model, grid in plan.configurations.items()
    }
    return replace(plan, configurations=chosen, seeds=0)


def digits(validation: int) -> Splits:
    from symnets.pipeline.data.digits import read_digits

    data = read_digits((), DATASETS["digits"])
    return Splits(
        data.train.take(slice(1500)), data.train.take(slice(-validation, None)), data.test
    )


def contend(name: str, folder: Path) -> None:
    plan, data = pickle.loads((folder / "given").read_bytes())
    if name == "tutorial":
        os.environ.update(private(str(folder)))  # before Ray is imported
        tutorial = importlib.import_module("benchmarks.tutorial")
        trials = [
            {"model": cell.model, "n_train": cell.n_train, "hyperparameters": each.hyperparameters}
            | each.training
            for cell in plan.cells
            for each in plan.configurations[cell.model]
        ]
        importlib.import_module("ray").init(
            "local", num_cpus=2, num_gpus=0, include_dashboard=False
        )
        return tutorial.search(trials, data, str(folder))

    from symnets.pipeline.study.display import Display
    from symnets.pipeline.study.progress import Progress
    from symnets.pipeline.study.scheduler import Scheduler
    from symnets.pipeline.trials.store import Store

    store = Store(Path(tempfile.mkdtemp(dir=folder)))
    progress = Progress(plan, store.get)
    scheduler = Scheduler(progress, store, Display(progress, Console(file=io.StringIO())))
    execute(scheduler, params.Execution(workers=2, gpus=0), partial(Bench, data))
    return scheduler.check()


def timed(name: str, folder: str) -> float:
    command, start = (
        [sys.executable, "-m", __spec__.name, "--as", name, folder],
        time.perf_counter(),
    )
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(Path.cwd())}
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as", dest="contender", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if given.contender:
        return contend(given.contender[0], Path(given.contender[1]))
    with tempfile.TemporaryDirectory() as folder:
        data = digits(SAMPLE[-1])
        plan = replace(sample(*SAMPLE[:-1]), data_digest=data.digest)
        Path(folder, "given").write_bytes(pickle.dumps((plan, data)))
        rounds = [[timed(name, folder) for name in CONTENDERS] for _ in range(given.repeats)]
    print("| search | seconds | shortest to longest |\n|---|---|---|")
    for name, times in zip(CONTENDERS, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.1f} | {min(times):.1f} to {max(times):.1f} |")
    return None


if __name__ == "__main__":
    main()
