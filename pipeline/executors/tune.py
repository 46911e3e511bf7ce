"""Ray Tune as an executor, in the driver's process.

A trial of Tune's is a task of ours. In a search that adapts that is one configuration, which Tune's
searcher suggests and Tune's scheduler stops or lets go on. A grid's short trials go several at a
time. Both ask the study's scheduler, so every executor makes the same search.

Checkpoints travel as reports. Tune's own, and so its pausing, would need shared storage.
"""

import logging
import math
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from symnets.pipeline.executors.autoscaler import nodes
from symnets.pipeline.executors.resources import Demand, Request
from symnets.pipeline.garbage import collect_rarely
from symnets.pipeline.trials import gpus
from symnets.pipeline.trials.spec import Bench, Task, Update
from symnets.pipeline.trials.worker import work

_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints tables even when told to be silent
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or `fit` returns normally after Ctrl-C
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the store is the one record
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # and the one way to resume
    "TUNE_WARN_THRESHOLD_S": "60",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # shipped models are found from the working folder
}
_TASK = "symnets task"  # among a configuration's keys, which are a user's to choose
_METRICS = "val_error", "test_error", "best_epoch"
_HELD, _HELD_BESIDE_PENDING, _NAP = 60, 1, 0.1  # seconds for which a free worker is kept
_MOST_PENDING = 200  # tasks that wait for a worker, and so tell an autoscaler to add nodes


class _Parcel:
    """Carries a task past Tune, which copies, prints and keeps every configuration and result."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, _: Any) -> "_Parcel":
        return self


class _Worker(tune.Trainable):
    """One long-lived process that runs task after task, since starting one takes seconds."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        collect_rarely()
        self.bench: Bench = shared["bench"]
        self.news: Iterator[list[Update]] | None = None
        self.left = 0
        self.warning = ""
        if ray.get_gpu_ids() and not gpus.usable():
            cause = gpus.fault() or "torch finds none there; it may be a build without CUDA"
            self.warning = f"{socket.gethostname()} trains on its CPU, not its GPU: {cause}."
        if not self.bench.shipped:  # a user's model names its files from there
            os.chdir(shared["folder"])
            os.environ["HOME"] = str(shared["home"])  # numba's cache may lie there

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.news = None
        return True

    def _begin(self, task: Task) -> None:
        self.task, self.left = task, len(task.trials)
        self.news = work(task, self.bench, bool(ray.get_gpu_ids()))

    def step(self) -> dict[str, Any]:
        if self.news is None:
            self._begin(self.config[_TASK].content)
        assert self.news
        if not self.left:  # it is being kept for work to come
            time.sleep(_NAP)
            return self.metrics | {"updates": _Parcel([]), "offered": None, "free": True}
        updates, task = next(self.news), self.task
        self.left -= sum(bool(news.outcome or news.crash) for news in updates)
        outcome, trained, offered = updates[-1].outcome, updates[-1].checkpoint, None
        if task.onward and outcome and trained:  # it runs only if another step is asked for
            offered, rest = task.onward[0].key, task.onward[1:]
            starts: Any = {offered: trained}
            self._begin(replace(task, trials=task.onward[:1], starts=starts, onward=rest))
        self.metrics: dict[str, Any] = {
            "score": outcome.score if outcome and not outcome.diverged else math.nan,
            **{name: outcome and getattr(outcome, name) for name in _METRICS},
            "warning": self.warning,
        }
        more = {"updates": _Parcel(updates), "offered": offered, "free": not self.left}
        return self.metrics | more


