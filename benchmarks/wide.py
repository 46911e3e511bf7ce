"""Every model from scratch, at sizes that nothing was tuned to: ms an image, on one thread."""

import itertools

import torch

import symnets
from benchmarks.speed import Work, race

FROM_SCRATCH = ("convnet", "affine-symnet", "neural-response", "augmented-cnn", "deep-symnet")
SHAPES, BATCHES = ((1, 28, 28), (3, 64, 64), (3, 128, 128)), (1, 32, 512)


def passes(name: str, shape: tuple[int, int, int], batch: int) -> tuple[Work, Work | None]:
    """Scoring, and forward with backward, where the model can be trained on such a batch."""
    model, images = symnets.build(name, shape, 10), torch.rand(batch, *shape)
    if hasattr(model, "fit"):
        model.fit(torch.rand(20, *shape), torch.arange(20) % 10)
    score = torch.no_grad()(lambda: model.eval()(images))
    trains = batch == BATCHES[1] and not hasattr(model, "fit")
    return score, (lambda: model.train()(images).sum().backward()) if trains else None


def main() -> None:
    torch.set_num_threads(1)
    print("| model | images | scoring 1 | scoring 32 | scoring 512 | training 32 |")
    print("|---|---|---|---|---|---|")
    for name, shape in itertools.product(FROM_SCRATCH, SHAPES):
        scoring, training = [], ""
        for batch in BATCHES:
            score, train = passes(name, shape, batch)
            scoring.append(f"{race(score, seconds=0.1, rounds=1)[0] / batch:.2f}")
            if train:
                training = f"{race(train, seconds=0.1, rounds=1)[0] / batch:.2f}"
        size = "x".join(map(str, shape))
        print(f"| `{name}` | {size} | {' | '.join(scoring)} | {training} |", flush=True)


if __name__ == "__main__":
    main()
