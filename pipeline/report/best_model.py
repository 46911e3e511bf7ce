"""The best model of a study, and the error of choosing it.

With folds, one fold's validation images are the test images of the others. So a choice over all
folds has seen the test images, and its test error is too low. Each fold chooses for itself instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from symnets.pipeline.report.scores import Floats, Scores, score
from symnets.pipeline.report.summary import Summary

SeedMistakes = Callable[[str, int], NDArray[np.uint8]]  # from model and size to (seeds, test items)
CHOSEN_MODEL = "the chosen model"


@dataclass(frozen=True)
class BestModel:
    """`name` is the model to use, and `by_fold` each fold's own choice.

    `runs` and `scores` are the test results of those choices, at the sizes that all of them have.
    `mistakes` has each test item's mean over the seeds at the largest, `n_train`.
    """

    name: str
    by_fold: tuple[str, ...]
    n_train: int
    runs: pd.DataFrame
    scores: Scores
    mistakes: Floats

    @property
    def is_unanimous(self) -> bool:
        return set(self.by_fold) == {self.name}

    @property
    def error(self) -> float:
        return float(self.scores.errors[-1])


def _choose_model(finals: pd.DataFrame, sizes: dict[str, set[int]]) -> str:
    """Return the model with the least validation error, and then the least loss. Models are
    compared at the largest size that they all have, or else each at its own."""
    errors = finals.groupby(["model", "n_train"])[finals.filter(like="val_").columns].mean()
    shared = set.intersection(*sizes.values())
    return min(
        sizes, key=lambda model: tuple(errors.loc[model, max(shared or sizes[model])].fillna(1))
    )


def find_best_model(
    summary: Summary,
    get_mistakes: SeedMistakes,
    groups: NDArray[np.int64] | None,
    folds: NDArray[np.int64] | None,
) -> BestModel:
    """`groups` and `folds` are those of the test items."""
    finals = summary.results.query("wave == 'final'").fillna({"val_error": 1})
    sizes = {model: set(finals.n_train[finals.model == model].tolist()) for model in summary.models}
    name = _choose_model(finals, sizes)
    by_fold = (
        (name,)
        if folds is None
        else tuple(_choose_model(rows, sizes) for _, rows in finals.groupby("fold"))
    )
    shared = sorted(set.intersection(*(sizes[model] for model in by_fold)))
    mistakes = {}
    for size in shared or [max(max(sizes[model]) for model in by_fold)]:
        by_model = {
            model: get_mistakes(model, size if shared else max(sizes[model]))
            for model in set(by_fold)
        }
        mistakes[size] = by_model[by_fold[0]].copy()
        for fold, model in list(enumerate(by_fold))[1:]:
            mistakes[size][:, folds == fold] = by_model[model][:, folds == fold]
    label = name if set(by_fold) == {name} else CHOSEN_MODEL
    rows = [
        (label, size, seed, row.mean())
        for size, seeds in mistakes.items()
        for seed, row in enumerate(seeds)
    ]
    runs = pd.DataFrame(rows, columns=["model", "n_train", "seed", "test_error"])
    scores = score(runs, lambda _, size: mistakes[size].mean(0), groups)
    return BestModel(name, by_fold, max(mistakes), runs, scores, mistakes[max(mistakes)].mean(0))