class _Suggester(tune.search.Searcher):
    """It calls the methods of the search's scheduler by name. It has suggested the `pending`
    trials, and so many workers were `released` for them."""

    def __init__(self, scheduler: Connection, demand: Demand, workers: int) -> None:
        super().__init__()
        self.scheduler, self.demand, self.workers = scheduler, demand, workers
        self.unfinished: dict[str, list[str]] = {}
        self.pending, self.released = set[str](), 0

    def ask(self, *call: Any) -> Any:
        self.scheduler.send(call)
        return self.scheduler.recv()

    def suggest(self, trial_id: str) -> Any:
        workers = max(self.workers, len(self.unfinished) // 2)
        task, idle = self.ask("take", workers, self.demand.cohort)
        if task is None:
            self.released = min(self.released, len(self.pending))
            return self.FINISHED if idle else None
        self.unfinished[trial_id] = [trial.key for trial in task.trials]
        self.pending.add(trial_id)
        return task.settings | {_TASK: _Parcel(task)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles this for a restore that we never ask for


class _Referee(FIFOScheduler):
    """It passes each result on, and stops a trial at a rung unless its next part is due already.
    If that comes due later, the searcher suggests it again, from its checkpoint."""

    def __init__(self, suggester: _Suggester) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.suggester, self.scheduler = suggester, suggester.scheduler
        self.warned, self.free_since = {""}, dict[str, float]()

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _keeps(self, trial_id: str) -> bool:
        """Tune ends all but one of the workers that no trial waits for, and a new one takes
        seconds to start. So while more is to come, a finished trial holds on to its worker."""
        pending, released = len(self.suggester.pending), self.suggester.released
        waited = time.monotonic() - self.free_since.setdefault(trial_id, time.monotonic())
        if released < pending or waited > (_HELD_BESIDE_PENDING if pending else _HELD):
            return False
        queued, foreseen = self.suggester.ask("prospects")
        return bool(released if queued else foreseen)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if (warning := result["warning"]) not in self.warned:
            self.warned.add(warning)
            self.scheduler.send(("say", warning))
        parcel, left = result["updates"], self.suggester.unfinished[trial.trial_id]
        updates, parcel.content = parcel.content, None
        for news in updates:
            if news.outcome or news.crash:
                left.remove(news.key)
            self.scheduler.send(("hear", news))
        if offered := result["offered"]:
            left += [offered] * (goes_on := self.suggester.ask("claim", offered))
        else:
            goes_on = not result["free"] or self._keeps(trial.trial_id)
        self.suggester.released += not goes_on
        return self.CONTINUE if goes_on else self.STOP


class _Relay(tune.Callback):
    def __init__(self, suggester: _Suggester) -> None:
        self.suggester = suggester

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.suggester.pending.discard(trial.trial_id)
        self.suggester.released = max(0, self.suggester.released - 1)

    def _end(self, trial: Any, cause: str) -> None:
        self.suggester.pending.discard(trial.trial_id)
        unfinished = self.suggester.unfinished.pop(trial.trial_id, [])
        self.suggester.scheduler.send(("lost", unfinished, cause))
        trial.config[_TASK].content = None

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial, "")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial, f"Its worker died: {trial.get_pickled_error() or trial.get_error()}")


def run(scheduler: Connection, request: Request, bench: Bench, demand: Demand, grows: bool) -> None:
    """`grows` says that the cluster can add nodes."""
    workers = request.execution.workers
    slots = max(1, min(demand.slots(nodes()), workers or _MOST_PENDING**2))
    pending = _MOST_PENDING if grows else min(slots, _MOST_PENDING)
    suggester = _Suggester(scheduler, demand, slots)

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        task = config[_TASK].content
        devices = task.trials[0].training["devices"]
        return tune.PlacementGroupFactory([demand.request(devices, task.alone)])

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the scheduler updates every crash
    os.environ.update(_SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(pending))
    # The data goes into the object store, from which each node fetches it once.
    worker = tune.with_parameters(_Worker, bench=bench, folder=request.folder, home=request.home)
    tune.Tuner(
        tune.with_resources(worker, resources),
        tune_config=tune.TuneConfig(
            metric="score",
            mode="min",
            search_alg=suggester,
            scheduler=_Referee(suggester),
            num_samples=-1,
            max_concurrent_trials=workers,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path.cwd()),
            verbose=0,
            callbacks=[_Relay(suggester)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
