"""A whole study in one call. `dvc repro` runs the same stages, each as a command."""

from dataclasses import replace

from rich.console import Console

from symnets.pipeline.report.result import Result
from symnets.pipeline.report.writing import report_study
from symnets.pipeline.stages.inspect import inspect
from symnets.pipeline.stages.search import search
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.winners import load_winner
from symnets.pipeline.waiting import waiting


def run(study: Study, console: Console, title: str | None = None) -> Result:
    """On prepared data."""
    search(study, console)
    inspect(study, console)
    with waiting("Writing the report", console):
        result = report_study(study.design, study.layout, title)
    name = str(result.best)
    return replace(result, model=load_winner(study, name, study.design.sizes_of(name)[-1])[0])
