"""Notes on how a user's input was read. The console shows them, and Python callers get warnings."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from rich.console import Console

from symnets.own.home import FOLDERS

UNLABELLED_NOTE = "Unlabelled: "  # it states a count, and is no warning
_IS_WARNING_ENABLED = ContextVar("is_warning_enabled", default=False)


@contextlib.contextmanager
def enable_warnings(is_enabled: bool = True) -> Iterator[None]:
    token = _IS_WARNING_ENABLED.set(is_enabled)
    try:
        yield
    finally:
        _IS_WARNING_ENABLED.reset(token)


def warn_of_notes(notes: Iterable[str]) -> None:
    """Issue a `UserWarning` for each note at the caller's line, within `enable_warnings`."""
    internal_files = (*map(str, FOLDERS), contextlib.__file__.removesuffix(".py"))
    for note in notes if _IS_WARNING_ENABLED.get() else ():
        if not note.startswith(UNLABELLED_NOTE):
            warnings.warn(note, skip_file_prefixes=internal_files)


def show_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(note)
        warn_of_notes([note])
