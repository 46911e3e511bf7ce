"""The neural response: its speed, its memory, and its error under turns that leave the grid."""

import argparse
import resource
import subprocess
import sys

import torch

import symnets
from benchmarks.speed import race
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.data.digits import read_digits
from symnets.response.reference import Literal

PATCHES, TEMPLATES = (5, 13, 28), 64


def fitted(images: torch.Tensor) -> symnets.NeuralResponse:
    return symnets.NeuralResponse(PATCHES, TEMPLATES, invariant_to="C4").fit(images)


def speed(images: torch.Tensor) -> None:
    response = fitted(images)
    literal = Literal(response, 28, 28)
    convnet = symnets.build("convnet", (1, 28, 28), 10, filters=4 * TEMPLATES)
    torch.testing.assert_close(literal.response(images[0]), response(images[:1])[0])
    ours, slow, *convnets = race(
        lambda: response(images),
        lambda: literal.response(images[0]),
        *(lambda n=n: [convnet(part) for part in images.split(n)] for n in (10, 25, 50, 100)),
    )
    print("| | ms an image | times the response's |\n|---|---|---|")
    for name, time in {
        "`NeuralResponse`": ours,
        "definition 1, literally": slow * len(images),
        "`convnet` with 256 filters, at its quickest batch size": min(convnets),
    }.items():
        print(f"| {name} | {time / len(images):.3f} | {time / ours:,.1f} |")


def memory(count: int) -> None:
    images = torch.rand(count, 1, 28, 28)
    features = fitted(images[:100])(images)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"| {count:,} | {(peak - images.nbytes - features.nbytes) / 1e6:.0f} |")


def off_the_grid(images: torch.Tensor) -> None:
    print("\n| patches | group | invariance at 45° | resampling | model's error | selectivity |")
    print("|---|---|---|---|---|---|")
    for patches, stride in (((19, 28), 1), ((11, 19, 28), 2)):
        for group in ("C4", "C8"):
            response = symnets.NeuralResponse(patches, 64, invariant_to=group, stride=stride)
            m = symnets.audit(response.fit(images), images, {"rotation": [45]}).at("rotation", 45)
            figures = (m.invariance, m.resampling, m.model_error, m.selectivity)
            print(f"| {patches} | {group} |", " | ".join(f"{f:.3f}" for f in figures), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, help="only encode this many images")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if count := parser.parse_args().memory:
        return memory(count)
    print("| images | peak MB, beyond the images and their features |\n|---|---|", flush=True)
    for count in (1_000, 10_000, 100_000):
        subprocess.run([sys.executable, "-m", __spec__.name, f"--memory={count}"], check=True)
    print()
    images = torch.tensor(read_digits((), DATASETS["digits"]).validation.images) / 255
    speed(images)
    return off_the_grid(images[:200])


if __name__ == "__main__":
    main()
