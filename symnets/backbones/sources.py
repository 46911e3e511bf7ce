"""Where a backbone's files are. A name is pinned to one revision, which is downloaded once."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec

from symnets.backbones.files import PROCESSOR, list_files
from symnets.backbones.hub import Unavailable, fetch_snapshot
from symnets.backbones.processors import IMAGENET, BackbonePreprocessing

DEFAULT = "facebook/dinov2-small"
CONVNET = "microsoft/resnet-18"
COPIES = "backbones"  # in a saved model or on a cluster, it has a folder for each revision

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?")


@dataclass(frozen=True)
class Source:
    """`name` is as the user gave it. `revision` is a commit on huggingface.co, or else the digest
    of the files in `folder`. `preprocessing` is known once the backbone has been loaded."""

    name: str
    revision: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{40}$")]
    folder: str = ""
    preprocessing: BackbonePreprocessing | None = None

    @property
    def identity(self) -> str:
        """All that decides its features, for keys. The default preprocessing adds nothing."""
        if self.preprocessing in (None, IMAGENET):
            return self.revision
        return f"{self.revision} {msgspec.json.encode(self.preprocessing).decode()}"


@dataclass(frozen=True)
class _Pins:
    root: Path = Path()
    sources: dict[str, Source] = field(default_factory=dict)


_PINS = ContextVar("pins", default=_Pins())  # noqa: B039


@contextmanager
def pinned(sources: Iterable[Source] = (), root: Path = Path()) -> Iterator[None]:
    """Within, their names mean these revisions. Folders and copies are looked for in `root`."""
    token = _PINS.set(_Pins(root, {each.name: each for each in sources}))
    try:
        yield
    finally:
        _PINS.reset(token)


def is_pinned(name: str) -> bool:
    return name in _PINS.get().sources


@lru_cache(64)
def _file_digest(file: Path, *_: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _digest(folder: Path) -> str:
    """Without `PROCESSOR`, as saved models recorded it. `Source.preprocessing` covers that file."""
    stamped = ((file, file.stat()) for file in list_files(folder) if file.name != PROCESSOR)
    digests = (_file_digest(file, status.st_size, status.st_ctime_ns) for file, status in stamped)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:40]


def _locate(source: Source, root: Path) -> Path:
    if list_files(copy := root / COPIES / source.revision):
        return copy.absolute()
    if not source.folder:
        repository = source.name.partition("@")[0]
        return fetch_snapshot(repository, source.revision, source.preprocessing is None)
    folder = Path(source.folder)
    if not list_files(folder) or source.revision not in (folder.name, _digest(folder)):
        raise Unavailable(
            f"backbone: {source.folder} no longer has the weights that this model was made with; "
            "put them back"
        )
    return folder


def find(name: str) -> tuple[Source, Path]:
    """The backbone in the folder `name`, or else by that name on huggingface.co, and its files."""
    pins = _PINS.get()
    if source := pins.sources.get(name):
        return source, _locate(source, pins.root)
    folder = (pins.root / Path(name).expanduser()).resolve()
    if list_files(folder):
        return Source(name, _digest(folder), str(folder)), folder
    if folder.exists() or not (match := _HUB_NAME.fullmatch(name)):
        raise ValueError(
            f"backbone: {name!r} must be a folder with config.json and model.safetensors, or a "
            f"name on huggingface.co, such as {DEFAULT}, with any @revision"
        )
    folder = fetch_snapshot(match["repository"], match["revision"])
    return Source(name, folder.name), folder


def copies(sources: Iterable[Source], every: bool = True) -> dict[str, bytes]:
    """Their files, by the names under which `find` looks for a copy. Without `every`, only of those
    that came from a copy themselves, and so may be nowhere else."""
    return {
        f"{COPIES}/{source.revision}/{file.name}": file.read_bytes()
        for source in set(sources)
        if every or Path(source.folder).parts[-2:] == (COPIES, source.revision)
        for file in list_files(_locate(source, Path()))
    }
