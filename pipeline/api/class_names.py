"""The names of a data set's classes, through any wrappers and transforms of its labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from symnets.pipeline.api.dataset_items import ItemLayout, is_dataset, is_indexable
from symnets.pipeline.api.labels import to_words
from symnets.pipeline.data.own.arrays import are_class_indices, name_class_indices
from symnets.pipeline.errors import UserError

_PROBE_COUNT = 32  # items on which a wrapper's labels are compared with those that it wraps


def _read_vocabulary(dataset: Any, label_key: str | None) -> dict[int, str] | None:
    """Return the class of each index that the items of `dataset` itself have as labels."""
    features = getattr(dataset, "features", None)
    names = (
        getattr(features.get(label_key), "names", None) if isinstance(features, Mapping) else None
    )
    names = getattr(dataset, "classes", None) if names is None else names
    if isinstance(class_to_idx := getattr(dataset, "class_to_idx", None), Mapping):
        pairs = [(int(index), str(name)) for name, index in class_to_idx.items()]
    elif names is not None:
        pairs = list(enumerate(map(str, names)))
    else:
        return None
    if transform := getattr(dataset, "target_transform", None):
        pairs = list(_transform_indices(pairs, transform))
    return (
        dict(pairs) if pairs and len(dict(pairs)) == len(pairs) else None
    )  # not if classes were merged


def _transform_indices(
    pairs: list[tuple[int, str]], transform: Callable[[int], Any]
) -> Iterator[tuple[int, str]]:
    for index, name in pairs:
        try:
            (word,) = to_words([transform(index)], "target_transform", 1, {0})
            yield int(word), name
        except (LookupError, TypeError, ValueError, UserError):  # it drops this class, or names it
            continue


def _find_wrapped(dataset: Any) -> Any:
    wrapped = [value for value in getattr(dataset, "__dict__", {}).values() if is_dataset(value)]
    return wrapped[0] if len(wrapped) == 1 else None


def resolve_owner(dataset: Any, index: int) -> tuple[Any, int]:
    """Follow torch's wrappers to the data set that holds the item, and its index there."""
    while not hasattr(dataset, "classes"):  # which a user may have set on a wrapper
        if isinstance(dataset, Subset) and type(dataset).__getitem__ is Subset.__getitem__:
            dataset, index = dataset.dataset, int(dataset.indices[index])
            index %= len(dataset)
        elif (
            isinstance(dataset, ConcatDataset)
            and type(dataset).__getitem__ is ConcatDataset.__getitem__
        ):
            part = int(np.searchsorted(dataset.cumulative_sizes, index, side="right"))
            dataset, index = (
                dataset.datasets[part],
                index - (part and dataset.cumulative_sizes[part - 1]),
            )
        else:
            break
    return dataset, index


def _name_own_labels(
    dataset: Any, indices: Sequence[int], labels: list[str], layout: ItemLayout
) -> list[str] | None:
    """Return the class names of the items at `indices`, or `None` if they have none."""
    if not are_class_indices(labels):
        return None
    if vocabulary := _read_vocabulary(dataset, layout.label_key):
        try:
            return name_class_indices(labels, vocabulary)
        except ValueError:  # the labels are not indices into it
            return None
    wrapped = _find_wrapped(dataset)
    if wrapped is None or not is_indexable(wrapped) or not len(wrapped):
        return None
    inner_layout = ItemLayout.detect(wrapped[0], wrapped)
    if isinstance(dataset, Subset):
        indices = [int(dataset.indices[index]) for index in indices]
    elif not is_indexable(dataset) or len(dataset) != len(wrapped):
        return _name_by_only_vocabulary(wrapped, labels, inner_layout)
    step = max(1, len(indices) // _PROBE_COUNT)
    probes = [
        label for index in indices[::step] for label in inner_layout.get_labels(wrapped[index])
    ]
    if probes and to_words(probes, "labels", len(probes), range(len(probes))) == labels[::step]:
        return name_labels(wrapped, indices, labels, inner_layout)
    return None  # the wrapper has labels of its own


def _name_by_only_vocabulary(
    wrapped: Any, labels: list[str], layout: ItemLayout
) -> list[str] | None:
    """A wrapper that filters or streams its items may have numbered their classes again. It has not
    if it uses the last index."""
    vocabulary = _read_vocabulary(resolve_owner(wrapped, 0)[0], layout.label_key)
    if not vocabulary:
        return None
    if str(max(vocabulary)) in labels and set(labels) <= {"", "-1", *map(str, vocabulary)}:
        return name_class_indices(labels, vocabulary)
    if any(name.isdecimal() and int(name) != index for index, name in vocabulary.items()):
        raise UserError(
            "images: its labels may be class indices or class names, since it wraps a data set "
            "whose classes are named by numbers; give it an attribute `classes`, or pass `labels`"
        )
    return None


def name_labels(
    dataset: Any, indices: Sequence[int], labels: list[str], layout: ItemLayout
) -> list[str] | None:
    """As `_name_own_labels`, through torch's wrappers. Each part has its own vocabulary."""
    parts: dict[int, tuple[Any, list[int], list[int]]] = {}
    for position, index in enumerate(indices):
        owner, own_index = resolve_owner(dataset, index)
        _, positions, own_indices = parts.setdefault(id(owner), (owner, [], []))
        positions.append(position)
        own_indices.append(own_index)
    named, is_any_named = list(labels), False
    for owner, positions, own_indices in parts.values():
        own_labels = [labels[position] for position in positions]
        names = _name_own_labels(owner, own_indices, own_labels, layout)
        is_any_named = is_any_named or names is not None
        for position, name in zip(positions, names or (), strict=False):
            named[position] = name
    return named if is_any_named else None
