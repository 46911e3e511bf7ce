"""Share a user's items among the splits, so that no group and no repeated image lies in two."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from symnets.pipeline.data.own.classes import meaning
from symnets.pipeline.data.own.listing import Listing, some
from symnets.pipeline.errors import UserError

Numbers = NDArray[np.int64]

PARTS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
LEFT_OUT = -1
_MAX_NEW_SHARE = 0.25  # of the images that are new to a saved model, for each held-out split
_SEED = 2009  # part of what the prepared data is


def number(values: Sequence[object]) -> Numbers:
    """Equal values get equal numbers, in the order in which they first appear."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def join(numbers: Numbers, pairs: Sequence[tuple[int, int]] | Numbers) -> Numbers:
    """Numbered again, so that the two items of each pair, and all their equals, are equal."""
    if not len(pairs):
        return numbers
    ends = numbers[np.array(pairs)].T
    links = coo_array((np.ones(len(pairs)), tuple(ends)), shape=(len(numbers),) * 2)
    return number(connected_components(links, directed=False)[1][numbers].tolist())


def firsts(numbers: Numbers) -> Numbers:
    """For each item, the first with its number."""
    found: Numbers = np.unique(numbers, return_index=True)[1][numbers]
    return found


def _group_numbers(groups: Sequence[str]) -> Numbers:
    """`P7` and `p7`, or `7` and `7.0`, are one patient. An item without a group is alone."""
    meanings = {group: meaning(group) for group in set(groups)}
    return number([meanings[group] if group else (item,) for item, group in enumerate(groups)])


def clusters(copies: Numbers, groups: Sequence[str]) -> Numbers:
    """Items that are copies or share their group, or are linked through others that do."""
    if not groups:
        return copies
    return join(copies, np.stack([np.arange(len(copies)), firsts(_group_numbers(groups))], axis=1))


def _deal(
    labels: Numbers, cluster: Numbers, shares: NDArray[np.float64], spread: bool = False
) -> Numbers:
    """Largest first, each cluster goes to the split that is most short of its classes. On a tie
    that is the first or, to `spread` them, the smallest."""
    sizes, totals = np.bincount(cluster), np.bincount(labels)
    order = np.random.default_rng(_SEED).permutation(len(sizes))
    members = np.split(np.argsort(cluster, kind="stable"), sizes.cumsum()[:-1])
    wanted = (shares[:, None] * totals).clip(min=1e-9)
    held, parts = np.zeros_like(wanted), np.empty_like(labels)
    for chosen in order[np.argsort(-sizes[order], kind="stable")]:
        own = labels[members[chosen]]
        fullness = np.where(shares > 0, (held[:, own] / wanted[:, own]).sum(1), np.inf)
        fullness += spread * 1e-9 * held.sum(1) / len(labels)
        parts[members[chosen]] = part = fullness.argmin()
        np.add.at(held[part], own, 1)
    return parts


def _given(listing: Listing, copies: Numbers, notes: list[str]) -> Numbers:
    """The source's own splits. An image that is in two is kept only in the later."""
    parts = np.array([PARTS.index(split) for split in listing.splits])
    if TRAIN not in parts:
        raise UserError(f"{listing.source}: it has no train split")
    first = firsts(_group_numbers(listing.groups))
    for item in np.flatnonzero(parts[: len(first)] != parts[first])[:1].tolist():
        raise UserError(
            f"{listing.source}: group {listing.groups[item]!r} is in both "
            f"{listing.splits[first[item]]} and {listing.splits[item]}; keep each group in one "
            "split, give no splits, or set `group` to none"
        )
    if TEST not in parts and VALIDATION in parts:
        notes.append("There is no test split, so the validation split serves as one.")
        parts[parts == VALIDATION] = TEST
    latest = np.zeros(len(parts), np.int64)
    np.maximum.at(latest, copies, parts)
    if leaked := [listing.items[item] for item in np.flatnonzero(parts < latest[copies])]:
        notes.append(f"Left out, as copies of validation or test images: {some(leaked)}.")
    return np.where(parts < latest[copies], LEFT_OUT, parts)


