"""Successive halving (Jamieson & Talwalkar, 2016) of some configurations, keeping a third.

A row goes on as soon as no outcome that is still to come could displace it. So workers seldom wait
for a rung to end, and yet, unlike ASHA's, the decisions do not depend on which trial ends first.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from symnets.lightning_modules.recipe import Recipe
from symnets.pipeline.study.plan import Row
from symnets.pipeline.study.tuners.base import standing
from symnets.pipeline.trials.spec import Outcome

_KEPT, _FINALISTS = 3, 2  # one in so many; and at least so many train to the end
_MOST_CUTS = 2  # at 1/27 of a training, a score says too little of its end

Rungs = list[tuple[int, float]]


def rungs(entrants: int) -> Rungs:
    """At each, how many train, and to what share of their length."""
    kept = (math.ceil(entrants / _KEPT**cuts) for cuts in range(1, _MOST_CUTS + 1))
    widths = [entrants, *(each for each in kept if each >= _FINALISTS)]
    return [(width, float(_KEPT) ** (k + 1 - len(widths))) for k, width in enumerate(widths)]


def _ladder(whole: Row, shares: Sequence[float]) -> list[Row]:
    """Its row at each rung, which is a point of its curve if one is near. A short training may
    have the same row at two."""
    recipe, size, rows = Recipe(**whole.trial.training), whole.cell.n_train, [whole]
    total, period = recipe.total_steps(size), recipe.period(size)
    for share in reversed(shares[:-1]):
        stop = round(share * total / period) * period or max(1, round(share * total))
        row = above = rows[0]
        if stop < (above.trial.stop or total) and whole.configuration.fitting == "gradients":
            row = replace(
                above, trial=replace(above.trial, stop=stop), onward=(above, *above.onward)
            )
        rows.insert(0, row)
    return rows


@dataclass
class Review:
    """The rows that are `wanted` so far, and those `stopped`, from the best down.
    By its key, a row may still go on if its score is within its one of `bars`."""

    wanted: list[Row] = field(default_factory=list)
    stopped: list[Row] = field(default_factory=list)
    bars: dict[str, float] = field(default_factory=dict)
    settled: bool = False


class Bracket:
    def __init__(self, entrants: Sequence[Row], rungs: Rungs) -> None:
        self.widths, shares = zip(*rungs, strict=True)
        self.ladders = [_ladder(row, shares) for row in entrants]

    def review(self, outcomes: Mapping[str, Outcome]) -> Review:
        found, climbing, unknown = Review(), self.ladders, 0
        for rung, kept in enumerate([*self.widths[1:], 0]):
            ladders = {ladder[rung].trial.key: ladder for ladder in climbing}
            found.wanted += [ladder[rung] for ladder in climbing]
            known = [each[rung] for key, each in ladders.items() if key in outcomes]
            known.sort(key=lambda row: standing(row, outcomes))
            alive = [row for row in known if not outcomes[row.trial.key].diverged]
            unknown += len(ladders) - len(known)
            found.settled = not unknown
            found.stopped[:0] = [row for row in known[min(kept, len(alive)) :] if row.trial.stop]
            if len(alive) >= kept > 0:
                found.bars |= dict.fromkeys(ladders, outcomes[alive[kept - 1].trial.key].score)
            climbing = [ladders[row.trial.key] for row in alive[: max(0, kept - unknown)]]
            unknown = min(kept, len(alive) + unknown) - len(climbing)
        return found
