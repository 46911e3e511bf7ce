"""The file of arrays that `prepare` writes and `search` reads."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from symnets.images.levels import migrate_levels
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.census import census
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import drafting
from symnets.pipeline.files.outputs import begins, claim
from symnets.pipeline.params import Dataset

VERSION = 4


@dataclass(frozen=True)
class Header:
    made_from: dict[str, Any]
    info: DatasetInfo
    digest: str
    version: int = VERSION


def _made_from(dataset: Dataset) -> dict[str, Any]:
    return dataset.model_dump(exclude={"mirrors"}, exclude_defaults=True)


def write(path: Path, splits: Splits, dataset: Dataset, info: DatasetInfo) -> None:
    claim(
        path, lambda file: begins(file, b'{"__metadata__":{"header"', skip=8), "`symnets prepare`"
    )
    header = msgspec.json.encode(Header(_made_from(dataset), info, splits.digest)).decode()
    arrays = {name: np.ascontiguousarray(array) for name, array in splits.arrays().items()}
    with drafting(path) as draft:
        try:
            save_file(arrays, draft, {"header": header})
        except SafetensorError as error:
            raise UserError(f"{path}: {error}") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        cause = (
            "does not hold the whole of its data"
            if path.exists()
            else "is missing: the images are not prepared yet"
        )
        raise UserError(f"{path} {cause}; run `symnets prepare {path.stem}`") from None


def _header(path: Path, file: Any) -> Header:
    found = json.loads(file.metadata()["header"])
    if (version := found.get("version", 1)) > VERSION:
        raise UserError(f"{path} has format {version}; upgrade symnets to read it")
    found["info"]["levels"] = migrate_levels(found["info"].get("levels"), version)
    return msgspec.convert(found, Header)


def header(path: Path, dataset: Dataset) -> Header:
    """Refuses a file that is missing, cut short, or made from other settings."""
    with _opened(path) as file:
        found = _header(path, file)
    if found.made_from != _made_from(dataset):
        raise UserError(
            f"{path} holds {json.dumps(found.made_from)}; run `symnets prepare {path.stem}`"
        )
    return found


def _check(path: Path, found: str, planned: str) -> None:
    if found != planned:
        raise UserError(
            f"{path} no longer holds the arrays that were searched on: it was replaced or damaged. "
            f"Run `symnets prepare {path.stem}`, and search again"
        )


def read(path: Path, digest: str | None = None) -> Splits:
    """Refuses arrays that do not have the `digest`, if one is given."""
    with _opened(path):
        splits = Splits.of(load_file(path))
    if digest:
        _check(path, splits.digest, digest)
    return splits


class Tested(NamedTuple):
    """Of each item that is tested."""

    labels: NDArray[np.int64]
    groups: NDArray[np.int64] | None
    folds: NDArray[np.int64] | None

    @staticmethod
    def of(data: Splits) -> "Tested":
        return Tested(
            (data.test if data.folds is None else data.train).labels, data.test_groups, data.folds
        )


def classes(path: Path) -> str:
    with _opened(path) as file:
        labels = [file.get_tensor(f"{part}.labels") for part in ("train", "validation", "test")]
        return census(_header(path, file).info.names, np.concatenate(labels))
