"""A study of 100,000 stored trials, and how many trials a second one driver can dispatch."""

import io
import json
import random
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import psutil
from rich.console import Console

from benchmarks.commands import run
from symnets.pipeline.stages import search
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials.spec import Outcome
from symnets.pipeline.trials.store import Store

RATES = [0.01 * k for k in range(1, 11)]
STUDY = f"""
run: [large]
studies:
  large:
    dataset: {{name: digits}}
    sizes: {list(range(100, 2_000, 50))}
    baseline: convnet
    models:
      convnet:
        grid:
          <<: &shared
            lr: {RATES}
            batch_size: [10, 50, 100]
            filters: [20, 50, 80]
            filter_size: [5, 10, 15, 20, 25]
          pool_size: [2, 3, 4]
      affine-symnet:
        grid: {{<<: *shared, control_points: [5, 10, 20]}}
  instant:
    dataset: {{name: digits}}
    sizes: [10]
    seeds: 1
    baseline: model
    models:
      model: {{model: "instant.py:build", grid: {{width: {list(range(2_000))}}}}}
"""
INSTANT = """
from torch import nn

class Guess(nn.Module):
    def fit(self, images, labels): pass
    def forward(self, images): return images.flatten(1)[:, :10]

def build(image_shape, n_classes, width): return Guess()
"""


def fill(study: Study) -> int:
    """With made-up outcomes of the real size: 50 epochs each."""
    store, draw = Store(study.store), random.Random(0)
    progress = Progress(make_plan(study), store.get)
    with patch("os.fsync"):
        while progress.missing:
            for key, (row, *_) in list(progress.missing.items()):
                rows = [
                    [k, round(draw.random(), 6), draw.randrange(500) / 500] for k in range(1, 51)
                ]
                final = (draw.random(), draw.randbytes(125)) if row.trial.final else ()
                curve = json.dumps(rows, separators=(",", ":")).encode()
                outcome = Outcome(False, draw.random(), 50, curve, 1_000, 60.0, "made up", *final)
                store.put(row.trial, outcome)
                progress.add(key, outcome)
    return len(progress.outcomes)


class _Clock(io.StringIO):
    """Notes the CPU time of this process and its driver at each line that the search prints."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[tuple[float, float]] = []
        self.driver: psutil.Process | None = None

    def write(self, text: str) -> int:
        if " s\n" in text:
            self.driver = self.driver or psutil.Process().children()[-1]
            used = time.process_time() + sum(self.driver.cpu_times()[:2])
            self.times += [(time.perf_counter(), used)] * text.count(" s\n")
        return len(text)


def dispatch(study: Study) -> None:
    """Trials that do nothing. Workers share these cores, so the driver's own time counts."""
    clock = _Clock()
    search.search(study, Console(file=clock))
    (start, first), (end, last) = clock.times[0], clock.times[-1]
    trials = len(clock.times) - 1
    print(
        f"\n{trials:,} trials: {trials / (end - start):.0f} a second with two workers beside the "
        f"driver, and {trials / (last - first):.0f} for a second of the driver's CPU time."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "params.yaml").write_text(STUDY)
        (folder / "instant.py").write_text(INSTANT)
        for study in ("large", "instant"):
            run(folder, "symnets", "prepare", study)
        trials = fill(Study.open(folder / "params.yaml", "large"))
        print(f"| with {trials:,} trials stored | seconds | peak MB |\n|---|---|---|")
        for command in ("plan", "search", "report"):
            done = run(folder, "symnets", command, "large")
            print(
                f"| `symnets {command}` | {done.seconds:.1f} | {done.megabytes:.0f} |", flush=True
            )
        dispatch(Study.open(folder / "params.yaml", "instant"))


if __name__ == "__main__":
    main()
