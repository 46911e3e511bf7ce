"""A data set in its three parts, and the training subsets drawn from it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.errors import UserError

CARVED = 0.2
_PARTS = ("train", "validation", "test", "unlabelled")
_OTHERS = ("clusters", "test_groups", "folds", "names", "fingerprints")
_FOLD_PARTS = ("train", "unlabelled")


class Split(NamedTuple):
    images: NDArray[Any]  # (items, channels, height, width): uint8, or float32 in 0..1
    labels: NDArray[np.int64]

    def take(self, items: NDArray[np.intp] | slice) -> "Split":
        return Split(self.images[items], self.labels[items])


@dataclass(frozen=True)
class Splits:
    """`validation` may be empty. Training items with the same one of `clusters` belong together,
    and so do test items with the same one of `test_groups`.

    With `folds`, all items are in `train`, and `fold` gives the splits that a trial sees. The label
    of an `unlabelled` image is the fold whose test images it belongs with, or -1. `names` is JSON,
    as bytes: what the source calls the tested items, and then the unlabelled ones.
    `fingerprints` are the records of the labelled items, in the order of the splits, as bytes.
    A fold with a preprocessing of its own has `fold_images`: the training ones, and any unlabelled.
    """

    train: Split
    validation: Split
    test: Split
    clusters: NDArray[np.int64] | None = None
    test_groups: NDArray[np.int64] | None = None
    folds: NDArray[np.int64] | None = None
    unlabelled: Split | None = None
    names: NDArray[np.uint8] | None = None
    fingerprints: NDArray[np.uint8] | None = None
    fold_images: Mapping[int, Sequence[NDArray[Any]]] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Of all that a trial sees, so that studies on the same data share their trials."""
        hasher = hashlib.sha256()
        for array in (
            replace(self, test_groups=None, names=None, fingerprints=None).arrays().values()
        ):
            hasher.update(f"{array.dtype}{array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).reshape(-1).data)
        return hasher.hexdigest()

    def arrays(self) -> dict[str, NDArray[Any]]:
        found = {
            f"{part}.{name}": array
            for part in _PARTS
            if getattr(self, part)
            for name, array in getattr(self, part)._asdict().items()
        }
        for fold, images in sorted(self.fold_images.items()):
            found |= {
                f"fold_{fold}.{part}": array
                for part, array in zip(_FOLD_PARTS, images, strict=False)
            }
        more = {name: getattr(self, name) for name in _OTHERS}
        return found | {name: array for name, array in more.items() if array is not None}

    @staticmethod
    def of(arrays: Mapping[str, NDArray[Any]]) -> "Splits":
        parts: dict[str, Any] = {
            part: Split(arrays[f"{part}.images"], arrays[f"{part}.labels"])
            for part in _PARTS
            if part != "unlabelled" or f"{part}.images" in arrays
        }
        parts |= {name: arrays.get(name) for name in _OTHERS}
        fold_count = int(arrays["folds"].max()) + 1 if "folds" in arrays else 0
        names = {
            fold: [f"fold_{fold}.{part}" for part in _FOLD_PARTS] for fold in range(fold_count)
        }
        fold_images = {
            fold: [arrays[name] for name in each if name in arrays]
            for fold, each in names.items()
            if each[0] in arrays
        }
        return Splits(**parts, fold_images=fold_images)

    @property
    def items(self) -> list[str]:
        """The `names`. In a published data set, an item's place is its name."""
        given = self.names is not None and json.loads(self.names.tobytes())
        return given or [f"test image {place}" for place in range(len(self.test.labels))]

    def fold(self, number: int | None) -> "Splits":
        """With that fold as the test set, and the others to train."""
        if number is None or self.folds is None:
            return self
        rest, held = (np.flatnonzero((self.folds == number) == each) for each in (False, True))
        train, others = self.train, self.unlabelled
        if images := self.fold_images.get(number):
            train, others = (
                train._replace(images=images[0]),
                others and others._replace(images=images[1]),
            )
        others = others and others.take(np.flatnonzero(others.labels != number))
        clusters = None if self.clusters is None else self.clusters[rest]
        return Splits(
            train.take(rest), self.validation, train.take(held), clusters, unlabelled=others
        )

    def list_training_items(self, n_train: int, seed: int, fold: int | None) -> NDArray[np.intp]:
        """Return the indices in `train` of a trial's labels."""
        pool = np.arange(len(self.train.labels))
        pool = pool if fold is None or self.folds is None else pool[self.folds != fold]
        return pool[stratified_order(self.train.labels[pool], seed)[:n_train]]

    def drawn(self, n_train: int, seed: int) -> tuple[Split, NDArray[np.int64] | None]:
        """All of a trial's training labels, and their clusters."""
        items = stratified_order(self.train.labels, seed)[:n_train]
        return self.train.take(items), None if self.clusters is None else self.clusters[items]

    def subset(self, n_train: int, seed: int) -> tuple[Split, Split]:
        """What a trial trains and validates on.

        With no validation split, a fifth of its own labels are held out, in whole clusters and
        never the last of a class.
        """
        items = stratified_order(self.train.labels, seed)[:n_train]
        if len(self.validation.labels):
            return self.train.take(items), self.validation
        labels = self.train.labels[items]
        cluster = items if self.clusters is None else self.clusters[items]
        members: dict[int, list[int]] = {}
        for place, each in enumerate(cluster.tolist()):
            members.setdefault(each, []).append(place)
        left, held, count = np.bincount(labels), np.zeros(len(items), bool), 0
        for own in members.values():  # in a stratified order
            taken = np.bincount(labels[own], minlength=len(left))
            fits = count + len(own) / 2 <= len(items) * CARVED or not count
            if fits and (taken < left.clip(min=1)).all():
                held[own], left, count = True, left - taken, count + len(own)
        if not count:
            raise UserError(
                f"sizes: {n_train} labels cannot be split to train and to validate, with each "
                "class trained and each group whole; use a larger size"
            )
        return self.train.take(items[~held]), self.train.take(items[held])


def stratified_order(labels: NDArray[np.int64], seed: int) -> NDArray[np.intp]:
    """A random order whose every prefix has each class in about its share of the whole.

    Prefixes are the training subsets, so they are nested across sizes and fixed by the seed alone.
    One item of each class comes first.
    """
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    due = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[shuffled] == label)
        due[members] = np.arange(len(members)) / len(members)
    return shuffled[np.argsort(due, kind="stable")]
