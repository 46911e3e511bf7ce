"""`auto` against each peer, and `deep-symnet` against the CNN, from the finished studies."""

import math
import statistics
from pathlib import Path

import numpy as np

from symnets.pipeline.report import finished
from symnets.pipeline.report.ratio import ratio_at
from symnets.pipeline.report.scores import Scores
from symnets.pipeline.study.definition import Study

STUDIES = ("eurosat", "neu", "plankton", "mirabest", "eth80-objects")
PEERS = ("linear-probe", "fine-tuned", "e2cnn", "augmented-cnn")
CLEARLY = 0.02  # worse by more than this, with a paired interval that excludes zero


def scores_of(name: str) -> Scores:
    study = Study.open(Path("params.yaml"), name)
    return finished.read(study.design, study.layout).summary.scores


def gaps(scores: Scores, model: str, peer: str) -> list[tuple[int, float, float]]:
    """At each size that they share, by how much the model is worse, and the margin of that."""
    theirs = {scores.sizes[point]: point for point in scores.curve(peer)}
    pairs = [
        np.array([p, theirs[scores.sizes[p]]])
        for p in scores.curve(model)
        if scores.sizes[p] in theirs
    ]
    signs = np.array([1.0, -1.0])
    return [
        (int(scores.sizes[pair[0]]), scores.errors[pair] @ signs, float(scores.margin(pair, signs)))
        for pair in pairs
    ]


def main() -> None:
    found, plain, best = {name: scores_of(name) for name in (*STUDIES, "deep-coil")}, [], []
    print("| study | plain probe's ratio | best peer | its ratio |\n|---|---|---|---|")
    for name in STUDIES:
        scores = found[name]
        peers = [peer for peer in PEERS if peer in scores.models]
        ratios = {
            each: ratio_at(scores, each, scores.curve("auto")[0])
            for each in ("plain-probe", *peers)
        }
        peer = min(peers, key=lambda each: ratios[each].ratio)
        shown = [
            f"{r.bound}{r.ratio:.1f} ({r.low:.2g} to {r.high:.2g})"
            for r in (ratios["plain-probe"], ratios[peer])
        ]
        print(f"| {name} | {shown[0]} | {peer} | {shown[1]} |")
        plain.append(ratios["plain-probe"].ratio)
        best.append(ratios[peer].ratio)
    means = map(statistics.geometric_mean, (plain, best))
    print("| geometric mean | {:.2f} | | {:.2f} |\n".format(*means))
    for model, peers in (("auto", PEERS), ("deep-symnet", ("augmented-cnn",))):
        for name, scores in found.items():
            for peer in peers:
                for size, gap, margin in gaps(scores, model, peer):
                    verdict = "clearly worse" if gap > max(CLEARLY, margin) else "behind"
                    if gap > 0 or math.isnan(margin):
                        print(
                            f"{name}, {size} labels: {model} is {verdict} against {peer}, by "
                            f"{100 * gap:.1f} points, give or take {100 * margin:.1f}"
                        )


if __name__ == "__main__":
    main()
