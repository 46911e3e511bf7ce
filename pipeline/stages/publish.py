"""`symnets publish`: a run for each trial, a summary run, and a workspace. Each is sent once."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psutil
from filelock import FileLock

from symnets.pipeline import results
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.remote import Remote
from symnets.pipeline.report import finished
from symnets.pipeline.report.wandb_client import Client, NotTaken
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.export import values_of
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.study.sharing import grid_trials, looking_up

_POLL_SECONDS, _URL_POLL_SECONDS = 2, 30


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


class _Publisher:
    """A run's id follows from what it holds, and a ledger lists the ids that have been sent."""

    def __init__(self, study: Study, offline: bool) -> None:
        self.study, self.name = study, study.layout.study
        self.client = Client(study.execution.wandb, study.layout.wandb, offline)
        self.ledger = study.layout.wandb / f"sent-{_digest(self.client.destination)}.txt"
        self.sent: dict[str, str] = {}
        self.runs, self.refused = 0, dict[str, str]()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with FileLock(self.ledger.with_suffix(".lock")):
            self.ledger.touch()
            self.sent = dict(
                line.partition(" ")[::2] for line in self.ledger.read_text().splitlines()
            )
            yield

    def _once(self, key: str, send: Callable[[], str | None]) -> str:
        if key not in self.sent:
            try:
                address = send()
            except NotTaken as error:
                self.refused[key] = str(error)
                return ""
            self.runs += address is None
            self.sent[key] = address or ""
            with self.ledger.open("a") as ledger:
                ledger.write(f"\n{key} {self.sent[key]}")
        return self.sent[key]

    def trial(self, values: Mapping[str, Any], epochs: bytes, data: str, code: str) -> None:
        names = (*results.COLUMNS[:5], *values.keys() & {results.FOLD})
        config, curve = json.loads(values["config"]), json.loads(epochs)
        how_far = [curve] * (values["wave"] == "stopped")
        key = _digest(self.name, data, code, *(values[name] for name in names), *how_far)
        self._once(key, lambda: self.client.trial(key, self.name, values, config, curve))

    def results(self) -> str:
        """All of a finished search. Gives what to tell the user."""
        folder = self.study.layout.results
        found = finished.read(self.study.design, self.study.layout)
        manifest, table = found.manifest, found.summary.results
        curves = (folder / results.EPOCHS).read_bytes().splitlines()
        for values, epochs in zip(table.to_dict("records"), curves, strict=True):
            self.trial(values, epochs, manifest.data_digest, manifest.code_digests[values["model"]])
        key = _digest(self.name, found.summary.baseline, table.drop(columns="seconds").to_csv())
        files = [folder / name for name in (results.TABLE, results.EPOCHS, results.MANIFEST)]
        self._once(key, lambda: self.client.summary(key, self.name, found.summary, files))
        if causes := [cause for key, cause in self.refused.items() if key not in self.sent]:
            raise UserError(
                f"W&B took {self.runs:,} new runs, but refused part of {len(causes):,}. Publish "
                f"again to send those. The first: {causes[0]}"
            )
        if not self.client.online:
            return (
                f"Wrote {self.runs:,} new runs offline. After `wandb login`, send them with `wandb "
                f"sync {self.study.layout.wandb}/offline-*`, and publish again for the workspace."
            )
        models = found.summary.models
        key = _digest(self.name, models, "workspace")
        address = self._once(key, lambda: self.client.workspace(self.name, models))
        return f"Sent {self.runs:,} new runs. Workspace: {address}"


def publish(study: Study, offline: bool) -> str:
    results.read_manifest(study.design, study.layout)  # before the client starts
    publisher = _Publisher(study, offline)
    with publisher.locked():
        return publisher.results()


def _written(study: Study) -> bool:
    try:
        return bool(results.read_manifest(study.design, study.layout))
    except UserError:
        return False


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def follow(study: Study, offline: bool, search: int | None) -> str:
    """Send trials as the store gains them, until the results are written or `search` has ended."""
    watched = psutil.Process(search) if search and psutil.pid_exists(search) else None
    plan, publisher = make_plan(study), _Publisher(study, offline)
    progress = Progress(plan, looking_up(study, expected=grid_trials(plan)))
    codes, by_url = plan.code_digests, isinstance(study.store, Remote)
    seen: set[tuple[Any, str]] = set()
    while True:
        last = search is not None and not (watched and _alive(watched))
        waiting = list(progress.missing)
        if by_url:
            progress.look_up = looking_up(
                study, expected=(progress.missing[k][0].trial for k in waiting)
            )
        for key in waiting:  # it grows, as winners come due
            if outcome := progress.look_up(progress.missing[key][0].trial):
                waiting += [row.trial.key for row in progress.add(key, outcome)]
        with publisher.locked():
            for row, outcome in progress.done():
                if (row.cell, row.trial.key) in seen:
                    continue
                seen.add((row.cell, row.trial.key))
                values = dict(zip(results.COLUMNS, values_of(row, outcome), strict=True))
                values |= {} if row.trial.fold is None else {results.FOLD: row.trial.fold}
                publisher.trial(values, outcome.epochs, plan.data_digest, codes[row.cell.model])
            if last or (progress.whole and not search and _written(study)):
                return publisher.results()
        time.sleep(_URL_POLL_SECONDS if by_url else _POLL_SECONDS)
