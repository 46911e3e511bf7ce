"""The fused layer against the reference on a GPU, and the symnet's step against the convnet's.

Needs only torch, Triton and jaxtyping. Fails if the two layers disagree at any shape.
"""

import argparse
import itertools
from importlib.metadata import version
from typing import Any

import torch

from benchmarks import speed
from benchmarks.speed import Work

TOLERANCE = 1e-3
PASSES = 5  # between two waits for the device: as in training, the host may run ahead

# The shapes of `speed`, its first at larger batches, then the paper's grid: middle and corners.
LAYERS = (
    *speed.LAYERS,
    (1, 28, 100, 50, 20, 10),
    (1, 28, 512, 50, 20, 10),
    (1, 28, 50, 50, 15, 10),
    *((1, 28, *corner) for corner in itertools.product((10, 100), (20, 80), (5, 25), (5, 20))),
)


class Replay:
    """`work`, run `WARM_UPS` times and then captured as a CUDA graph. A call replays it."""

    WARM_UPS = 3

    def __init__(self, work: Work) -> None:
        self.work = work  # the graph does not keep the weights alive
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(self.WARM_UPS):
                work()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            work()

    def __call__(self) -> None:
        self.graph.replay()


def race(*contenders: Work) -> list[float]:
    """Each contender's milliseconds a pass, by the host's clock, until the device has finished."""

    def finished(work: Work) -> Work:
        def run() -> None:
            for _ in range(PASSES):
                work()
            torch.cuda.synchronize()

        return run

    for work in contenders:  # or compiling would use up the time
        finished(work)()
    return [time / PASSES for time in speed.race(*map(finished, contenders), seconds=0.5)]


def error(images: torch.Tensor, **options: Any) -> float:
    """‖fused - reference‖ / ‖reference‖, at its worst over poses, values and weight gradient."""
    results = []
    for backend, dtype in ("auto", torch.float32), ("reference", torch.float64):
        torch.manual_seed(0)
        layer = speed.first_layer(images, backend=backend, **options).to(dtype)
        maps = layer(images.to(dtype))
        maps.values.sum().backward()
        results.append((maps.control_points, maps.values.detach(), layer.weight.grad))
    errors = [(fused - plain).norm() / plain.norm() for fused, plain in zip(*results, strict=True)]
    return float(torch.stack(errors).max())


def _layers() -> list[float]:
    print(
        "| images | filters | control points | error | fused, ms | reference, ms | ratio "
        "| fused graph, ms | reference graph, ms | ratio |\n" + "|---" * 10 + "|"
    )
    errors = []
    for shape in dict.fromkeys(LAYERS):
        images, options, row = speed.layer_case(shape)
        images = images.cuda()
        errors.append(error(images, **options))
        row += f" | {errors[-1]:.0e}"
        for mode in (lambda work: work, Replay):
            passes = (speed.layer_pass(images, backend=b, **options) for b in ("auto", "reference"))
            fused, plain = race(*map(mode, passes))
            row += f" | {fused:.3f} | {plain:.2f} | {plain / fused:.1f}"
        print(row, "|", flush=True)
    return errors


def _steps() -> None:
    print(
        "| training step | batch | symnet, ms | convnet, ms | ratio "
        "| symnet graph, ms | convnet graph, ms | ratio |\n" + "|---" * 8 + "|"
    )
    for (label, (shape, *options)), batch in itertools.product(speed.STEPS.items(), (10, 100)):
        images, row = torch.rand(batch, *shape, device="cuda"), f"| {label} | {batch}"
        for mode in (lambda work: work, Replay):
            symnet, convnet = race(
                mode(speed.training_step("affine-symnet", images, **options[0])),
                mode(speed.training_step("convnet", images, **options[1])),
            )
            row += f" | {symnet:.3f} | {convnet:.3f} | {symnet / convnet:.1f}"
        print(row, "|", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} finds no CUDA device")
    torch.manual_seed(0)
    print(
        f"{torch.cuda.get_device_name()}, {torch.cpu.get_capabilities().get('cpu_name')}, "
        f"torch {torch.__version__}, Triton {version('triton')}\n"
    )
    errors = _layers()
    print()
    _steps()
    if wrong := sum(not each <= TOLERANCE for each in errors):
        raise SystemExit(f"the fused layer's error is above {TOLERANCE:g} at {wrong} shapes")


if __name__ == "__main__":
    main()
