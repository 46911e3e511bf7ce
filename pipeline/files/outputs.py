"""No command replaces or deletes a file that it did not write, or that was changed since.

A ledger beside the files has their digests. Without one, as after symnets 0.1, they are known by
their looks.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import digest_of, write_atomically

Digests = dict[str, list[str]]  # by name. While a file is being replaced it has two
Files = Mapping[str, str | bytes]


def begins(path: Path, *openings: bytes, skip: int = 0) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(skip + max(map(len, openings)))[skip:].startswith(openings)
    return False


def claim(path: Path, ours: Callable[[Path], bool], by: str, changed: bool = False) -> None:
    """Refuse unless nothing is lost by writing `path`. `by` names the writer."""
    if not os.path.lexists(path) or (path.is_file() and (not path.stat().st_size or ours(path))):
        return
    cause = f"has changed since {by} wrote it" if changed else f"was not written by {by}"
    raise UserError(f"{path} {cause}, and would be replaced; move it, or write somewhere else")


def remove(folder: Path, names: Iterable[str]) -> None:
    """The files, and the folders within `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for above in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / above).rmdir()


@dataclass(frozen=True)
class Written:
    """What `by` has written in `folder`: the files with `digests`, or else those that `look` so."""

    folder: Path
    by: str
    digests: Digests | None
    look: Callable[[Path], bool]

    def has(self, name: str) -> bool:
        path = self.folder / name
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not inside or not path.is_file():
            return False
        if self.digests is None:
            return self.look(path)
        return name in self.digests and digest_of(path) in self.digests[name]

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            for above in (self.folder / name).parents:
                if above.is_file():
                    raise UserError(f"{above} is a file, where {self.by} needs a folder")
            known = name in (self.digests or ())
            claim(self.folder / name, lambda _, name=name: self.has(name), self.by, known)  # type: ignore[misc]

    def replace(
        self, files: Files, announce: Callable[[Digests], None], earlier: Iterable[str] = ()
    ) -> Digests:
        """Write `files`, remove what else was ours, and give the new digests.

        First `announce` stores the old and the new together, so that after an interruption every
        file is still known. `earlier` are more names that may be ours.
        """
        contents = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        self.check(contents)
        names = {*contents, *earlier, *(self.digests or ())}
        old = {name: [digest_of(self.folder / name)] for name in names if self.has(name)}
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in contents.items()}
        announce(old | {name: old.get(name, []) + digest for name, digest in new.items()})
        for name, content in contents.items():
            write_atomically(self.folder / name, content)
        remove(self.folder, old.keys() - new.keys())
        return new


class _Ledger(msgspec.Struct):
    version: Literal[1]
    by: str
    files: Digests


@dataclass(frozen=True)
class Output:
    """The file `main`, and any that `by` writes with it. `look` tells one without a ledger."""

    main: Path
    by: str
    look: Callable[[Path], bool]

    @property
    def _ledger(self) -> Path:
        return self.main.parent / f".{self.main.name}.symnets"

    def _written(self) -> Written:
        digests = None
        with suppress(OSError, msgspec.DecodeError, RecursionError):
            ledger = msgspec.json.decode(self._ledger.read_bytes(), type=_Ledger)
            digests = ledger.files if ledger.by == self.by else {}
        return Written(self.main.parent, self.by, digests, self.look)

    def _note(self, digests: Digests) -> None:
        content = msgspec.json.encode(_Ledger(1, self.by, digests), order="sorted")
        write_atomically(self._ledger, msgspec.json.format(content) + b"\n")

    def check(self, names: Iterable[str] = ()) -> None:
        """Before long work, so that it is not done in vain."""
        self._written().check([self.main.name, *names])

    def write(self, files: Files, earlier: Iterable[str] = ()) -> None:
        self._note(self._written().replace(files, self._note, earlier))
