"""The commands as users call them, each in a new process, in a new project."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

# In a small process of its own, since a child's peak memory starts at its parent's.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print("", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Done(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process
    output: str


def run(folder: Path, *command: object) -> Done:
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    child = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)],
        cwd=folder,
        env=os.environ | path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if child.returncode:
        sys.exit(child.stdout)
    seconds, kilobytes = child.stdout.split()[-2:]
    return Done(float(seconds), int(kilobytes) / 1000, child.stdout)


def show(label: str, *runs: Done) -> None:
    seconds = statistics.median(each.seconds for each in runs)
    print(f"| {label} | {seconds:.3g} | {max(each.megabytes for each in runs):.0f} |", flush=True)


def estimate(done: Done) -> float:
    amount, unit = re.findall(r"about ([\d.]+) (\w+)", done.output)[0]
    return float(amount) * {"seconds": 1, "minutes": 60}[unit]


def default_study(folder: Path) -> None:
    run(folder, "symnets", "init", "--papers")
    show("`symnets --help`", *(run(folder, "symnets", "--help") for _ in range(5)))
    plans = [run(folder, "symnets", "plan", "digits") for _ in range(3)]
    show("`symnets plan digits`, with nothing stored", *plans)
    show("`dvc repro`, the first time", run(folder, "dvc", "repro"))
    show("`dvc repro`, with nothing to do", *(run(folder, "dvc", "repro") for _ in range(3)))
    show("`symnets report digits`", *(run(folder, "symnets", "report", "digits") for _ in range(3)))
    (folder / "store").rename(folder / "old")
    planned = statistics.median(map(estimate, plans))
    search = run(folder, "symnets", "search", "digits")
    show(f"`symnets search digits`, which `plan` put at {planned:.0f} s", search)
    settings = (folder / "params.yaml").read_text()
    one = settings.replace("execution: {}", "execution: {workers: 1, store: other}")
    (folder / "params.yaml").write_text(one)
    show("the same with one worker", run(folder, "symnets", "search", "digits"))


def write_images(folder: Path, count: int) -> Path:
    """Real digits at 64x64, in a folder for each class. Noise makes every one different."""
    from symnets.pipeline.catalogue import DATASETS
    from symnets.pipeline.data.digits import read_digits

    digits, noise = read_digits((), DATASETS["digits"]).train, np.random.default_rng(0)
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        image, label = (each[number % len(digits.labels)] for each in digits)
        pixels = np.array(Image.fromarray(image[0]).resize((64, 64)))
        pixels[0] = noise.integers(8, size=64)
        Image.fromarray(pixels).save(folder / str(label) / f"{number}.png", compress_level=1)
    return folder


def many_images(folder: Path) -> None:
    model = folder / "model"
    for count in (100, 10_000, 100_000):
        images = write_images(folder / str(count), count)
        study = {"dataset": {"path": str(images)}, "sizes": 20, "baseline": "convnet"}
        studies = {"own": study | {"models": {"convnet": {}}}}
        (folder / "params.yaml").write_text(json.dumps({"run": ["own"], "studies": studies}))
        show(f"`symnets digest`, {count:,} images", run(folder, "symnets", "digest", "own"))
        show(
            f"`symnets prepare`, {count:,} images ({count * 64**2 / 1e6:.0f} MB)",
            run(folder, "symnets", "prepare", "own"),
        )
        if count == 100:
            options = "--model", "deep-symnet", "--set", "steps=10", "--set", "group=C8+affine"
            show(
                "`symnets train`, 10 steps",
                run(folder, "symnets", "train", images, *options, "--out", model),
            )
            show(
                "`symnets audit`", run(folder, "symnets", "audit", model, images, "--out", "audit")
            )
        if count <= 10_000:
            show(
                f"`symnets predict`, {count:,} images",
                run(folder, "symnets", "predict", model, images, "--out", "labels.csv"),
            )


PARTS = {"default": default_study, "images": many_images}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    print("| command | seconds | peak MB |\n|---|---|---|")
    for name in [only] if only else PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
