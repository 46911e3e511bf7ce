"""What all searches share, and the one that tries everything."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

from symnets.pipeline.study.plan import Contest, Plan, Row, rank
from symnets.pipeline.study.space import Places
from symnets.pipeline.trials.spec import Outcome


def standing(row: Row, outcomes: Mapping[str, Outcome]) -> tuple[bool, float, int, str]:
    """Those that diverged come last."""
    outcome = outcomes[row.trial.key]
    return outcome.diverged, *rank(row, outcome)


class Tuner:
    """The whole grid, in one contest.

    The law, for every tuner: which rows it asks for follows from their outcomes alone, never from
    the order in which those come. So a search is resumed by asking the store.

    `rows` has all that it has asked for, and `stopped` those that will not go on.
    """

    def __init__(self, plan: Plan, contest: Contest, outcomes: Mapping[str, Outcome]) -> None:
        self.plan, self.contest, self.outcomes = plan, contest, outcomes
        self.candidates = plan.configurations[contest[0].model]
        self.count = len(self.candidates)  # of those that it tries
        self.rows, self.stopped, self.decided, self._known = list[Row](), list[Row](), False, 0

    @property
    def expected(self) -> int:
        """How many rows it will have."""
        return self.count

    @property
    def trainings(self) -> float:
        """How many whole trainings those amount to."""
        return self.expected

    def due(self) -> list[Row]:
        return [] if self.rows else [self.plan.row(self.contest, each) for each in self.candidates]

    def advance(self) -> list[Row]:
        """The rows that the outcomes now call for. Once they are looked up, more may follow."""
        self.rows += (new := [] if self.decided else self.due())
        while self._known < len(self.rows) and self.rows[self._known].trial.key in self.outcomes:
            self._known += 1
        self.decided = bool(self.rows) and not new and self._known == len(self.rows)
        return new

    def bar(self, row: Row) -> float:
        """The worst score with which a row that stops early might still go on."""
        return -1

    def standing(self, row: Row) -> tuple[bool, float, int, str]:
        return standing(row, self.outcomes)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each candidate's place among them, by its text."""
        return {each.text: place for place, each in enumerate(self.candidates)}

    @property
    def results(self) -> list[Row]:
        """Each configuration's last row, where that is settled."""
        return self.rows

    def ranking(self) -> list[int]:
        """Once it is decided: the candidates that it tried, by their places, from the best down."""
        rows = sorted(self.results, key=self.standing)
        rows.sort(key=lambda row: (self.standing(row)[0], len(row.onward)))
        return [self.numbers[row.configuration.text] for row in rows]


class Adaptive(Tuner):
    """It tries `count` candidates, and starts from the ranking at the size `before`."""

    def __init__(
        self, plan: Plan, contest: Contest, outcomes: Mapping[str, Outcome], before: Tuner | None
    ) -> None:
        super().__init__(plan, contest, outcomes)
        self.budget, self.before = plan.budgets[contest[0].model], before
        self.count = min(self.budget.trials, len(self.candidates))

    @cached_property
    def places(self) -> Places:
        return Places([each.chosen for each in self.candidates])

    @cached_property
    def shuffled(self) -> list[int]:
        """By a hash, so that a wider grid keeps the order of the candidates that it had."""
        seed = self.budget.seed, self.contest[0].n_train
        lots = [hashlib.sha256(f"{seed}{each.text}".encode()).digest() for each in self.candidates]
        return sorted(range(len(lots)), key=lots.__getitem__)

    def advance(self) -> list[Row]:
        return [] if self.before and not self.before.decided else super().advance()
