"""The paper's MNIST-rot grid at 10,000 examples on a GPU: 540 trials of 50 epochs, on noise.

With `--trials` and `--epochs` it runs a part, and scales that up. It needs only torch, Triton,
Lightning and what they and the library import.
"""

import argparse
import itertools
import random
import time
from typing import Any

import numpy as np
import torch

import symnets
from symnets.lightning_modules.classifier import Classifier
from symnets.lightning_modules.data import ArrayDataModule
from symnets.lightning_modules.fitting import fit
from symnets.lightning_modules.recipe import Recipe

GRIDS = {"convnet": ("pool_size", (2, 3, 4)), "affine-symnet": ("control_points", (5, 10, 20))}
EPOCHS, BATCHES = 50, (10, 50, 100)


def noise(count: int) -> tuple[Any, Any]:
    images = np.random.default_rng(count).integers(256, size=(count, 1, 28, 28), dtype=np.uint8)
    return images, np.arange(count) % 10


def seconds(name: str, trials: list[Any], batch: int, epochs: int, cohort: int) -> float:
    """From building the models to their last validation, as a worker does."""
    train, validation, start = noise(10_000), noise(2_000), time.perf_counter()
    for first in range(0, len(trials), cohort):
        members = []
        for lr, filters, size, last in trials[first : first + cohort]:
            options = {"filters": filters, "filter_size": size, GRIDS[name][0]: last}
            recipe = Recipe(lr=lr, batch_size=batch, epochs=epochs)
            model = symnets.build(name, (1, 28, 28), 10, **options)
            members.append(
                (
                    Classifier(model, recipe, train, 10),
                    ArrayDataModule(train, validation, recipe, 0),
                )
            )
        fit(*zip(*members, strict=True), torch.device("cuda"))
        assert not any(classifier.diverged for classifier, _ in members), "so it stopped early"
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=90, help="of the 90 at each model and batch")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--cohort", type=int, nargs="+", default=[16])
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| cohort | model | batch | set-up, s a trial | µs a step | 90 trials of 50 epochs, s |")
    print("|---|---|---|---|---|---|")
    for cohort in given.cohort:
        total = 0.0
        for name, batch in itertools.product(GRIDS, BATCHES):
            every = itertools.product((0.1, 0.2), (20, 50, 80), range(5, 30, 5), GRIDS[name][1])
            trials = random.Random(batch).sample(list(every), given.trials)
            if cohort == given.cohort[0] and batch == BATCHES[0]:
                seconds(name, trials[:2], 100, 1, cohort)  # compiles and loads kernels
            one, many = (
                seconds(name, trials, batch, k, cohort) / len(trials) for k in (1, given.epochs)
            )
            epoch = (many - one) / (given.epochs - 1)
            total += (whole := 90 * (one + (EPOCHS - 1) * epoch))
            step = 1e6 * epoch * batch / 10_000
            print(
                f"| {cohort} | {name} | {batch} | {one - epoch:.2f} | {step:.0f} | {whole:.0f} |",
                flush=True,
            )
        print(f"| {cohort} | all | | | | {total:.0f} |")


if __name__ == "__main__":
    main()
