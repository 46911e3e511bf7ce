"""Images and labels as a Python program has them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from symnets.checks import naming
from symnets.images.batches import each_image, to_array
from symnets.images.picture import band_axis
from symnets.pipeline.api.calls import Place, lasting, plain
from symnets.pipeline.api.dataset_items import is_dataset
from symnets.pipeline.api.datasets import SOURCE_NAME, Contents, read_dataset
from symnets.pipeline.api.labels import to_words
from symnets.pipeline.commands.workspace import Images
from symnets.pipeline.data.own import names
from symnets.pipeline.data.own.arrays import unlabelled
from symnets.pipeline.data.own.group_columns import NO_GROUPS, infer_groups
from symnets.pipeline.data.own.listing import Listing, within_limit
from symnets.pipeline.data.own.missing_labels import parse_labels
from symnets.pipeline.data.own.split_column import Columns, split_column
from symnets.pipeline.errors import UserError


def _image(image: Any, item: int) -> Any:
    """As a listing holds it. Where the bands could be at either end, a tensor's come first."""
    if isinstance(image, str | PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        return image
    array = to_array(image) if isinstance(image, torch.Tensor) else np.asarray(image)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
        raise UserError(
            f"images: item {item} must be a path, a Pillow image, or numbers of shape (height, "
            f"width) with any bands first or last, not {array.dtype} of shape {array.shape}"
        )
    array = np.atleast_3d(array) if array.ndim == 2 else array
    first = isinstance(image, torch.Tensor) and image.ndim == 3 and len(image) <= 4
    if (bands := 0 if first else band_axis(array.shape)) is None and not torch.is_tensor(image):
        raise UserError(
            f"images: in shape {array.shape} the bands could be first or last; give a tensor, "
            "with them first"
        )
    return np.moveaxis(array, bands or 0, 2)


def _convert_image(image: Any, item: int, shape: tuple[int, int, int] | None) -> Any:
    if shape is None:
        return _image(image, item)
    (converted,) = each_image([image], shape)
    return Path(converted) if isinstance(converted, str | PathLike) else converted


def _load_converted(load: Callable[[], Any], item: int, shape: tuple[int, int, int] | None) -> Any:
    return _convert_image(load(), item, shape)


def _list_images(images: Any, shape: tuple[int, int, int] | None) -> list[Any]:
    if isinstance(images, torch.utils.data.DataLoader):
        raise UserError(
            "images: give the DataLoader's `dataset`, since a loader may shuffle or skip"
        )
    if isinstance(images, pd.DataFrame):
        raise UserError("images: give a DataFrame's column of paths, and its labels as `labels`")
    if not isinstance(images, Iterable | Image.Image if shape else Iterable):
        raise UserError(
            f"images: must be an array, a list, a Dataset or a path, not {images!r:.60}"
        )
    if shape:
        return [Path(e) if isinstance(e, str | PathLike) else e for e in each_image(images, shape)]
    return [_image(image, item) for item, image in enumerate(images)]


def _find_group_column(contents: Contents, group: str | None) -> str | None:
    if group is None:
        return next(filter(names.is_group, contents.columns), None)
    if group != NO_GROUPS and group not in contents.columns:
        raise UserError(f"group: give one value for each image, not the name {group!r}")
    return None if group == NO_GROUPS else group


def source(
    images: Any,
    labels: Any = None,
    groups: Any = None,
    shape: tuple[int, int, int] | None = None,
    labelled: bool | None = True,
) -> Path | Listing:
    """A path stays one, for the commands to read. A model's `shape` tells which axis is which.
    `labelled` is as in `list_source`."""
    if isinstance(images, str | PathLike):
        if labels is not None or not isinstance(groups, str | None):
            raise UserError(f"{images} brings its own labels and groups; `group` names a column")
        return Path(images)
    contents, reads_labels = Contents(), labelled is not False
    if is_dataset(images) or isinstance(images, Iterator):
        contents = read_dataset(images, needs_metadata=reads_labels)
        listed: list[Any] = [
            partial(_load_converted, load, item, shape) for item, load in enumerate(contents.images)
        ]
    else:
        listed = _list_images(images, shape)
    if not listed or (labelled and labels is None and not contents.labels):
        raise UserError("labels: give one for each image" if listed else "images: there are none")
    within_limit(SOURCE_NAME, count := len(listed))
    items = [str(each if isinstance(each, Path) else k) for k, each in enumerate(listed)]
    if not reads_labels:
        return Listing(SOURCE_NAME, items, listed)
    notes, ambiguous = list[str](), frozenset[str]()
    words = contents.labels if labels is None else to_words(labels, "labels", count, range(count))
    if labels is not None or not contents.are_named:
        words, ambiguous = parse_labels(words, notes)
    column = _find_group_column(contents, groups) if isinstance(groups, str | None) else None
    values = contents.columns[column] if column else None if isinstance(groups, str) else groups
    group_words = (
        []
        if values is None
        else to_words(values, "group", count, unlabelled(words or [""] * count))
    )
    others: Columns = [
        (title, cells) for title, cells in contents.columns.items() if title != column
    ]
    with naming(SOURCE_NAME, UserError):
        splits = split_column(others, "item {}".format, words) if words else []
    if groups is None:
        group_words = infer_groups(others, words, group_words, splits, notes)
    return Listing(SOURCE_NAME, items, listed, words, group_words, splits, notes, [], ambiguous)


def as_images(
    images: Any,
    labels: Any,
    group: Any,
    pixels: int | None,
    whole: bool,
    intensity_range: Sequence[float] | None,
    out: Place | None,
    labelled: bool | None = True,
) -> Images:
    """Without an `out`, what is stored of them lasts as long as this process."""
    column, store = group if isinstance(group, str) else None, None if out else lasting("store")
    listed = source(images, labels, group, labelled=labelled)
    return Images(listed, column, plain(pixels), store, bool(whole), plain(intensity_range))
