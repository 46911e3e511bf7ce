"""Writes that either happen whole or not at all, and digests."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` once that has succeeded."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: bytes | str) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_value(value: object) -> str:
    """Of plain data, whose `repr` says all of it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()


def stamp(path: Path) -> tuple[int, int, int]:
    """It changes when the file does, even if that keeps its size and date, and takes no reading."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
