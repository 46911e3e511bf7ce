"""The `search` stage."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from rich.console import Console

from symnets.pipeline import results
from symnets.pipeline.data import prepared
from symnets.pipeline.executors.execution import execute
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.display import Display, tell_of_models
from symnets.pipeline.study.export import check_results, export
from symnets.pipeline.study.plan import Plan, make_plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.study.scheduler import Scheduler
from symnets.pipeline.study.sharing import grid_trials, looking_up
from symnets.pipeline.trials.store import Store
from symnets.pipeline.waiting import waiting


@contextmanager
def holding(study: Study, plan: Plan, console: Console) -> Iterator[Progress]:
    """Searches on the same data might run the same trial, so one at a time has the store."""
    notice = f"Waiting for another search on the same data in {study.store}."
    with Store(study.store).held(plan.data_digest[:16], lambda: console.print(notice)):
        console.print(prepared.classes(study.layout.arrays))
        tell_of_models(plan, console)
        with waiting("Looking up the stored trials", console):
            progress = Progress(plan, looking_up(study, keep=True, expected=grid_trials(plan)))
        yield progress


@contextmanager
def searching(study: Study, console: Console) -> Iterator[Progress]:
    """While work is missing there are no results. They are written once it is all stored."""
    with waiting("Checking the configurations", console):
        check_results(study.layout.results, plan := make_plan(study))
    with holding(study, plan, console) as progress:
        if not progress.whole:
            (study.layout.results / results.MANIFEST).unlink(missing_ok=True)
        yield progress
        with waiting("Writing the results", console):
            data = prepared.read(study.layout.arrays, plan.data_digest)
            export(study.design, progress, data, study.layout.results)


def complete(study: Study, progress: Progress, console: Console, reported: bool = True) -> None:
    """Run what the store lacks. Nothing starts an executor if all is stored. Any estimate covers
    the later stages too, if it is to be `reported`."""
    if study.execution.executor == "auto":
        from symnets.pipeline.stages.estimate import estimate  # which imports torch

        with waiting("Timing the models", console):
            execution, words, _ = estimate(study, progress, reported)
        study = replace(study, execution=execution)
        console.print(words)
    with closing(Display(progress, console)) as display:
        scheduler = Scheduler(progress, Store(study.store), display)
        if not scheduler.idle:
            load = partial(load_bench, study, progress.plan.data_digest)
            execute(scheduler, study.execution, load)
    scheduler.check()


def search(study: Study, console: Console) -> None:
    with searching(study, console) as progress:
        complete(study, progress, console)
