"""Write a saved model, over nothing but an earlier one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from symnets.models import MODELS
from symnets.pipeline.files.atomic import write_atomically
from symnets.pipeline.files.outputs import Digests, Written, claim, remove
from symnets.saved import description
from symnets.saved.description import CODE, DESCRIPTION, WEIGHTS, Description

_BY = "symnets"


def _earlier(folder: Path) -> Description | None:
    with suppress(OSError, ValueError):
        return description.read(folder / DESCRIPTION)
    return None


def _written(folder: Path, saved: Description | None, derived: bool = False) -> Written:
    """What the model that was `saved` there wrote. Format 1 had no list of its files."""
    claim(folder / DESCRIPTION, lambda _: derived or saved is not None, _BY)
    digests = saved.files if saved and not derived else None

    def look(file: Path) -> bool:
        return derived or (
            saved is not None and (file.name == WEIGHTS or saved.model not in MODELS)
        )

    return Written(folder, _BY, digests, look)


def check_free(folder: Path, code_files: Iterable[str] = ()) -> None:
    _written(folder, _earlier(folder)).check([WEIGHTS, *(f"{CODE}/{name}" for name in code_files)])


def remove_model(folder: Path) -> None:
    """Its own files, and the folder too unless the user has put others there."""
    if saved := _earlier(folder):
        written, code = _written(folder, saved), folder.glob(f"{CODE}/**/*.py")
        names = saved.files or (WEIGHTS, *(str(file.relative_to(folder)) for file in code))
        own = (*filter(written.has, names), DESCRIPTION)
        remove(folder.parent, [f"{folder.name}/{name}" for name in own])


def write_model(
    folder: Path,
    saved: Description,
    weights: bytes,
    code: dict[str, bytes],
    derived: bool = False,
    backbones: Mapping[str, bytes] = {},
) -> None:
    """In a `derived` folder, within a study's results, every file by these names is ours.
    `backbones` are the files that make it self-contained."""

    def describe(files: Digests, unfinished: bool = True) -> None:
        write_atomically(
            folder / DESCRIPTION, replace(saved, files=files, unfinished=unfinished).text()
        )

    files = {WEIGHTS: weights} | {f"{CODE}/{name}": each for name, each in code.items()}
    files |= backbones
    old = _earlier(folder)
    digests = _written(folder, old, derived).replace(files, describe, (old and old.files) or ())
    describe(digests, unfinished=False)
