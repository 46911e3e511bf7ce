"""An `.npz` with `images` and `labels`, or with MedMNIST's `train_images` and so on."""

import math
import zipfile
import zlib
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from symnets.images.picture import band_axis, check_size
from symnets.pipeline.data.own import names
from symnets.pipeline.data.own.group_columns import NO_GROUPS, infer_groups
from symnets.pipeline.data.own.listing import Listing, some, within_limit
from symnets.pipeline.data.own.missing_labels import is_missing, parse_labels
from symnets.pipeline.data.own.split_column import Columns, split_column
from symnets.pipeline.errors import UserError
from symnets.saved.description import MAX_CLASSES

MAX_BYTES = 16_000_000_000
_MOST_COMPRESSED = 1_040  # times, which is the most that deflate can do
_UNLABELLED_INDEX = "-1"
_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "x"), "images"),
    **dict.fromkeys(("labels", "label", "targets", "target", "y"), "labels"),
}


def _shape(file: Any, key: str) -> tuple[int, ...]:
    """From its header, which numpy would believe and take the memory for."""
    member = file.zip.getinfo(f"{key}.npy")
    with file.zip.open(member) as stream:
        old = npy.read_magic(stream) == (1, 0)
        shape, _, kind = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        held = member.file_size - stream.tell()
    if kind.hasobject:
        raise ValueError(
            f"{key} needs pickle, which could run any code; save it as numbers, or as text with "
            "`.astype(str)`"
        )
    room = min(member.compress_size, Path(file.zip.filename).stat().st_size)
    room *= 1 if member.compress_type == zipfile.ZIP_STORED else _MOST_COMPRESSED
    claimed = math.prod(shape) * max(1, kind.itemsize)
    if min(shape, default=0) < 0 or claimed > min(held, room):
        raise ValueError(f"{key}: its header claims shape {shape}, which the file does not hold")
    if claimed > MAX_BYTES:
        raise ValueError(f"{key} is larger than the limit of {MAX_BYTES:,} bytes")
    return tuple(shape)


def _images(path: Path, file: Any, key: str, before: int) -> NDArray[Any]:
    """As (items, height, width, bands). So many items come `before` these."""
    shape = _shape(file, key)
    whole = (*shape, 1) if len(shape) == 3 else shape
    if len(whole) == 4 and all(whole):
        if (bands := band_axis(whole[1:])) is None:
            raise ValueError(
                f"{key}: in shape {shape} the bands could be first or last; save the images as "
                "TIFF files, which say"
            )
        within_limit(path, before + whole[0])
        check_size(*(whole[1:] if bands else (*whole[2:], whole[1])))
        if (array := file[key]).dtype.kind in "buif":
            return np.asarray(np.moveaxis(array.reshape(whole), 1 + bands, 3))
    raise ValueError(
        f"{key}: this array of shape {shape} must be numbers of shape (items, height, width), "
        "with any bands first or last"
    )


def _words(file: Any, key: str, count: int, spared: Container[int] = ()) -> list[str]:
    if (shape := _shape(file, key))[:1] != (count,):
        raise ValueError(f"{key}: shape {shape} must have one value for each of {count:,}")
    return words(file[key], key, count, spared)


def unlabelled(labels: Sequence[str]) -> set[int]:
    return {item for item, label in enumerate(labels) if not label}


def words(array: NDArray[Any], key: str, count: int, spared: Container[int] = ()) -> list[str]:
    """Labels or groups as text, from numbers, text or one-hot rows. Only `spared` items may be
    empty, NaN or `None`."""
    one_hot = array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "buif"
    if one_hot and np.isin(array, (0, 1)).all() and array.sum(1).max() == 1:
        array = np.where(array.any(1), array.argmax(1), np.nan)
    if array.size != count:
        raise ValueError(f"{key}: shape {array.shape} must have one value for each of {count:,}")
    found = []
    for item, value in enumerate(array.ravel().tolist()):
        value = value.item() if isinstance(value, np.generic | np.ndarray) else value
        if isinstance(value, float):
            value = None if math.isnan(value) else int(value) if value.is_integer() else value
        text = value.decode() if isinstance(value, bytes) else str(value)
        found.append("" if value is None else text.strip())
        if not found[-1] and item not in spared:
            raise ValueError(f"{key}: item {item} is empty")
    return found


def are_class_indices(labels: Iterable[str]) -> bool:
    return all(label.isdecimal() or label in ("", _UNLABELLED_INDEX) for label in labels)


def name_class_indices(labels: Sequence[str], classes: Mapping[int, str]) -> list[str]:
    """Return the name of each of `labels`. The index -1 means unlabelled, unless it has a name."""
    named = {"": "", _UNLABELLED_INDEX: classes.get(-1, "")}
    for label in set(labels) - named.keys():
        if int(label) not in classes:
            raise ValueError(f"labels: {label} has no name among the classes")
        named[label] = classes[int(label)]
    return [named[label] for label in labels]


