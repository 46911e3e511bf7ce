"""How far a plan has got: its rows, and the outcomes that are known."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from symnets.pipeline.errors import UserError
from symnets.pipeline.garbage import uncollected
from symnets.pipeline.study.plan import Cell, Contest, Plan, Row
from symnets.pipeline.study.tuners.base import Tuner
from symnets.pipeline.study.tuners.halving import Halving
from symnets.pipeline.study.tuners.parzen import Parzen
from symnets.pipeline.trials.spec import Outcome, Trial

_TUNERS = {"halving": Halving, "optuna": Parzen}


class Progress:
    """Each contest's tuner asks for rows as outcomes come. A cell's final rows exist once all of
    its contests are decided. Cells may share a trial."""

    @uncollected()
    def __init__(self, plan: Plan, look_up: Callable[[Trial], Outcome | None]) -> None:
        self.plan, self.look_up = plan, look_up
        self.outcomes: dict[str, Outcome] = {}
        self.missing: dict[str, list[Row]] = defaultdict(list)
        self.finals: dict[Cell, list[Row]] = {}
        self.undecidable: list[str] = []
        self.tuners: dict[Contest, Tuner] = {}
        self._after: dict[Tuner, Tuner] = {}
        for fold in plan.folds:
            last: dict[str, Tuner] = {}
            for cell in plan.cells:
                given, budget = (plan, (cell, fold), self.outcomes), plan.budget(cell)
                before = last.get(cell.model)
                tuner = _TUNERS[budget.method](*given, before) if budget else Tuner(*given)
                self.tuners[cell, fold] = last[cell.model] = tuner
                if before:
                    self._after[before] = tuner
        for tuner in self.tuners.values():
            self._advance(tuner)

    def _meet(self, rows: list[Row]) -> list[Row]:
        """Look the rows up, and give those whose trials are missing and were not asked for yet."""
        absent = []
        for row in rows:
            key = row.trial.key
            if key in self.missing:
                self.missing[key].append(row)
            elif key not in self.outcomes:
                if found := self.look_up(row.trial):
                    self.outcomes[key] = found
                else:
                    self.missing[key].append(row)
                    absent.append(row)
        return absent

    def _advance(self, tuner: Tuner | None) -> list[Row]:
        due: list[Row] = []
        while tuner and not tuner.decided:
            while rows := tuner.advance():
                due += self._meet(rows)
            if not tuner.decided:
                break
            due += self._decide(tuner.contest[0])
            tuner = self._after.get(tuner)
        return due

    def _decide(self, cell: Cell) -> list[Row]:
        if not all(tuner.decided for tuner in self.tuners_of(cell)):
            return []
        rows = (row for tuner in self.tuners_of(cell) for row in tuner.rows if not row.trial.stop)
        try:
            grid = [(row, self.outcomes[row.trial.key]) for row in rows]
            self.finals[cell] = self.plan.final_rows(cell, grid)
        except UserError as error:  # the other cells are still worth finishing
            self.undecidable.append(str(error))
            return []
        return self._meet(self.finals[cell])

    def add(self, key: str, outcome: Outcome) -> list[Row]:
        """Take a missing trial's outcome, and give the rows that it makes due."""
        self.outcomes[key] = outcome
        rows = [row for row in self.missing.pop(key) if not row.trial.final]
        return [due for row in rows for due in self._advance(self.tuners[row.contest])]

    def tuners_of(self, cell: Cell) -> list[Tuner]:
        return [self.tuners[cell, fold] for fold in self.plan.folds]

    @property
    def whole(self) -> bool:
        return not self.missing and not self.undecidable

    @property
    def unasked(self) -> int:
        """About how many rows the tuners have yet to ask for."""
        return sum(max(0, t.expected - len(t.rows)) for t in self.tuners.values() if not t.decided)

    @property
    def trials(self) -> int:
        """As many as there will be, counting each row."""
        rows = sum(len(tuner.rows) + self.plan.seeds for tuner in self.tuners.values())
        return rows + self.unasked

    def done(self) -> Iterator[tuple[Row, Outcome]]:
        """In the order of the results: the searches, then the finals."""
        cells = self.plan.cells
        rows = [row for cell in cells for tuner in self.tuners_of(cell) for row in tuner.results]
        for row in rows + [row for cell in cells for row in self.finals.get(cell, ())]:
            if outcome := self.outcomes.get(row.trial.key):
                yield row, outcome
