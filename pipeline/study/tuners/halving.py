"""Successive halving, and then a few rounds of whole trainings near what did best.

Halving alone favours fast starters, and on the paper's grid it often cut the best configuration.
So the later rounds cut nothing. Each takes the candidates that look best from all scores so far,
and from the size before, whose winner is one of them.
"""

import itertools
from collections.abc import Iterator, Mapping

from symnets.pipeline.study.plan import Contest, Plan, Row
from symnets.pipeline.study.tuners.base import Adaptive, Tuner
from symnets.pipeline.study.tuners.bracket import Bracket, Review, Rungs, rungs
from symnets.pipeline.study.tuners.surrogate import Seen, guesses
from symnets.pipeline.trials.spec import Outcome

_ROUNDS, _IN_A_ROUND = 3, 0.75  # times the square root of the configurations that are tried
_FEWEST = 15  # of those, for any such rounds
_BY_CHANCE = 1 / 3  # of the entrants to the halving, as the guesses may be wrong


class Halving(Adaptive):
    def __init__(
        self, plan: Plan, contest: Contest, outcomes: Mapping[str, Outcome], before: Tuner | None
    ) -> None:
        super().__init__(plan, contest, outcomes, before)
        stepped = any(one.fitting == "gradients" for one in self.candidates)
        rounds = _ROUNDS * (_FEWEST <= self.count < len(self.candidates))
        each = round(_IN_A_ROUND * self.count**0.5)
        first = self.count - rounds * each
        self.rungs = [rungs(first) if stepped else [(first, 1.0)]]
        self.rungs += [[(each, 1.0)] for _ in range(rounds)]
        self.bracket: Bracket | None = None
        self.reviews, self.tried = list[Review](), set[int]()

    @property
    def expected(self) -> int:
        return sum(width for each in self.rungs for width, _ in each)

    @property
    def trainings(self) -> float:
        return sum(
            width * (share - below)
            for each in self.rungs
            for (_, below), (width, share) in itertools.pairwise([(0, 0), *each])
        )

    def _seen(self) -> list[Seen]:
        seen: list[Seen] = []
        for sizes, tuner in ((1, self.before), (0, self)):
            rows = sorted(tuner.rows, key=tuner.standing) if tuner else []
            own = [
                Seen(self.numbers[row.configuration.text], k / len(rows), len(row.onward), sizes)
                for k, row in enumerate(rows)
            ]
            seen += reversed(own)  # if some must be left out, those are the older and the worse
        return seen

    def _entrants(self, own: Rungs) -> list[int]:
        count = own[0][0]
        best = self.before.ranking()[:1] if self.before else []
        others = [place for place in self.shuffled if place not in self.tried and place not in best]
        chosen = best if own is self.rungs[:2][-1] else []
        if seen := self._seen():
            promising = sorted(others, key=guesses(self.places, seen).__getitem__)
            chosen += promising[: round((1 - _BY_CHANCE * (len(own) > 1)) * count)]
        return list(dict.fromkeys([*chosen, *others]))[:count]

    def _reserves(self, stopped: list[Row]) -> Iterator[Row]:
        """If all that went on have diverged, the best of the others do, until one does not."""
        for row in sorted(stopped, key=lambda row: (len(row.onward), self.standing(row))):
            if not self.standing(row)[0]:
                yield (whole := row.onward[-1])
                if whole.trial.key not in self.outcomes or not self.standing(whole)[0]:
                    return

    def due(self) -> list[Row]:
        if self.bracket:
            self.reviews[-1] = self.bracket.review(self.outcomes)
        wanted = [row for review in self.reviews for row in review.wanted]
        stopped = [row for review in self.reviews for row in review.stopped]
        had = {id(row) for row in self.rows}
        if all(each.settled for each in self.reviews) and all(id(row) in had for row in wanted):
            if len(self.reviews) < len(self.rungs):
                return self._begin(self.rungs[len(self.reviews)])
            if all(self.standing(row)[0] for row in wanted if not row.trial.stop):
                wanted += self._reserves(stopped)
        asked = {id(row): row for row in wanted}
        self.stopped = [row for row in stopped if id(row.onward[-1]) not in asked]
        return [row for key, row in asked.items() if key not in had]

    def _begin(self, own: Rungs) -> list[Row]:
        self.tried.update(entrants := sorted(self._entrants(own)))
        rows = [self.plan.row(self.contest, self.candidates[place]) for place in entrants]
        self.bracket = Bracket(rows, own)
        self.reviews.append(Review())
        return self.due()

    def bar(self, row: Row) -> float:
        return self.reviews[-1].bars.get(row.trial.key, 1)

    @property
    def results(self) -> list[Row]:
        ended = [row for row in self.rows if not row.trial.stop]
        return sorted(ended + self.stopped, key=lambda row: row.configuration.text)
