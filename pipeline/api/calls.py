"""What every call from Python shares."""

import json
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from symnets.pipeline.errors import UserError
from symnets.pipeline.notes import enable_warnings
from symnets.threads import limit_threads

with warnings.catch_warnings(action="ignore"):  # or a notebook without widgets is told to get them
    import tqdm.auto  # noqa: F401

Place = str | PathLike[str]


@cache
def _lasting() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="symnets-")


def lasting(name: str) -> Path:
    """A folder that lasts as long as this process, so that a cell can be stopped and run again."""
    return Path(_lasting().name, name)


def place(given: Place | None) -> Path | None:
    return Path(given) if given else None


def plain(value: Any) -> Any:
    """As a file would hold it: tuples, ranges and numpy's values become lists and numbers."""
    try:
        return json.loads(
            json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else list(v))
        )
    except TypeError:
        raise UserError(f"{value!r:.200} must be numbers, words, or lists of those") from None


@contextmanager
def calling(progress: bool = False) -> Iterator[Console]:
    """Bad input is a `ValueError`, notes are warnings, and the caller's random numbers go on as if
    nothing happened."""
    bare: Any = {"markup": False, "emoji": False, "highlight": False, "soft_wrap": True}
    interactive = Console().is_jupyter or None
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        limit_threads(),
        enable_warnings(),
    ):
        try:
            yield Console(
                quiet=not progress, force_jupyter=False, force_interactive=interactive, **bare
            )
        except UserError as error:
            # A function is known by its name, not by the file that it was written to.
            file = re.escape(str(lasting("functions"))) + r"/\w+/(\w+)\.py(:build)?"
            raise ValueError(re.sub(file, r"\1", str(error))) from None
