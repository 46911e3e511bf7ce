"""Encoding over D4, against a plain loop over the group through transformers, on two threads.

It needs the default backbone, and a prepared study of colour images. Contenders take turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel

from symnets.backbones import sources
from symnets.backbones.encoder import MEAN, WHOLE, Encoder
from symnets.layers.pooled import Pooled
from symnets.models import folds
from symnets.models.block_ridge import BlockRidge
from symnets.pipeline.data import prepared
from symnets.pipeline.layout import Layout

BATCH, SIDE, LABELS = 16, 112, 100
Encode = Callable[[Tensor], Tensor]


def plain(dtype: torch.dtype) -> Encode:
    """The class token and the mean of the others, after every second block."""
    network = AutoModel.from_pretrained(sources.find(sources.DEFAULT)[1], dtype=dtype).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def encode(images: Tensor) -> Tensor:
        images = (
            functional.interpolate(images, SIDE, mode="bicubic").clamp(0, 1) - mean
        ) / deviation
        total = torch.zeros(())
        for view in (each.rot90(k, (2, 3)) for each in (images, images.flip(3)) for k in range(4)):
            states = network(view.to(dtype), output_hidden_states=True).hidden_states[2::2]
            tokens = [functional.layer_norm(each.float(), each.shape[-1:]) for each in states]
            total = total + torch.cat([x for t in tokens for x in (t[:, 0], t[:, 1:].mean(1))], 1)
        return total / 8

    return encode


def ours(shape: tuple[int, int, int], bfloat16: bool) -> Encode:
    """It computes more, of which the same features are kept. No cache is active."""
    pooled = Pooled(encoder := Encoder(sources.DEFAULT, shape, SIDE, bfloat16), "D4")
    kept = torch.cat([torch.full([b.size], b.kind in (WHOLE, MEAN)) for b in encoder.blocks])
    return lambda images: pooled(images)[:, kept]


def error(features: Tensor, labels: Tensor) -> float:
    head = BlockRidge(
        [features.shape[1]], [False], torch.eye(1), [1], int(labels.max()) + 1, LABELS
    )
    head.fit(features[:LABELS], labels[:LABELS], folds.usable(None, labels[:LABELS]))
    return float((head(features[LABELS:]).argmax(1) != labels[LABELS:]).float().mean())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", default="eurosat")
    parser.add_argument("--images", type=int, default=256, help=f"of which {LABELS} train a probe")
    given = parser.parse_args()
    torch.set_num_threads(2)
    drawn, _ = prepared.read(Layout(Path(), given.study).arrays).drawn(given.images, 0)
    images, labels = torch.from_numpy(drawn.images) / 255, torch.from_numpy(drawn.labels)
    shape = images.shape[1], images.shape[2], images.shape[3]
    contenders = {
        "plain loop, float32": plain(torch.float32),
        "plain loop, bfloat16": plain(torch.bfloat16),
        "ours, float32": ours(shape, False),
        "ours, bfloat16": ours(shape, True),
    }
    times, features = ({name: [] for name in contenders} for _ in range(2))
    for batch in images.split(BATCH):
        for name, encode in contenders.items():
            start = time.perf_counter()
            features[name].append(encode(batch))
            times[name].append((time.perf_counter() - start) / len(batch))
    print("| encoder | ms an image | times as fast as the first | error, % |\n|---|---|---|---|")
    first = statistics.median(next(iter(times.values())))
    for name in contenders:
        own, wrong = statistics.median(times[name]), error(torch.cat(features[name]), labels)
        print(f"| {name} | {1000 * own:.0f} | {first / own:.2f} | {100 * wrong:.1f} |")


if __name__ == "__main__":
    main()
