"""`symnets submit`: run a search as a Ray job, and bring its trials into the store."""

import hashlib
import io
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
from rich.console import Console

from symnets.pipeline.errors import UserError
from symnets.pipeline.executors import shipping, wire
from symnets.pipeline.executors.jobs_api import Jobs
from symnets.pipeline.files.remote import Remote
from symnets.pipeline.stages.search import searching
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.display import Display
from symnets.pipeline.study.plan import Plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials.spec import Outcome
from symnets.pipeline.trials.store import Store

PART_BYTES = 64 << 20  # an upload may have 100 MiB


def _portable(plan: Plan) -> Plan:
    """Without this machine's folders, or notes that name its files."""
    configurations = {
        model: [replace(each, code=each.code.moved(each.code.shipped)) for each in grid]
        for model, grid in plan.configurations.items()
    }
    variants = {
        key: replace(each, code=each.code.moved(each.code.shipped))
        for key, each in plan.variants.items()
    }
    return replace(
        plan,
        configurations=configurations,
        variants=variants,
        dataset=replace(plan.dataset, notes=()),
    )


def _split(arrays: Path, files: dict[str, bytes], folder: Path) -> list[Path]:
    """The arrays, and after them the models' files."""
    parts = list[Path]()
    with arrays.open("rb") as file:
        for stream in (file, *([io.BytesIO(msgspec.msgpack.encode(files))] if files else [])):
            while content := stream.read(PART_BYTES):
                parts.append(folder / wire.PART.format(len(parts)))
                parts[-1].mkdir()
                (parts[-1] / "part").write_bytes(content)
    return parts


def _url(study: Study) -> str | None:
    return study.execution.store if isinstance(study.store, Remote) else None


def _start(jobs: Jobs, search: str, study: Study, progress: Progress, store: str) -> str:
    known = {
        key: Outcome(found.diverged, found.score, None, b"", found.parameters, 0, "")
        for key, found in progress.outcomes.items()
    }
    execution = study.execution.model_dump_json(exclude={"address", "executor", "store", "wandb"})
    plan = progress.plan
    with tempfile.TemporaryDirectory() as name:
        code, arrays = Path(name, "code"), study.layout.arrays
        parts = _split(arrays, shipping.stage_code(plan, code), Path(name))
        sizes = len(parts), arrays.stat().st_size
        assignment = wire.Assignment(_portable(plan), execution, known, *sizes, store, _url(study))
        (code / wire.ASSIGNMENT).write_bytes(msgspec.msgpack.encode(assignment))
        job = f"symnets-{study.layout.study}-{uuid.uuid4().hex[:8]}"
        return jobs.submit(job, search, code, parts)


class _Harvest:
    """Stores the trials that a log holds, in whatever order and however often it is read."""

    def __init__(self, progress: Progress, store: Store, display: Display) -> None:
        self.progress, self.store, self.display = progress, store, display
        self.early: dict[str, Outcome | None] = {}  # finals that came before a lost grid record
        self.shown, self.error = set[str](), ""

    def _take(self, key: str, outcome: Outcome | None) -> None:
        """With no `outcome`, the job has put it in the store."""
        if key not in self.progress.missing:
            if key not in self.progress.outcomes:
                self.early[key] = outcome
            return
        row = self.progress.missing[key][0]
        try:
            if outcome:
                self.store.put(row.trial, outcome)
            elif not (outcome := self.store.get(row.trial)):
                return
        except OSError as error:  # or it would be taken for a lost connection
            raise UserError(f"{error.filename}: {error.strerror}") from None
        due = self.progress.add(key, outcome)
        self.display.finished(row, outcome)
        for final in (row.trial.key for row in due if row.trial.key in self.early):
            self._take(final, self.early.pop(final))

    def sweep(self) -> None:
        """Take what is in the store, though no word of it has come."""
        self.store.expect(rows[0].trial for rows in self.progress.missing.values())
        for key in list(self.progress.missing):
            self._take(key, None)

    def reader(self) -> Callable[[str], None]:
        reader = wire.Reader()

        def read(text: str) -> None:
            for message in reader.feed(text):
                self.error = message.error or self.error
                if message.key:
                    self._take(message.key, message.outcome)
                elif message.text and message.text not in self.shown:
                    self.shown.add(message.text)
                    self.display.say(message.text)

        return read


def submit(study: Study, address: str, store: str, patience: float, console: Console) -> None:
    """Reattach to this search's job if one is running, and else start one for what is missing."""
    if "://" in store:
        raise UserError("--head-store: must be a folder. For a URL, set execution.store")
    with searching(study, console) as progress, closing(Display(progress, console)) as display:
        if progress.missing:
            jobs = Jobs(address)
            plan = _portable(replace(progress.plan, where=""))
            search = hashlib.sha256(msgspec.msgpack.encode(plan) + (_url(study) or "").encode())
            running = jobs.running(search.hexdigest())
            job = running or _start(jobs, search.hexdigest(), study, progress, store)
            display.say(
                f"{'Reattached to' if running else 'Submitted'} {job}. It goes on if this command "
                f"ends; to stop it: ray job stop {job} --address {jobs.shown}"
            )
            harvest = _Harvest(progress, Store(study.store), display)
            ending = jobs.follow(job, harvest.reader, patience)
            if progress.missing:  # the stream may close before the log's last lines
                harvest.reader()(jobs.log(job))
                harvest.sweep()
            if progress.missing:
                raise UserError(
                    f"{job} left {len(progress.missing):,} trials unfinished; the others are "
                    f"stored. {harvest.error or f'It {ending}'}"
                )
        if progress.undecidable:
            raise UserError(progress.undecidable[0])
