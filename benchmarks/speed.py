"""The fused layer against the reference, and the symnet's training step against the convnet's.

Needs only the library. Contenders take turns, so that a busy moment slows them alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import symnets

Work = Callable[[], object]

# (channels, image size, batch, filters, filter size, control points). First the paper's best.
LAYERS = (
    (1, 28, 10, 50, 20, 10),
    (1, 28, 10, 20, 5, 5),
    (1, 28, 10, 80, 25, 20),
    (1, 28, 1, 50, 20, 10),
    (1, 28, 100, 20, 10, 5),
    (3, 128, 4, 20, 15, 10),
)

# The small end of the paper's grid, where the fused layer gains least.
SMALL = (
    *((1, 28, 10, 20, size, 5) for size in (10, 15, 20, 25)),
    (1, 28, 10, 50, 5, 10),
    (1, 28, 10, 80, 5, 20),
    (1, 28, 50, 20, 5, 5),
    (1, 28, 100, 20, 5, 5),
)

# The image's shape, then how the symnet and the convnet differ from their defaults: 50 filters.
STEPS: dict[str, tuple[tuple[int, int, int], dict[str, Any], dict[str, Any]]] = {
    "one layer, 1x28x28": ((1, 28, 28), {}, {}),
    "two layers, 2x48x48, pools of 2": ((2, 48, 48), {"layers": 2}, {"layers": 2}),
    "two layers, 2x48x48, pools of 4": (
        (2, 48, 48),
        {"layers": 2},
        {"layers": 2, "pool_size": 4, "pool_size_2": 4},
    ),
}


def race(*contenders: Work, seconds: float = 2, rounds: int = 5) -> list[float]:
    """Each contender's median time in milliseconds. The first round only warms up."""
    times: list[list[float]] = [[] for _ in contenders]
    deadline = time.perf_counter() + seconds
    while len(times[0]) <= rounds or time.perf_counter() < deadline:
        for work, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            work()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own[1:]) for own in times]


def layer_case(shape: tuple[int, ...]) -> tuple[torch.Tensor, dict[str, Any], str]:
    """The images, the model's options and the first cells of a table's row, for one of `LAYERS`."""
    channels, side, batch, filters, size, points = shape
    return (
        torch.rand(batch, channels, side, side),
        {"filters": filters, "filter_size": size, "control_points": points},
        f"| {batch} of {channels}x{side}x{side} | {filters} of {size}x{size} | {points}",
    )


def first_layer(images: torch.Tensor, **options: Any) -> Any:
    model = symnets.build("affine-symnet", tuple(images.shape[1:]), 10, **options)
    return model.to(images.device).layer


def layer_pass(images: torch.Tensor, **options: Any) -> Work:
    """Forward and backward, with a gradient at every control point."""
    layer = first_layer(images, **options)
    return lambda: layer(images).values.sum().backward()


def training_step(name: str, images: torch.Tensor, **options: Any) -> Work:
    model = symnets.build(name, tuple(images.shape[1:]), 10, **options).to(images.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, fused=True)
    labels = torch.arange(len(images), device=images.device) % 10

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(parser.parse_args().threads)
    torch.manual_seed(0)
    processor = torch.cpu.get_capabilities().get("cpu_name")
    print(f"{processor}, torch {torch.__version__}, threads: {torch.get_num_threads()}\n")

    print("| images | filters | control points | fused, ms | reference, ms | ratio |")
    print("|---|---|---|---|---|---|")
    for shape in LAYERS + SMALL:
        images, options, cells = layer_case(shape)
        ours, theirs = (layer_pass(images, backend=b, **options) for b in ("auto", "reference"))
        # A turn's first pass is not counted: it pays for giving back the other's memory.
        _, fused, _, plain = race(ours, ours, theirs, theirs, seconds=1.5, rounds=3)
        print(f"{cells} | {fused:.2f} | {plain:.1f} | {plain / fused:.0f} |")

    print("\n| training step, batch 10 | symnet, ms | convnet, ms | ratio |\n|---|---|---|---|")
    for label, (shape, of_symnet, of_convnet) in STEPS.items():
        images = torch.rand(10, *shape)
        symnet, convnet = race(
            training_step("affine-symnet", images, **of_symnet),
            training_step("convnet", images, **of_convnet),
        )
        print(f"| {label} | {symnet:.2f} | {convnet:.2f} | {symnet / convnet:.1f} |")


if __name__ == "__main__":
    main()