def _move_untrained_classes(
    labels: Numbers, cluster: Numbers, parts: Numbers, pool: NDArray[np.bool_]
) -> None:
    """A cluster of several classes may have taken the only images of one out of training."""
    for label in np.setdiff1d(labels[pool], labels[parts == TRAIN]):
        if not (parts[labels == label] == TRAIN).any():
            parts[pool & (cluster == cluster[pool & (labels == label)][0])] = TRAIN


def assign(
    listing: Listing,
    labels: Numbers,
    copies: Numbers,
    cluster: Numbers,
    shares: tuple[float, float],
    notes: list[str],
    is_known: NDArray[np.bool_] | None = None,
) -> Numbers:
    """Each item's part. `shares` are for validation and test, where the source lacks that split.

    No cluster is held out if it has an item that `is_known` to the model that training starts from.
    """
    parts = _given(listing, copies, notes) if listing.splits else np.zeros_like(labels)
    held_out = [share * (part not in parts) for part, share in enumerate(shares, VALIDATION)]
    if any(held_out):
        pool = free = parts == TRAIN
        if is_known is not None:
            pool = free & ~np.isin(cluster, cluster[is_known])
            growth = free.sum() / max(1, pool.sum())
            held_out = [min(share * growth, max(share, _MAX_NEW_SHARE)) for share in held_out]
        if pool.any():
            every = np.array([1 - sum(held_out), *held_out])
            parts[pool] = _deal(labels[pool], number(cluster[pool].tolist()), every)
            _move_untrained_classes(labels, cluster, parts, pool)
    return parts


def folds(listing: Listing, labels: Numbers, cluster: Numbers, count: int) -> Numbers:
    """Each item's fold. None is empty, and without any one, each class can train and validate."""
    dealt = _deal(labels, cluster, np.full(count, 1 / count), spread=True)
    apart = np.unique(np.stack([labels, dealt, cluster]), axis=1)
    counts = np.zeros((labels.max() + 1, count), np.int64)
    np.add.at(counts, (apart[0], apart[1]), 1)
    unit = "groups" if listing.groups else "different images"
    if not counts.sum(0).all():
        raise UserError(
            f"{listing.source}: folds: {count} are too many for its {cluster.max() + 1} {unit}"
        )
    if len(small := np.flatnonzero(counts.sum(1) - counts.max(1) < 2)):
        names = [repr(listing.labels[int(np.argmax(labels == k))]) for k in small]
        raise UserError(
            f"{listing.source}: too small for {count} folds: class {some(names)}. Outside any one "
            f"fold, each class needs two {unit}"
        )
    return dealt


def check_classes(
    listing: Listing,
    classes: Sequence[str],
    labels: Numbers,
    parts: Numbers,
    notes: list[str],
    needs_test: bool,
) -> None:
    """Each class needs a training image. One that has no test image is named in `notes`."""
    train_counts, test_counts = (
        np.bincount(labels[parts == part], minlength=len(classes)) for part in (TRAIN, TEST)
    )
    if untrained := [repr(classes[label]) for label in np.flatnonzero(train_counts == 0).tolist()]:
        raise UserError(
            f"{listing.source}: no training image is left for class {some(untrained)}; add one "
            "that is no copy of a test image, or remove the class"
        )
    if needs_test and not test_counts.any():
        unit = "groups" if listing.groups else "different images"
        raise UserError(
            f"{listing.source}: too small to split: no class has enough {unit} for one to be "
            "tested. Copies of an image count as one, also if turned or mirrored"
        )
    if test_counts.any() and (
        untested := [repr(classes[label]) for label in np.flatnonzero(test_counts == 0).tolist()]
    ):
        notes.append(f"The test error leaves out class {some(untested)}, which has no test image.")
