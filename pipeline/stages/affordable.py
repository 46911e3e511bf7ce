"""How large an audit a study can afford. It counts images, not seconds, to be repeatable."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from symnets.auditing import AMOUNTS
from symnets.pipeline import results
from symnets.pipeline.data.splits import CARVED
from symnets.pipeline.layout import Layout
from symnets.pipeline.report.finished import Finished

Amounts = Mapping[str, Sequence[float]]

_SHARE = 0.04  # of the images that went through a model in its trials. Measuring them doubles it
_FEWEST = 6
_BRIEF = {
    "rotation": (45, 90),
    "reflection": (0,),
    "shift": (1,),
    "scale": (0.85,),
    "shear": (0.2,),
}


def _passes(found: Finished, layout: Layout) -> Counter[str]:
    """By model. Training on an image counts as three, and frozen features are made only once."""
    manifest, total = found.manifest, Counter[str]()
    curves = (layout.results / results.EPOCHS).read_bytes().splitlines()
    for row, line in zip(found.summary.results.itertuples(), curves, strict=True):
        tested = manifest.test_items // (manifest.folds or 1) * (row.wave == "final")
        if manifest.fittings.get(row.model) == ["cross-validation"]:
            total[row.model] = max(total[row.model], row.n_train + tested)
        elif curve := json.loads(line):
            held = manifest.validation_items or round(CARVED * row.n_train)
            scored = tested + held * sum(error is not None for _, _, error in curve)
            again = row.wave == "final" and row.seed == 0  # which its search has trained
            total[row.model] += tested if again else scored + 3 * curve[-1][0] * row.n_train
    return total


def affordable(found: Finished, layout: Layout, most: Mapping[str, int]) -> tuple[int, Amounts]:
    """How many images, and the amounts by which they move: the same for all, so that the audits
    compare. `most` has each model's own limit."""
    passes = _passes(found, layout)
    for amounts in (AMOUNTS, _BRIEF):
        each = 1 + 2 * sum(map(len, amounts.values()))
        counts = {model: int(_SHARE * passes[model] / each) for model in most}
        count = min(
            (n for model, n in counts.items() if n < most[model]), default=max(most.values())
        )
        if count >= _FEWEST:
            break
    return max(_FEWEST, count), amounts
