"""What a trial is asked to do, and what comes of it."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from symnets.backbones.cache import Cache
from symnets.lightning_modules.recipe import LATER_KEYS
from symnets.pipeline.code.fingerprint import file_digest
from symnets.pipeline.code.record import Code
from symnets.pipeline.data.splits import Splits

_ENCODER = json.JSONEncoder(sort_keys=True, check_circular=False)


def _key(fields: dict[str, Any]) -> str:
    return hashlib.sha256(_ENCODER.encode(fields).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Trial:
    """All that decides a result. Defaults are filled in, so spelling one out changes nothing."""

    code: Code
    hyperparameters: dict[str, Any]
    training: dict[str, Any]
    image_shape: tuple[int, int, int]
    n_classes: int
    n_train: int
    seed: int
    final: bool  # only a final trial is scored on the test set
    data_digest: str
    initial: bytes = field(default=b"", repr=False)  # weights to go on from, as safetensors
    fold: int | None = None  # which is its test set, in a cross-validated study
    stop: int | None = None  # the step at which it is scored, and from which another may go on

    @property
    def fields(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "code"}
        own = {name: value for name, value in own.items() if value is not None}
        if initial := own.pop("initial"):
            own["initial"] = hashlib.sha256(initial).hexdigest()
        own["training"] = {k: v for k, v in self.training.items() if v or k not in LATER_KEYS}
        if self.code.backbones:
            own["backbones"] = [each.identity for each in self.code.backbones]
        return {"builder": self.code.builder, **own, "code_digest": self.code.digest}

    @cached_property
    def key(self) -> str:
        return _key(self.fields)

    @cached_property
    def former_keys(self) -> tuple[str, ...]:
        """Those that earlier versions gave the same trial."""
        return tuple(_key(self.fields | {"code_digest": digest}) for digest in self.code.former)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A trial's training so far, or all of it, as `Classifier.checkpoint` gives it."""

    state: bytes = field(repr=False)
    seconds: float


@dataclass(frozen=True, slots=True)
class Outcome:
    """A finished trial. A diverged one keeps its best epoch before diverging, if it had one."""

    diverged: bool
    val_error: float | None
    best_epoch: int | None
    epochs: bytes  # JSON, left unparsed since few readers need it: [epoch, training loss, error]
    parameters: int
    seconds: float
    machine: str
    test_error: float | None = None
    mistakes: bytes = field(default=b"", repr=False)  # a bit a test item, by `numpy.packbits`
    weights: bytes = field(default=b"", repr=False)  # safetensors, of a final trial with seed 0
    note: str = ""  # what it chose or found as it trained
    val_loss: float | None = None  # half the Brier score, where training went by that
    reads: dict[str, str] = field(default_factory=dict)  # digests of files that it read in training

    @property
    def is_stale(self) -> bool:
        """Whether a file that it read is now different. One that is absent, as on another machine,
        is not."""
        files = ((Path(path), digest) for path, digest in self.reads.items())
        return any(file.is_file() and file_digest(file) != digest for file, digest in files)

    @property
    def score(self) -> float:
        """What it is ranked by. A few labels give a coarse error, with many ties, so a loss goes
        before it."""
        return (self.val_error or 0) if self.val_loss is None else self.val_loss


@dataclass(frozen=True)
class Task:
    """The trials that a worker takes at a time. `alone` asks for a whole GPU, after a crash.

    By their keys, some go on from `starts`. One whose score is within its `bars` might
    win, so its training is sent back too, and the trial that goes on from it need not repeat that.

    A lone trial may go on in the same worker, as those `onward`, if the scheduler says so.
    `settings` are what all of the trials have in common, in the study's words.
    """

    trials: tuple[Trial, ...]
    starts: dict[str, Checkpoint | None] = field(default_factory=dict)
    bars: dict[str, float] = field(default_factory=dict)
    alone: bool = False
    onward: tuple[Trial, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Update:
    """News of a trial: an `outcome`, a `crash` with its traceback, or only a `checkpoint`."""

    key: str
    outcome: Outcome | None = None
    checkpoint: Checkpoint | None = None
    crash: str = ""


@dataclass(frozen=True)
class Bench:
    """What all of a search's trials share. None of it changes a result, threads aside.

    Unless the code is a `shipped` copy, a worker checks that it has not been edited since the
    search was planned. If it is, the worker adds these `files` to it. `trainer` has any callbacks
    and logger of a user's, whose trial is then never stored. `features` keeps those of backbones.
    """

    data: Splits
    threads: int = 1
    checkpoint_seconds: float = 300
    shipped: bool = False
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    trainer: dict[str, Any] = field(default_factory=dict)
    features: Cache | None = None
