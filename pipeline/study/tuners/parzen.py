"""Optuna's tree-structured Parzen estimator (Bergstra and others, 2011), over the candidates."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from symnets.pipeline.errors import UserError
from symnets.pipeline.study.plan import Contest, Plan, Row
from symnets.pipeline.study.tuners.base import Adaptive, Tuner
from symnets.pipeline.trials.spec import Outcome

_AT_ONCE = 4  # a proposal rests on all but the last so many, whatever the number of workers
_AT_RANDOM = 8  # proposals, before there is a model of the outcomes


class Parzen(Adaptive):
    """Optuna proposes a place, and the nearest candidate that is untried trains to the end. The
    first quarter are the best of the size before."""

    def __init__(
        self, plan: Plan, contest: Contest, outcomes: Mapping[str, Outcome], before: Tuner | None
    ) -> None:
        super().__init__(plan, contest, outcomes, before)
        self.tried: list[int] = []

    @cached_property
    def _optuna(self) -> tuple[Any, dict[str, Any]]:
        """Its study, and the space."""
        import optuna

        if optuna.__version__ != self.budget.library:
            raise UserError(
                f"this machine has Optuna {optuna.__version__}, which may propose other trials "
                f"than the {self.budget.library} that the search was planned with; install that"
            )
        seed = np.random.SeedSequence([self.budget.seed, self.contest[0].n_train]).generate_state(1)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_AT_RANDOM, seed=int(seed[0]))
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(level)
        return study, {
            str(axis): optuna.distributions.CategoricalDistribution(range(kinds))
            if kinds
            else optuna.distributions.FloatDistribution(0, 1)
            for axis, kinds in enumerate(self.places.kinds)
        }

    def _tell(self, place: int, outcome: Outcome) -> None:
        import optuna

        (study, space), where = self._optuna, self.places.rows[place].tolist()
        given: Any = {"params": dict(zip(space, where, strict=True)), "distributions": space}
        score = 1 if outcome.diverged else outcome.score
        study.add_trial(optuna.trial.create_trial(value=score, **given))

    def _ask(self) -> int:
        import optuna

        if self.before and len(self.tried) < self.count / 4:
            return self.before.ranking()[len(self.tried)]
        study, space = self._optuna
        study.tell(asked := study.ask(space), state=optuna.trial.TrialState.FAIL)  # never run as is
        distances = self.places.distances([asked.params[axis] for axis in space])
        distances[self.tried] = np.inf
        return self.shuffled[int(distances[self.shuffled].argmin())]

    def due(self) -> list[Row]:
        rows = list(self.rows)
        while len(rows) < self.count:
            if len(rows) >= _AT_ONCE:
                heard = len(rows) - _AT_ONCE
                if not (outcome := self.outcomes.get(rows[heard].trial.key)):
                    break
                self._tell(self.tried[heard], outcome)
            self.tried.append(self._ask())
            rows.append(self.plan.row(self.contest, self.candidates[self.tried[-1]]))
        return rows[len(self.rows) :]
