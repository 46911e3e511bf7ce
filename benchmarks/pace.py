"""Calibrate equal training time: the steps that each model takes while `deep-symnet` takes one."""

import torch

import symnets
from benchmarks.speed import Work, race
from symnets.lightning_modules.augmentation import NOISE
from symnets.lightning_modules.classifier import Classifier
from symnets.lightning_modules.recipe import Recipe
from symnets.lightning_modules.step import Step

E2CNN = "examples/e2cnn_model.py:build"


def step(name: str, side: int) -> Work:
    """A whole step by the model's own recipe: augmentation, loss, gradient and AdamW."""
    model = symnets.build(name, (1, side, side), 10, side=side)
    images, labels = torch.rand(32, 1, side, side), torch.arange(32) % 10
    classifier = Classifier(model, Recipe(**model.recipe), (images.numpy(), labels.numpy()), 10)
    optimizer, noise = classifier.make_optimizer(), 2 * torch.rand(32, NOISE) - 1

    def work() -> None:
        classifier.training_step(Step(images, labels, noise)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return work


def main() -> None:
    torch.set_num_threads(1)
    print("| side | deep-symnet, ms | augmented-cnn, ms | its pace | e2cnn, ms | its pace |")
    print("|---|---|---|---|---|---|")
    for side in (28, 32, 40):
        ours, cnn, e2cnn = race(
            *(step(name, side) for name in ("deep-symnet", "augmented-cnn", E2CNN))
        )
        others = " | ".join(f"{time:.0f} | {ours / time:.2f}" for time in (cnn, e2cnn))
        print(f"| {side} | {ours:.0f} | {others} |")


if __name__ == "__main__":
    main()
