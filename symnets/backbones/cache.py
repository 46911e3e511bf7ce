"""Features on disk: a file for each view of an image, named by its pixels and the weights."""

import hashlib
import random
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 1  # in every key. Raise it when the features change
BATCH = 8  # always, so that a view's features do not depend on the views beside it
_CHECK = 4  # bytes of CRC-32, before the values
_RESERVED_BYTES = 200_000_000  # of free disk space, which the cache does not take


class Cache(Protocol):
    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Those that it has."""

    def put(self, features: Mapping[str, bytes]) -> None: ...


def _check(values: bytes) -> bytes:
    return zlib.crc32(values).to_bytes(_CHECK)


@dataclass(frozen=True)
class Folder:
    """Processes may share one. A damaged file counts as absent, so nothing waits for the disk."""

    path: Path

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = {}
        for key in keys:
            with suppress(OSError):
                content = Path(f"{self.path}/{key[:2]}/{key}.features").read_bytes()
                if (values := content[_CHECK:]) and content[:_CHECK] == _check(values):
                    found[key] = values
        return found

    def put(self, features: Mapping[str, bytes]) -> None:
        """Features can be computed again, so they are dropped if the disk is read-only or nearly
        full. That leaves the remaining space for results."""
        with suppress(OSError):
            parent = next(path for path in (self.path, *self.path.parents) if path.exists())
            if shutil.disk_usage(parent).free < _RESERVED_BYTES:
                return
            for key, values in features.items():
                (folder := self.path / key[:2]).mkdir(parents=True, exist_ok=True)
                draft = folder / f".{uuid.uuid4().hex}.tmp"
                try:
                    draft.write_bytes(_check(values) + values)
                    draft.replace(folder / f"{key}.features")
                finally:
                    draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class ReadOnly:
    cache: Cache

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self.cache.get(keys)

    def put(self, features: Mapping[str, bytes]) -> None:
        """They are dropped."""


ACTIVE = ContextVar[Cache | None]("cache", default=None)


@contextmanager
def caching(cache: Cache | None) -> Iterator[None]:
    """Within, frozen backbones keep their features there."""
    token = ACTIVE.set(cache)
    try:
        yield
    finally:
        ACTIVE.reset(token)


def through(
    cache: Cache, encoder: str, views: "Tensor", encode: "Callable[[Tensor], Tensor]"
) -> "Tensor":
    """`encode(views)` in float16, for which `encoder` names all else that decides it.

    What is missing is done in a random order, and looked for again first. So workers that need the
    same views share the work, and none waits for another.
    """
    import torch

    start = repr((VERSION, encoder, views.shape[1:], views.dtype, views.device.type)).encode()
    pixels = views.cpu().contiguous().view(torch.uint8).numpy()
    keys = [hashlib.sha256(start + each.tobytes()).hexdigest()[:32] for each in pixels]
    places = {key: place for place, key in enumerate(keys)}
    found = cache.get(list(places))
    missing = [key for key in places if key not in found]
    random.Random().shuffle(missing)
    while missing:
        batch: list[str] = []
        while missing and len(batch) < BATCH:
            more = [missing.pop() for _ in range(min(len(missing), BATCH - len(batch)))]
            found |= cache.get(more)
            batch += [key for key in more if key not in found]
        if batch:
            rows = encode(views[[places[key] for key in (batch * BATCH)[:BATCH]]]).half().cpu()
            made = {key: row.numpy().tobytes() for key, row in zip(batch, rows, strict=False)}
            cache.put(made)
            found |= made
    values = bytearray().join(found[key] for key in keys)
    return torch.frombuffer(values, dtype=torch.float16).view(len(keys), -1).to(views.device)
