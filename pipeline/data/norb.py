"""NORB's published files, read as streams. Despite `.mat`, they are not MATLAB's.

The header is little-endian int32s: a magic number for the type, the rank, then max(rank, 3) sizes.
"""

import gzip
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import torch
from numpy.typing import NDArray

from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.splits import Split, Splits
from symnets.pipeline.errors import UserError

_BYTES, _INTEGERS = 0x1E3D4C55, 0x1E3D4C54
_TYPES: dict[int, np.dtype[Any]] = {_BYTES: np.dtype("u1"), _INTEGERS: np.dtype("<i4")}
_STORED_SHAPE = (2, 108, 108)
_CHUNK = 256  # images in memory at full size


def _take(file: BinaryIO, dtype: np.dtype[Any], *shape: int) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    content = file.read(size)
    if len(content) < size:
        raise EOFError
    return np.frombuffer(content, dtype).reshape(shape)


@contextmanager
def _matrix(path: Path, magic: int, item_shape: tuple[int, ...]) -> Iterator[tuple[BinaryIO, int]]:
    """The file just after its header, and its number of items."""
    try:
        with gzip.open(path) as stream:
            file = cast(BinaryIO, stream)
            found, rank = _take(file, np.dtype("<u4"), 2)
            if found != magic:
                raise ValueError(f"its magic number is {found:#010x}, not NORB's {magic:#010x}")
            if rank != 1 + len(item_shape):
                raise ValueError(f"its rank is {rank}, not {1 + len(item_shape)}")
            count, *shape = _take(file, np.dtype("<u4"), max(int(rank), 3))[:rank].tolist()
            if tuple(shape) != item_shape:
                raise ValueError(f"its items have shape {tuple(shape)}, not {item_shape}")
            yield file, count
    except EOFError:
        raise UserError(f"{path}: the file is shorter than its header says") from None
    except (ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path}: {error}") from None


def read_labels(path: Path) -> NDArray[np.int64]:
    with _matrix(path, _INTEGERS, ()) as (file, count):
        return _take(file, _TYPES[_INTEGERS], count).astype(np.int64)


def shrink(images: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Each new pixel is the mean over the area that it covers. Sums are whole, and so exact."""
    stored = images.shape[-1]
    fine = torch.arange(stored * side)
    overlap = torch.bincount(fine // stored * stored + fine // side).view(side, stored).double()
    means = overlap @ torch.tensor(images).double() @ overlap.T / stored**2
    return np.asarray(means.round().byte())


def _read_folds(folds: Sequence[tuple[Path, Path]], wanted: int, info: DatasetInfo) -> Split:
    """The first `wanted` items of folds given as (images, labels)."""
    split = Split(np.empty((wanted, *info.image_shape), np.uint8), np.empty(wanted, np.int64))
    done = 0
    for images, categories in folds:
        labels = read_labels(categories)
        if ((labels < 0) | (labels >= info.n_classes)).any():
            raise UserError(f"{categories}: labels must lie from 0 to {info.n_classes - 1}")
        with _matrix(images, _BYTES, _STORED_SHAPE) as (file, count):
            if count != len(labels):
                raise ValueError(
                    f"it has {count:,} images, but {categories.name} {len(labels):,} labels"
                )
            end = min(wanted, done + count)
            split.labels[done:end] = labels[: end - done]
            for start in range(done, end, _CHUNK):
                chunk = _take(file, _TYPES[_BYTES], min(_CHUNK, end - start), *_STORED_SHAPE)
                split.images[start : start + len(chunk)] = shrink(chunk, info.image_shape[-1])
        done = end
    if done < wanted:
        raise UserError(f"{folds[-1][0]}: {done:,} images were found, but {wanted:,} are needed")
    return split


def read_norb(files: Sequence[Path], info: DatasetInfo) -> Splits:
    """Section 6.2: fold 1 trains, the start of fold 2 validates, and both test folds test."""
    folds = list(zip(files[0::2], files[1::2], strict=True))
    return Splits(
        _read_folds(folds[:1], info.train, info),
        _read_folds(folds[1:2], info.validation, info),
        _read_folds(folds[2:], info.test, info),
    )
