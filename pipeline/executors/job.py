"""What `submit` runs on a cluster's head."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path

import msgspec
import safetensors.numpy

from symnets.backbones.cache import Cache
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.errors import UserError
from symnets.pipeline.executors import wire
from symnets.pipeline.executors.execution import drive
from symnets.pipeline.executors.resources import Request
from symnets.pipeline.params import Execution
from symnets.pipeline.study.display import crash_line
from symnets.pipeline.study.plan import Row
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.study.scheduler import Scheduler
from symnets.pipeline.study.sharing import grid_trials
from symnets.pipeline.trials.spec import Bench, Outcome, Trial
from symnets.pipeline.trials.store import Store, locate

_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def _send(message: wire.Message) -> None:
    for line in wire.lines(message):
        os.write(sys.stdout.fileno(), line.encode())  # whole, whatever else is printing


@dataclass(frozen=True)
class _Sender:
    shares_store: bool

    def stored(self, trial: Trial, outcome: Outcome) -> None:
        _send(wire.Message(trial.key, None if self.shares_store else outcome))

    def finished(self, row: Row, outcome: Outcome) -> None:
        self.stored(row.trial, outcome)

    def crashed(self, row: Row, cause: str) -> None:
        self.say(crash_line(row, cause))

    def say(self, line: str) -> None:
        _send(wire.Message(text=line))


def _bench(execution: Execution, parts: int, array_bytes: int, features: Cache) -> Bench:
    """The parts came as modules. Workers would each fetch those too, so they are not told of them:
    they get the data from the object store."""
    content = b"".join(
        (resources.files(wire.PART.format(number)) / "part").read_bytes() for number in range(parts)
    )
    settings = json.loads(os.environ[_JOB_SETTINGS])
    settings["runtime_env"].pop("py_modules")
    os.environ[_JOB_SETTINGS] = json.dumps(settings)
    files = msgspec.msgpack.decode(rest) if (rest := content[array_bytes:]) else {}
    data = Splits.of(safetensors.numpy.load(content[:array_bytes]))
    return Bench(
        data,
        execution.threads,
        execution.checkpoint_seconds,
        shipped=True,
        files=files,
        features=features,
    )


def run(assignment: wire.Assignment) -> None:
    """The head has a store too. It outlives the job and Ray, so what was finished while no one was
    listening is sent by the next job, not run again."""
    folder, sender = Path(assignment.store).expanduser().absolute(), _Sender(bool(assignment.url))
    store = Store(locate(assignment.url, folder, folder) if assignment.url else folder)
    store.expect(each for each in grid_trials(assignment.plan) if each.key not in assignment.known)

    def look_up(trial: Trial) -> Outcome | None:
        if trial.key in assignment.known:
            return assignment.known[trial.key]
        if found := store.get(trial):
            sender.stored(trial, found)
        return found

    scheduler = Scheduler(Progress(assignment.plan, look_up), store, sender)
    if not scheduler.idle:
        execution = Execution.model_validate_json(assignment.execution)
        load = partial(_bench, execution, assignment.parts, assignment.array_bytes, store.features)
        with tempfile.TemporaryDirectory() as scratch:
            drive(
                scheduler, Request(execution, assignment.plan.most_devices, load, "auto"), scratch
            )
    scheduler.check()


def main() -> None:
    try:
        run(msgspec.msgpack.decode(Path(wire.ASSIGNMENT).read_bytes(), type=wire.Assignment))
    except (UserError, OSError) as error:
        _send(wire.Message(error=str(error)))
        sys.exit(1)
