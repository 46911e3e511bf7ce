"""torch and Hugging Face data sets, read one item at a time."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import ChainDataset

from symnets.images.pillow_files import find_original_path
from symnets.pipeline.api.class_names import name_labels, resolve_owner
from symnets.pipeline.api.dataset_items import ItemLayout, is_indexable
from symnets.pipeline.api.labels import to_words
from symnets.pipeline.data.own.listing import within_limit

SOURCE_NAME = Path("images")


@dataclass
class Contents:
    """`images` has a function that loads each item's image. `labels` is empty if the items have
    none, and `are_named` if a vocabulary gave them. `columns` are the items' other plain values."""

    images: list[Callable[[], Any]] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    are_named: bool = False
    columns: dict[str, list[str]] = field(default_factory=dict)


class Spool:
    """A temporary file for images that can be iterated only once. Only this process can open it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def store_image(self, image: Any) -> Callable[[], Any]:
        """Return a function that loads `image` again."""
        if isinstance(image, Image.Image):
            image = find_original_path(image) or image
        elif isinstance(image, torch.Tensor):
            image = image.detach().cpu().clone()  # a view would be stored with all of its storage
        offset = self._file.seek(0, 2)
        pickle.dump(image, self._file, pickle.HIGHEST_PROTOCOL)
        return partial(self._load_image, offset)

    def _load_image(self, offset: int) -> Any:
        with self._lock:
            self._file.seek(offset)
            return pickle.load(self._file)


def _iterate_without_images(dataset: Any, layout: ItemLayout) -> Iterable[Any]:
    """A Hugging Face data set can leave its images undecoded, unless it has a transform."""
    if (
        hasattr(dataset, "remove_columns")
        and dataset.format["type"] != "custom"
        and len(dataset.column_names) > 1
    ):
        rows: Iterable[Any] = dataset.remove_columns([layout.image_key])
        return rows
    return (dataset[index] for index in range(len(dataset)))


def _add_metadata(contents: Contents, raw_labels: list[Any], item: Any, layout: ItemLayout) -> None:
    raw_labels += [
        label.detach().cpu().numpy().copy() if torch.is_tensor(label) else label
        for label in layout.get_labels(item)
    ]
    for key, value in layout.get_columns(item).items():
        contents.columns.setdefault(key, []).append(value)


def _concatenate_contents(parts: list[Contents]) -> Contents:
    shared = set.intersection(*(set(part.columns) for part in parts))
    return Contents(
        [image for part in parts for image in part.images],
        [label for part in parts for label in part.labels],
        all(part.are_named for part in parts),
        {
            key: [value for part in parts for value in part.columns[key]]
            for key in parts[0].columns
            if key in shared
        },
    )


def read_dataset(dataset: Any, needs_metadata: bool) -> Contents:
    """List the items of `dataset`. No image is kept in memory."""
    if isinstance(dataset, Mapping):  # a Hugging Face `DatasetDict`
        parts = [read_dataset(part, needs_metadata) for part in dataset.values()]
        for name, part in zip(dataset, parts, strict=True):
            part.columns["split"] = [str(name)] * len(part.images)
        return _concatenate_contents(parts)
    if isinstance(dataset, ChainDataset):
        return _concatenate_contents(
            [read_dataset(part, needs_metadata) for part in dataset.datasets]
        )
    contents, raw_labels, layout = Contents(), list[Any](), ItemLayout()
    if not is_indexable(dataset):
        spool = Spool()
        for item in dataset:
            layout = layout if contents.images else ItemLayout.detect(item, dataset)
            contents.images.append(spool.store_image(layout.get_image(item)))
            _add_metadata(contents, raw_labels, item, layout)
            within_limit(SOURCE_NAME, len(contents.images))
    elif len(dataset):
        within_limit(SOURCE_NAME, len(dataset))
        layout, lock = ItemLayout.detect(dataset[0], resolve_owner(dataset, 0)[0]), threading.Lock()

        def load_image(index: int) -> Any:
            with lock:  # a data set need not be thread-safe
                return layout.get_image(dataset[index])

        contents.images = [partial(load_image, index) for index in range(len(dataset))]
        for item in _iterate_without_images(dataset, layout) if needs_metadata else ():
            _add_metadata(contents, raw_labels, item, layout)
    count = len(contents.images)
    contents.columns = {
        key: values for key, values in contents.columns.items() if len(values) == count
    }
    if raw_labels and needs_metadata:
        labels = to_words(raw_labels, "labels", count, range(count))
        names = name_labels(dataset, range(count), labels, layout)
        contents.labels, contents.are_named = names or labels, names is not None
    return contents
