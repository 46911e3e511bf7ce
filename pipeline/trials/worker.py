"""What every executor does with a task."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from symnets.pipeline.code.record import Code, built_in
from symnets.pipeline.files.atomic import write_atomically
from symnets.pipeline.trials import gpus
from symnets.pipeline.trials.spec import Bench, Task, Trial, Update

_IMPORTED: set[Code] = set()  # which this process keeps, whatever becomes of its Python files


def _stale(trial: Trial, bench: Bench) -> str:
    """Why this trial would not be the one that its key names, if it would not."""
    code = trial.code
    if trial.data_digest != bench.data.digest:
        return "its arrays are not those that the search began with"
    if bench.shipped:
        return ""
    if not code.home and built_in(code.builder).digest != code.digest:
        return "its code was edited after the search began"
    for file in code.changed():
        if file.suffix != ".py" or code not in _IMPORTED:
            return f"{file} was edited after the search began"
    _IMPORTED.add(code)
    return ""


def work(task: Task, bench: Bench, gpu: bool) -> Iterator[list[Update]]:
    """`gpu` says that one is assigned. A torch that cannot use it trains on the CPU."""
    import torch  # a driver needs neither this nor Lightning

    from symnets.pipeline.trials.running import run_task

    # In reverse, a backbone's config.json comes after the weights that it vouches for.
    for name, content in sorted(bench.files.items(), reverse=True):
        if not Path(name).exists():
            write_atomically(Path(name), content)
    if bench.shipped:
        trials = (replace(each, code=each.code.moved(each.code.shipped)) for each in task.trials)
        task = replace(task, trials=tuple(trials))
    on_gpu = gpu and gpus.usable()
    device = torch.device("cuda:0" if on_gpu else "cpu")
    yield from run_task(task, bench, device, lambda trial: _stale(trial, bench))
