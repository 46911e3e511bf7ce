"""`symnets plan`: a study's grids, its trials and their price, as text."""

import numpy as np
from joblib import cpu_count
from rich.console import Console
from rich.table import Table

from symnets.pipeline.catalogue import DATASETS, DatasetInfo
from symnets.pipeline.data import freshness, making, prepared
from symnets.pipeline.data.census import census
from symnets.pipeline.errors import UserError
from symnets.pipeline.executors.availability import is_ray_installed
from symnets.pipeline.executors.resources import Demand, this_machine
from symnets.pipeline.params import Execution, range_of
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.display import tell_of_models
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.study.price import Quote, quote
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.study.sharing import grid_trials, looking_up
from symnets.pipeline.waiting import waiting
from symnets.threads import get_cpu_budget, get_thread_count

_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
_START_SECONDS = {"ray": 12, "serial": 3}
_REPORT_SECONDS = 10  # to inspect and report, beyond the audit and a backbone's part
_AUDIT_SHARE, _LONGEST_AUDIT = 0.04, 30  # of a model's training, and in seconds
_VIEWS = 300 * 21  # that a backbone encodes in the search for the symmetry
_TWO_THREADS = 1.6  # times the speed of one


def _duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"


def _afterwards(quoted: list[Quote]) -> float:
    audits = sum(min(_AUDIT_SHARE * q.seconds, _LONGEST_AUDIT) for q in quoted)
    view = min((q.view for q in quoted if q.view), default=0)
    return _REPORT_SECONDS + audits + _VIEWS * view / min(get_thread_count(), _TWO_THREADS)


def estimate(
    study: Study, progress: Progress, reported: bool = True
) -> tuple[Execution, str, list[Quote]]:
    """How the rest will run, the price in words, and each model's. `auto` takes the quicker way."""
    execution = study.execution
    quoted = [quote(progress, model, execution.threads) for model in study.design.models]
    trials, stored = sum(q.grid + q.final for q in quoted), sum(q.stored for q in quoted)
    backbones = {name for q in quoted for name in q.encoding}
    alone = sum(q.seconds for q in quoted)
    alone += sum(max(q.encoding.get(name, 0) for q in quoted) for name in backbones)
    cpus = get_cpu_budget() if execution.executor == "auto" else cpu_count()
    workers = {"serial": 1, "ray": execution.workers or max(1, cpus // execution.threads)}
    seconds = {way: alone and alone / workers[way] + _START_SECONDS[way] for way in workers}
    way: str = execution.executor
    if not execution.address and not is_ray_installed():
        way = "serial"
    elif way == "auto":
        way = "ray" if execution.address else min(seconds, key=seconds.__getitem__)
    elsewhere = execution.address or Demand.of(execution, [this_machine(execution)]).gpus
    frozen = all(q.encoding or not q.seconds for q in quoted)
    if (
        execution.executor == "auto"
        and way == "ray"
        and workers[way] == 2
        and frozen
        and not elsewhere
    ):
        # Two workers would each hold the backbones, and with Ray take thrice the memory of one.
        way, seconds["serial"] = "serial", alone / _TWO_THREADS
        threads = max(execution.threads, min(2 * execution.threads, get_thread_count()))
        execution = execution.model_copy(update={"threads": threads})
    if execution.executor == "auto" and way == "ray" and cpus < cpu_count() and not elsewhere:
        execution = execution.model_copy(update={"workers": workers[way]})
    later = _afterwards(quoted) if reported and alone else 0
    words = (
        f"{trials:,} trials, {stored:,} stored, {trials - stored:,} to run; about "
        f"{_duration(seconds[way] + later)} with {workers[way]} at a time"
    ) + (" on this machine's CPU, and less where it will run." if elsewhere else ".")
    words += f" That counts {_duration(later)} to inspect and report." if later else ""
    return execution.model_copy(update={"executor": way}), words, quoted


def _data(study: Study, console: Console) -> tuple[DatasetInfo, str]:
    """One of our data sets can be planned for before it is fetched. Nothing is written."""
    dataset, layout = study.design.dataset, study.layout
    try:
        header = prepared.header(layout.arrays, dataset)
    except UserError as error:
        if dataset.name is None:
            raise
        console.print(f"No trial counts as stored, since {error}.")
        return DATASETS[dataset.name], ""
    if freshness.is_fresh(dataset, layout, header.digest):
        console.print(prepared.classes(layout.arrays))
        return header.info, header.digest
    splits, info = making.make(dataset, layout)
    if splits.digest != header.digest:
        console.print(f"{dataset.path} has changed, so `search` will prepare it again.")
    parts = splits.train, splits.validation, splits.test
    console.print(census(info.names, np.concatenate([part.labels for part in parts])))
    return info, splits.digest


def show(study: Study, console: Console) -> None:
    with waiting("Checking the configurations", console):
        plan = make_plan(study, _data(study, console))
    for model, contender in study.design.models.items():
        console.print(model)
        for key, values in contender.grid.items():
            console.print(f"  {key}: {range_of(values) or ', '.join(map(str, values))}")
        if (budget := plan.budgets.get(model)) and budget.sizes:
            sizes = ", ".join(map(str, budget.sizes))
            console.print(f"  {budget.method} tries up to {budget.trials:,} of these at {sizes}")
        for combination, count in plan.misfits[model].items():
            console.print(f"  {count:,} left out with {combination}")
    tell_of_models(plan, console)

    with waiting("Timing the models", console):
        progress = Progress(plan, looking_up(study, expected=grid_trials(plan)))
        _, words, quoted = estimate(study, progress)
    table = Table("model", box=None)
    for column in ("configurations", "sizes", "grid", "final", "stored", "time"):
        table.add_column(column, justify="right")
    for q in quoted:
        counts = (q.configurations, q.sizes, q.grid, q.final, q.stored)
        seconds = q.seconds + sum(q.encoding.values())
        table.add_row(q.model, *(f"{count:,}" for count in counts), _duration(seconds))
    console.print(table)
    console.print(f"{study.layout.study}: {words}")
