"""The trial store: a JSON file for each finished trial, named by its key."""

import functools
import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec

from symnets.backbones import cache
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import write_atomically
from symnets.pipeline.files.leases import leased
from symnets.pipeline.files.locks import locked
from symnets.pipeline.files.remote import Remote
from symnets.pipeline.trials.spec import Checkpoint, Outcome, Trial

VERSION = 1
_CHECKPOINT = struct.Struct("<B32sd")  # the version, the state's SHA-256 and the seconds; then it


# An outcome, with the SHA-256 of the file beside the record in place of any weights.
_FIELDS: Any = {field.name: field.type for field in fields(Outcome)}
_FIELDS |= {"epochs": msgspec.Raw, "weights": str | None}
_LATER: dict[str, Any] = {"note": "", "val_loss": None, "reads": {}}  # which earlier records lack
_Stored: Any = msgspec.defstruct(
    "_Stored", [(k, v, _LATER[k]) if k in _LATER else (k, v) for k, v in _FIELDS.items()]
)


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    outcome: _Stored


_DECODER = msgspec.json.Decoder(_Record)


@dataclass(frozen=True)
class _Folder:
    """What `Remote` is for a URL. Paths are text: making a `Path` takes as long as reading."""

    beside: Path

    def __str__(self) -> str:
        return str(self.beside)

    def has(self, name: str) -> bool:
        return os.access(f"{self.beside}/{name}", os.F_OK)

    def read(self, name: str) -> bytes:
        with open(f"{self.beside}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.beside / name, content)

    def remove(self, name: str) -> None:
        (self.beside / name).unlink(missing_ok=True)


def locate(given: str, root: Path, beside: Path) -> Path | Remote:
    """The place that `execution.store` names: a folder from `root`, or a URL."""
    if "://" in (given := given.removeprefix("file://")):
        return Remote(given, "execution.store", beside)
    return root / Path(given).expanduser()


def _name(key: str, suffix: str) -> str:
    return f"{key[:2]}/{key}.{suffix}"


class Store:
    """Features are many and small, so those of a store by URL stay on this machine."""

    def __init__(self, place: Path | Remote) -> None:
        self.files = place if isinstance(place, Remote) else _Folder(place)

    @property
    def features(self) -> cache.Folder:
        return cache.Folder(self.files.beside.absolute() / "features")

    @contextmanager
    def held(self, name: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """By one holder of that name at a time."""
        on_wait = functools.cache(on_wait)  # it is told once
        with ExitStack() as holding:
            holding.enter_context(locked(self.files.beside / f"{name}.lock", on_wait))
            if isinstance(self.files, Remote):
                holding.enter_context(leased(self.files, f"{name}.lock", on_wait))
            yield

    def expect(self, trials: Iterable[Trial]) -> None:
        """Say which are about to be looked up, so that a URL need not be asked for each in turn."""
        if isinstance(self.files, Remote):
            keys = (key for trial in trials for key in (trial.key, *trial.former_keys))
            self.files.expect(_name(key, "json") for key in keys)

    def _checkpointed(self, trial: Trial) -> list[str]:
        keys = trial.key, *trial.former_keys
        return [key for key in keys if self.files.has(_name(key, "checkpoint"))]

    def put(self, trial: Trial, outcome: Outcome) -> None:
        """The record goes last: a trial is stored once it exists."""
        if outcome.weights:
            self.files.write(_name(trial.key, "safetensors"), outcome.weights)
        stored = {name: getattr(outcome, name) for name in _FIELDS}
        stored["epochs"] = msgspec.Raw(outcome.epochs)
        stored["weights"] = hashlib.sha256(outcome.weights).hexdigest() if outcome.weights else None
        record = {"version": VERSION, "trial": trial.fields, "outcome": stored}
        self.files.write(_name(trial.key, "json"), msgspec.json.encode(record))
        self.remove_checkpoint(trial)

    def _record(self, name: str) -> Any:
        content = self.files.read(name)
        try:
            record = _DECODER.decode(content)
            if record.version <= VERSION:
                return record.outcome
        except msgspec.ValidationError:
            if msgspec.json.decode(content, type=_Versioned).version <= VERSION:
                raise
        version = msgspec.json.decode(content, type=_Versioned).version
        raise UserError(f"{self.files}/{name} has format {version}; upgrade symnets to read it")

    def get(self, trial: Trial) -> Outcome | None:
        """The outcome, or `None` if it is absent, damaged or stale, and so has to run."""
        return self._outcome(trial.key) or next(
            filter(None, map(self._outcome, trial.former_keys)), None
        )

    def _outcome(self, key: str) -> Outcome | None:
        try:
            stored = self._record(_name(key, "json"))
            weights = self.files.read(_name(key, "safetensors")) if stored.weights else b""
        except (FileNotFoundError, msgspec.DecodeError, RecursionError):
            return None
        if stored.weights and hashlib.sha256(weights).hexdigest() != stored.weights:
            return None
        stored.epochs, stored.weights = bytes(stored.epochs), weights
        outcome = Outcome(*msgspec.structs.astuple(stored))
        return None if outcome.is_stale else outcome

    def put_checkpoint(self, trial: Trial, checkpoint: Checkpoint) -> None:
        digest = hashlib.sha256(checkpoint.state).digest()
        header = _CHECKPOINT.pack(VERSION, digest, checkpoint.seconds)
        self.files.write(_name(trial.key, "checkpoint"), header + checkpoint.state)

    def remove_checkpoint(self, trial: Trial) -> None:
        for key in self._checkpointed(trial):
            self.files.remove(_name(key, "checkpoint"))

    def get_checkpoint(self, trial: Trial) -> Checkpoint | None:
        return next(filter(None, map(self._checkpoint, self._checkpointed(trial))), None)

    def _checkpoint(self, key: str) -> Checkpoint | None:
        try:
            content = self.files.read(_name(key, "checkpoint"))
            version, digest, seconds = _CHECKPOINT.unpack_from(content)
        except (FileNotFoundError, struct.error):
            return None
        state = content[_CHECKPOINT.size :]
        whole = version == VERSION and hashlib.sha256(state).digest() == digest
        return Checkpoint(state, seconds) if whole else None
