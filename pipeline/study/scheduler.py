"""What to run next, and what to do with what comes back. It knows nothing of what runs trials."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from symnets.lightning_modules.recipe import Recipe
from symnets.pipeline.errors import UserError
from symnets.pipeline.study.plan import GRID_SEED, Contest, Row, rank
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials.spec import Checkpoint, Outcome, Task, Trial, Update
from symnets.pipeline.trials.store import Store

ATTEMPTS = 3
_LONGEST_TASK = 32  # trials
_TASKS_A_WORKER = 8  # at least, in what is left: so tasks shrink, and workers end together
_KEPT_BYTES = 400_000_000  # of the trainings that may yet win


class Watcher(Protocol):
    def finished(self, row: Row, outcome: Outcome) -> None: ...
    def crashed(self, row: Row, cause: str) -> None: ...
    def say(self, line: str) -> None: ...


def _length(trial: Trial) -> tuple[int, int]:
    """The images that it trains on, which stand for its cost, and its steps."""
    recipe = Recipe(**trial.training)
    steps = trial.stop or recipe.total_steps(trial.n_train)
    return steps * recipe.batch(trial.n_train), steps


def _settings(rows: Sequence[Row]) -> dict[str, Any]:
    first, *others = (
        row.configuration.chosen
        | {**row.cell._asdict(), "seed": row.trial.seed, "fold": row.trial.fold}
        for row in rows
    )
    return {k: v for k, v in first.items() if all(each.get(k) == v for each in others)}


class Scheduler:
    """Grid trials go first, longest first. A cell's final trials join the queue when its grid is
    known, so no worker waits for a whole wave to end.

    Cross-validated trials go before all those, one at a time and smallest first. Each encodes only
    what is new at its size, so the first figures come early. Those of a search that adapts come
    next, since others wait for them.
    """

    def __init__(self, progress: Progress, store: Store, watcher: Watcher) -> None:
        self.progress, self.store, self.watcher = progress, store, watcher
        self.running: set[str] = set()
        self._queue: list[tuple[tuple[int, ...], int, int, Row]] = []
        self._queued_cost, self._order = 0, itertools.count()
        self._crashes, self._causes = Counter[str](), dict[str, str]()
        self._leaders: dict[Contest, tuple[tuple[float, int, str], Checkpoint | None]] = {}
        self._cleared: dict[Contest, set[str]] = defaultdict(set)
        for row, outcome in progress.done():
            self._lead(row, outcome, None)
        for rows in progress.missing.values():
            self._push(rows[0])

    def _adapts(self, row: Row) -> bool:
        return not row.trial.final and bool(self.progress.plan.budget(row.cell))

    def _push(self, row: Row) -> None:
        cost, steps = _length(row.trial)  # equal steps side by side, so that a cohort ends together
        self._queued_cost += cost
        place = -1 if self._adapts(row) else int(row.trial.final), -cost, -steps
        if row.configuration.fitting == "cross-validation":
            place = -2, row.trial.n_train, not row.trial.final
        heapq.heappush(self._queue, (place, next(self._order), -cost, row))

    def _lead(self, row: Row, outcome: Outcome, trained: Checkpoint | None) -> None:
        if row.wave != "grid" or outcome.diverged:
            return
        leader = self._leaders.get(row.contest)
        if leader is None or rank(row, outcome) < leader[0]:
            if trained and sum(len(c.state) for _, c in self._leaders.values() if c) > _KEPT_BYTES:
                trained = None
            self._leaders[row.contest] = rank(row, outcome), trained

    def _task(self, rows: Sequence[Row]) -> Task:
        onward = rows[0].onward if len(rows) == 1 else ()
        task = Task(
            tuple(row.trial for row in rows),
            {row.trial.key: self.store.get_checkpoint(row.trial) for row in rows},
            {row.trial.key: self._bar(row) for row in (*rows, *onward) if not row.trial.final},
            alone=bool(self._crashes[rows[0].trial.key]),
            onward=tuple(row.trial for row in onward),
            settings=_settings(rows),
        )
        for row in rows:
            if row.trial.final and row.trial.seed == GRID_SEED:
                trained = self._leaders.pop(row.contest, (None, None))[1]
                task.starts[row.trial.key] = trained or task.starts[row.trial.key]
        return task

    def _bar(self, row: Row) -> float:
        if row.trial.stop:
            return self.progress.tuners[row.contest].bar(row)
        return self._leaders[row.contest][0][0] if row.contest in self._leaders else 1

    def _clear(self, contest: Contest) -> None:
        """The checkpoints of rows that will not go on."""
        for row in self.progress.tuners[contest].stopped:
            after = row.onward[0].trial
            if after.key not in self._cleared[contest] and after.key not in self.progress.missing:
                self._cleared[contest].add(after.key)
                self.store.remove_checkpoint(after)

    @property
    def idle(self) -> bool:
        return not self._queue and not self.running

    def prospects(self) -> tuple[bool, bool]:
        """Whether trials are due, and whether those that are running will make more due."""
        progress = self.progress
        undecided = len(progress.finals) + len(progress.undecidable) < len(progress.plan.cells)
        return bool(self._queue), undecided and bool(self.running)

    def take(self, workers: int, cohort: int = 1) -> Task | None:
        """The next trials for one of `workers`, which can train `cohort` at a time."""
        rows: list[Row] = []
        room = self._queued_cost / (_TASKS_A_WORKER * workers)
        least = min(cohort, math.ceil(len(self._queue) / workers))
        while self._queue and len(rows) < (cohort if cohort > 1 else _LONGEST_TASK):
            _, _, cost, row = self._queue[0]
            apart = self._crashes[row.trial.key] or row.trial.training["devices"] > 1
            apart = apart or row.configuration.fitting == "cross-validation"
            apart = apart or (cohort == 1 and self._adapts(row))
            if rows and (apart or (room + cost < 0 and len(rows) >= least)):
                break
            heapq.heappop(self._queue)
            rows.append(row)
            room, self._queued_cost = room + cost, self._queued_cost + cost
            if apart:
                break
        if not rows:
            return None
        self.running.update(row.trial.key for row in rows)
        return self._task(rows)

    def claim(self, key: str) -> bool:
        """Take that trial, if it is due, for the worker that has just run its first part."""
        place = next((k for k, each in enumerate(self._queue) if each[3].trial.key == key), None)
        if place is not None:
            self._queued_cost += self._queue.pop(place)[2]
            heapq.heapify(self._queue)
            self.running.add(key)
        return place is not None

    def hear(self, news: Update) -> None:
        rows = self.progress.missing[news.key]
        row = rows[0]
        if news.outcome:
            later = [each.onward[0].trial for each in rows if each.onward]
            for trial in later:
                if news.checkpoint:
                    self.store.put_checkpoint(trial, news.checkpoint)
            self.store.put(row.trial, news.outcome)
            self.running.remove(news.key)
            for each in rows:
                self._lead(each, news.outcome, news.checkpoint)
            for due in self.progress.add(news.key, news.outcome):
                self._push(due)
            for trial in (each for each in later if each.key in self.progress.outcomes):
                self.store.remove_checkpoint(trial)
            for each in rows:
                self._clear(each.contest)
            self.watcher.finished(row, news.outcome)
        elif news.checkpoint:
            self.store.put_checkpoint(row.trial, news.checkpoint)
            del self._crashes[news.key]  # it is getting on, however often its node is taken away
        else:
            self.running.remove(news.key)
            self._crashes[news.key] += 1
            self._causes[news.key] = news.crash
            self.watcher.crashed(row, news.crash)
            if self._crashes[news.key] < ATTEMPTS:
                self._push(row)

    def say(self, line: str) -> None:
        self.watcher.say(line)

    def lost(self, unfinished: Sequence[str], cause: str) -> None:
        """A worker died. That counts against the trial that it was on, not those to follow."""
        for key in unfinished[1:]:
            self.running.remove(key)
            self._push(self.progress.missing[key][0])
        for key in unfinished[:1]:
            self.hear(Update(key, crash=cause))

    def check(self) -> None:
        """Refuse to pass unless every trial is known."""
        left = [rows[0] for rows in self.progress.missing.values()]
        if failed := [row for row in left if self._crashes[row.trial.key] >= ATTEMPTS]:
            raise UserError(
                f"{len(failed)} trials failed {ATTEMPTS} times; the others are stored. The first "
                f"is {failed[0]}:\n{self._causes[failed[0].trial.key]}"
            )
        if left:
            raise UserError(f"the search stopped with {len(left)} trials to run; run it again")
        if self.progress.undecidable:
            raise UserError(self.progress.undecidable[0])
