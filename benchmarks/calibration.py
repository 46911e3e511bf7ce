"""How honest `auto`'s probabilities are with 200 labels, on the prepared studies' test images."""

from pathlib import Path
from unittest import mock

import numpy as np
import torch

import symnets
from symnets.backbones.cache import caching
from symnets.models import folds, frozen
from symnets.pipeline.data import prepared
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.report.evaluations import evaluate
from symnets.pipeline.study.definition import Study
from symnets.pipeline.trials.store import Store

STUDIES = ("eurosat", "neu", "plankton", "eth80-objects", "mirabest-folds")
LABELS, EFFORT = 200, 0.33


@torch.no_grad()
def scored(data: Splits, n_classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The test images' logits, without the last calibration and with it."""
    torch.manual_seed(0)
    (images, labels), groups = data.drawn(LABELS, 0)
    model, factors = symnets.build("auto", images.shape[1:], n_classes, effort=EFFORT).eval(), []
    temperature = folds.temperature

    def noted(*given: torch.Tensor) -> float:
        factors.append(temperature(*given))
        return factors[-1]

    with mock.patch.object(folds, "temperature", noted):
        model.fit(*map(torch.tensor, (images, labels, groups)))
    logits = frozen.in_batches(model, torch.tensor(data.test.images), torch.device("cpu")).float()
    return logits / factors[-1 if model.networks else 0], logits


def main() -> None:
    print("| study | images | error | calibration error | log loss | log loss before |")
    for name in STUDIES:
        study = Study.open(Path("params.yaml"), name)
        data = prepared.read(study.layout.arrays)
        info = prepared.header(study.layout.arrays, study.design.dataset).info
        parts = [data.fold(number) for number in range(info.folds) or [None]]
        with caching(Store(study.store).features):
            both = map(
                torch.cat, zip(*(scored(each, info.n_classes) for each in parts), strict=True)
            )
        truths = np.concatenate([each.test.labels for each in parts])
        before, after = (
            evaluate(each.softmax(1).numpy(), truths, [""] * len(truths), info.names).figures
            for each in both
        )
        figures = f"{after['error']:.1%} | {100 * after['calibration_error']:.1f}"
        losses = f"{after['log_loss']:.3f} | {before['log_loss']:.3f}"
        print(f"| {name} | {len(truths):,} | {figures} | {losses} |", flush=True)


if __name__ == "__main__":
    main()