def _keys(file: Any, group: str | None) -> dict[str, dict[str, str]]:
    """By split and role, from names such as `train_images`, `x_test` and `labels`. The split is
    empty where a name has none. A usual name goes before any other for its role."""
    found: dict[str, dict[str, list[str]]] = {}
    for key in file.files:
        pieces = names.words(key)
        split = next(filter(None, map(names.split_of, pieces)), "")
        rest = [word for word in pieces if not names.split_of(word) and word not in ("set", "data")]
        grouping = rest == names.words(group) if group else names.is_group("_".join(rest))
        if role := "groups" if grouping else _ROLES.get("".join(rest)):
            found.setdefault(split, {}).setdefault(role, []).append(key)
    chosen: dict[str, dict[str, str]] = {split: {} for split in found}
    for split, roles in found.items():
        for role, keys in roles.items():
            keys = [key for key in keys if role in names.words(key)] or keys
            if len(keys) > 1:
                advice = "name one with --group" if role == "groups" else "keep one"
                raise ValueError(f"{' and '.join(keys)} could each be the {role}; {advice}")
            chosen[split][role] = keys[0]
    order = "", "train", "validation", "test"
    parts = {split: chosen[split] for split in order if "images" in chosen.get(split, ())}
    if "train" in parts:  # then plain `images` are the same ones again, unsplit
        parts.pop("", None)
    if len(parts) > 1:
        return {split or "train": roles for split, roles in parts.items()}
    return parts or {"": {}}


def _other_columns(file: Any, parts: dict[str, dict[str, str]], used: set[str | None]) -> Columns:
    """Return the arrays that have a value for each item, joined over the splits in `parts`."""
    used = used | {key for roles in parts.values() for key in roles.values()}
    counts = {split: _shape(file, roles["images"])[0] for split, roles in parts.items()}
    pieces: dict[str, dict[str, list[str]]] = {}
    for key in (
        key for key in file.files if key not in used and f"{key}.npy" in file.zip.NameToInfo
    ):
        title, split = key, next(iter(parts))
        if len(parts) > 1:
            title = "_".join(word for word in names.words(key) if not names.split_of(word))
            split = next(filter(None, map(names.split_of, names.words(key))), "train")
        with suppress(ValueError):  # it is not needed, so it may be anything
            if _shape(file, key) == (counts.get(split),):
                pieces.setdefault(title, {})[split] = file[key].astype(str).tolist()
    return [
        (
            title,
            [cell for split, count in counts.items() for cell in cells.get(split, [""] * count)],
        )
        for title, cells in pieces.items()
    ]


def _read(path: Path, file: Any, labelled: bool | None, group: str | None) -> Listing:
    items: list[str] = []
    images: list[NDArray[Any]] = []
    labels, groups, splits = list[str](), list[str](), list[str]()
    for split, keys in (parts := _keys(file, group)).items():
        for role in (
            "images",
            *["labels"] * bool(labelled),
            *["groups"] * (group not in (None, NO_GROUPS)),
        ):
            if role not in keys:
                name = f"{split}_" * bool(split) + (group if group and role == "groups" else role)
                raise ValueError(f"there is no array {name}, only {some(file.files, 10)}")
        part = _images(path, file, keys["images"], len(items))
        prefix = keys["images"].casefold().removesuffix("images").rstrip("_") + "_" if split else ""
        items += [f"{prefix.lstrip('_')}{item}" for item in range(len(part))]
        images += list(part)
        splits += [split] * len(part) if split else []
        if labelled is not False:
            count, key = len(part), keys.get("labels")
            labels += (own := _words(file, key, count, range(count)) if key else [""] * count)
            if "groups" in keys:
                missing = {item for item, label in enumerate(own) if is_missing(label)}
                groups += _words(file, keys["groups"], count, missing)
    if len(groups) not in (0, len(items)):
        raise ValueError(f"{group or 'groups'}: give them for every split, or for none")
    notes = list[str]()
    labels, ambiguous = parse_labels(labels, notes)
    classes_key = next((key for key in file.files if key.casefold() == "classes"), None)
    if classes_key and any(labels) and are_class_indices(labels):
        classes = _words(file, classes_key, min((*_shape(file, classes_key), 1)[0], MAX_CLASSES))
        labels = name_class_indices(labels, dict(enumerate(classes)))
    if labels:
        others = _other_columns(file, parts, {classes_key})
        splits = splits or split_column(others, "item {}".format, labels)
        groups = groups if group else infer_groups(others, labels, groups, splits, notes)
    return Listing(path, items, images, labels, groups, splits, notes, [], ambiguous)


def list_arrays(path: Path, labelled: bool | None, group: str | None) -> Listing:
    """`groups` and `classes`, the names of numbered labels, are used if they are there."""
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            return _read(path, file, labelled, group)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, TokenError):
        raise UserError(f"{path}: this is not a whole .npz file") from None
    except (ValueError, RuntimeError) as error:  # the second is for a password, or deep nesting
        raise UserError(f"{path}: {error}") from None
    except MemoryError:
        raise UserError(f"{path}: its arrays do not fit in memory") from None
