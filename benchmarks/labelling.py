"""What `suggest` saves against labelling at random, on the prepared studies' images.

Each repeat chooses from a random four fifths of a pool, and `pretrained-symnet` is fitted on the
choice. With `--many`, it times `suggest` on that many images whose features are stored.
"""

import argparse
import math
import resource
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy.stats import ttest_rel

import symnets
from benchmarks.few_labels import STUDIES
from symnets.advice import selection
from symnets.advice.embedding import Embedding
from symnets.backbones.cache import caching
from symnets.models import frozen
from symnets.models.pretrained_symnet import BACKBONES, PretrainedSymnet
from symnets.pipeline.data import prepared
from symnets.pipeline.data.splits import stratified_order
from symnets.pipeline.study.definition import Study
from symnets.pipeline.trials.store import Store

SIZES, RANDOM_SIZES, REPEATS = (50, 100), (50, 100, 200, 400), 4
ROUNDS = {"in rounds of 25": 25, "all at once": 100}


def matching(curve: np.ndarray, error: float) -> float:
    """The labels at which random labelling has that error, within the sizes that were run."""
    logs = np.log(np.minimum.accumulate(curve).clip(1e-4))
    levels, firsts = np.unique(-logs, return_index=True)  # of equal errors, the smallest size
    return math.exp(np.interp(-math.log(max(error, 1e-4)), levels, np.log(RANDOM_SIZES)[firsts]))


@torch.no_grad()
def errors(name: str) -> dict[str, np.ndarray]:
    """By way of choosing, as (repeats, sizes)."""
    study, cpu = Study.open(Path("params.yaml"), name), torch.device("cpu")
    data = prepared.read(study.layout.arrays)
    items = np.unique([stratified_order(data.train.labels, seed)[:400] for seed in range(3)])
    images, labels = map(torch.tensor, data.train.take(items))
    model = PretrainedSymnet(images.shape[1:], int(labels.max()) + 1, group="D4")
    embedding, found = Embedding(images.shape[1:], BACKBONES, pooled=True), {}
    model.outlines.fit(images[::8] / 255)
    with caching(Store(study.store).features):
        vectors = frozen.in_batches(embedding, images, cpu)
        pool = frozen.in_batches(model.features, images, cpu)
        test = frozen.in_batches(model.features, torch.tensor(data.test.images), cpu)

    def error(chosen: torch.Tensor) -> float:
        model.head.fit(pool[chosen], labels[chosen], torch.arange(len(chosen)))
        return float((model.head(test).argmax(1).numpy() != data.test.labels).mean())

    for repeat in range(REPEATS):
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(repeat))
        own = order[: len(order) * 4 // 5]
        found.setdefault("random", []).append([error(own[:size]) for size in RANDOM_SIZES])
        for way, count in ROUNDS.items():
            known, chosen = torch.full((len(own),), selection.UNLABELLED), []
            while len(chosen) < SIZES[-1]:
                chosen += selection.choose(
                    vectors[own], embedding.scalings(vectors[own]), known, count
                )
                known[chosen] = labels[own[chosen]]
            found.setdefault(way, []).append([error(own[chosen[:size]]) for size in SIZES])
    return {way: np.array(rows) for way, rows in found.items()}


def many(count: int) -> None:
    """Random images, of which 200 have labels. To spare an hour's encoding, a first call stores
    random vectors of the real length. The second is timed."""
    images = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    labels = [k % 10 if k < 200 else None for k in range(count)]
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        width = Embedding((3, 32, 32), BACKBONES, pooled=False)(torch.zeros(1, 3, 32, 32)).shape[1]
        call = partial(symnets.suggest, images, labels, out=Path(scratch, "a.csv"), progress=False)
        with mock.patch.object(Embedding, "_encode", lambda _, x: torch.randn(len(x), width)):
            call()
        start = time.perf_counter()
        call()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{count:,} images: {time.perf_counter() - start:.0f} s, {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--many", type=int)
    if count := parser.parse_args().many:
        many(count)
        return
    ratios: dict[tuple[str, int], list[float]] = {}
    for name in STUDIES:
        found = errors(name)
        print(name, "random:", (100 * found["random"].mean(0)).round(1), flush=True)
        for way in ROUNDS:
            for k, size in enumerate(SIZES):
                error = found[way][:, k].mean()
                ratio = matching(found["random"].mean(0), error) / size
                worse = (
                    ttest_rel(found[way][:, k], found["random"][:, k]).confidence_interval().low > 0
                )
                print(f"  {way}, {size}: {error:.1%}, ratio {ratio:.1f}", "WORSE" * bool(worse))
                ratios.setdefault((way, size), []).append(ratio)
    for (way, size), each in ratios.items():
        print(f"{way}, {size} labels: geometric mean {statistics.geometric_mean(each):.2f}")


if __name__ == "__main__":
    main()
