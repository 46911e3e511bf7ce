"""A study, as every way of running one builds it."""

from dataclasses import dataclass
from pathlib import Path

from symnets.pipeline.files.remote import Remote
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Design, Execution, load
from symnets.pipeline.trials.store import locate


@dataclass(frozen=True)
class Study:
    """What is compared, how it runs, and where its files lie. `where` names it in errors."""

    design: Design
    execution: Execution
    layout: Layout
    where: str

    @staticmethod
    def open(file: Path, name: str) -> "Study":
        params, where = load(file), f"{file}: studies.{name}"
        return Study(params.study(name), params.execution, Layout(file.parent, name), where)

    @property
    def store(self) -> Path | Remote:
        return locate(self.execution.store, self.layout.workspace, self.layout.workspace / "store")
