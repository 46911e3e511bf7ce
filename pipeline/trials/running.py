"""Run trials: train each on its subset, keep its best epoch, and score it."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile

import torch

from symnets.backbones.cache import caching
from symnets.lightning_modules.fitting import end, fit
from symnets.models.modes import isolated
from symnets.own.home import whole
from symnets.own.opening import noticing
from symnets.pipeline.code.fingerprint import file_digest
from symnets.pipeline.errors import UserError
from symnets.pipeline.trials import distributed
from symnets.pipeline.trials.spec import Bench, Checkpoint, Task, Trial, Update
from symnets.pipeline.trials.training import Training

Stale = Callable[[Trial], str]  # why a trial would not be the one that its key names, or nothing


@contextmanager
def _timed(trainings: Sequence[Training]) -> Iterator[None]:
    """Trials that train together share the time equally."""
    start = time.perf_counter()
    yield
    for training in trainings:
        training.seconds += (time.perf_counter() - start) / len(trainings)


def _open(trial: Trial, task: Task, bench: Bench, stale: Stale) -> Training:
    start = time.perf_counter()
    if cause := stale(trial):
        raise UserError(f"{cause}; run the search again")
    training = Training(trial, bench.data, task.starts.get(trial.key))
    training.seconds += time.perf_counter() - start
    return training


def train(trainings: Sequence[Training], bench: Bench, device: torch.device) -> None:
    """Until all are halted, or it is time for a checkpoint."""
    if trainings[0].trial.training["devices"] > 1:
        trainings[0].classifier.restore(distributed.advance(trainings[0], bench, device))
    else:
        classifiers, data = [t.classifier for t in trainings], [t.data() for t in trainings]
        fit(classifiers, data, device, time.monotonic() + bench.checkpoint_seconds, **bench.trainer)


def _update(training: Training, task: Task, bench: Bench, device: torch.device) -> Update:
    trial, classifier = training.trial, training.classifier
    if not classifier.halted:
        task.starts[trial.key] = training.checkpoint()
        return Update(trial.key, checkpoint=task.starts[trial.key])
    paused = None
    with _timed([training]):
        if not classifier.validates:  # so it has paused where no score is due
            paused = classifier.checkpoint()
            end(classifier, training.data(), device)
            classifier.cpu()
        mistakes = training.mistakes(device) if trial.final else None
    outcome = training.outcome(mistakes, bench.threads, device)
    if outcome.diverged or outcome.score > task.bars.get(trial.key, -1):
        return Update(trial.key, outcome)
    return Update(
        trial.key, outcome, Checkpoint(paused or classifier.checkpoint(), outcome.seconds)
    )


def _joins(training: Training) -> bool:
    return training.classifier.record.static and training.classifier.record.fitting == "gradients"


def _digest_inputs(opened: dict[str, bool]) -> dict[str, str]:
    """Return the digest of each file that a user's model read in `forward` or `fit`. No key covers
    those. What it also wrote is its own cache."""
    written = {whole(path) for path, is_written in opened.items() if is_written}
    files = sorted(set(map(whole, opened)) - written)
    return {str(f): file_digest(f) for f in files if f.is_file() and f.suffix != ".features"}


def _advance(
    trials: list[Trial], task: Task, bench: Bench, device: torch.device, stale: Stale
) -> list[Update]:
    """The first of `trials`, and those next to it that may train beside it."""
    with isolated(bench.threads, device), caching(bench.features):
        trainings = [_open(trials[0], task, bench, stale)]
        if device.type == "cuda" and _joins(trainings[0]):
            trainings += takewhile(_joins, (_open(t, task, bench, stale) for t in trials[1:]))
        is_users = any(each.trial.code.home for each in trainings)
        with noticing(__name__) if is_users else nullcontext(dict[str, bool]()) as opened:
            if unfinished := [each for each in trainings if not each.classifier.halted]:
                with _timed(unfinished):
                    train(unfinished, bench, device)
            updates = [_update(each, task, bench, device) for each in trainings]
    reads = _digest_inputs(opened)
    return [
        replace(update, outcome=update.outcome and replace(update.outcome, reads=reads))
        for update in updates
    ]


def run_task(
    task: Task, bench: Bench, device: torch.device, stale: Stale
) -> Iterator[list[Update]]:
    """News as it comes. A crash is news too, so that the process lives on for the next trial.

    It is put down to the first trial of a cohort. That one is tried again alone, so if the fault
    was another's, or lay in their number, no trial is lost to it.
    """
    trials = list(task.trials)
    while trials:
        try:
            updates = _advance(trials, task, bench, device, stale)
        except UserError as error:
            updates = [Update(trials[0].key, crash=str(error))]
        except Exception:
            if device.type == "cuda":  # some faults spoil the device, and then this ends the worker
                torch.cuda.synchronize(device)
            updates = [Update(trials[0].key, crash=traceback.format_exc())]
        ended = {update.key for update in updates if update.outcome or update.crash}
        trials = [trial for trial in trials if trial.key not in ended]
        yield updates
