"""The mean error that each command prints when the labels are random. It should be 50%."""

import argparse
import contextlib
import io
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.stats import sem

import symnets
from symnets.backbones.sources import CONVNET

LABEL_COUNT, SIDE = 30, 16
BACKBONE = {"backbone": CONVNET, "side": 32}


def make_images(generator: np.random.Generator, count: int) -> NDArray[np.uint8]:
    noise = gaussian_filter(generator.normal(size=(count, SIDE, SIDE)), (0, 1, 1))
    return np.asarray((128 + 40 * noise / noise.std()).clip(0, 255), np.uint8)


def measure_train(
    generator: np.random.Generator,
    model: str,
    unlabelled_count: int = 0,
    class_counts: tuple[int, int] = (LABEL_COUNT // 2, LABEL_COUNT // 2),
    **settings: Any,
) -> float:
    labels = [*np.repeat(["a", "b"], class_counts), *[None] * unlabelled_count]
    with contextlib.redirect_stdout(output := io.StringIO()):
        symnets.train(
            make_images(generator, len(labels)), labels, model=model, set=BACKBONE | settings
        )
    return float(re.findall(r"labels: [\w-]+ error ([\d.]+)%", output.getvalue())[-1]) / 100


def measure_compare(generator: np.random.Generator) -> float:
    result = symnets.compare(
        make_images(generator, LABEL_COUNT),
        np.arange(LABEL_COUNT) % 2,
        models=["linear-probe", "pretrained-symnet"],
        sizes=[LABEL_COUNT * 4 // 5],
        seeds=1,
        set=BACKBONE,
        progress=False,
    )
    return float(result.best_error)


CASES: dict[str, Callable[[np.random.Generator], float]] = {
    "train, linear-probe": partial(measure_train, model="linear-probe"),
    "train, pretrained-symnet": partial(measure_train, model="pretrained-symnet"),
    "train, unlabelled images": partial(
        measure_train, model="pretrained-symnet", unlabelled_count=LABEL_COUNT
    ),
    "train, a rare class": partial(measure_train, model="pretrained-symnet", class_counts=(6, 40)),
    "train, auto": partial(measure_train, model="auto", effort=0.004, channels=8),
    "compare, in folds": measure_compare,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    repeats = parser.parse_args().repeats
    print("| command | mean error, % | its standard error |")
    for index, (name, measure) in enumerate(CASES.items()):
        errors = [100 * measure(np.random.default_rng([index, seed])) for seed in range(repeats)]
        print(f"| {name} | {np.mean(errors):.1f} | {sem(errors):.1f} |", flush=True)


if __name__ == "__main__":
    main()
