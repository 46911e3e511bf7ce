"""From a user's source to the arrays of a study."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from symnets.images.duplicates import (
    MAX_CLUSTER_SIZE,
    Duplicates,
    find_duplicates,
    match_known_images,
)
from symnets.images.fingerprints import Thumbnails, make_thumbnails
from symnets.images.preprocessing import Preprocessing, describe_lost_objects, to_floats
from symnets.images.straying import Stray
from symnets.pipeline.catalogue import DatasetInfo, FoldVariant
from symnets.pipeline.data.census import has_rare_class, is_unbalanced
from symnets.pipeline.data.own import classes, splitting, survey
from symnets.pipeline.data.own.augmented_names import join_augmented_copies
from symnets.pipeline.data.own.listing import Listing, some
from symnets.pipeline.data.own.loading import for_each, judge
from symnets.pipeline.data.own.splitting import Numbers
from symnets.pipeline.data.own.survey import Form, Survey
from symnets.pipeline.data.splits import Split, Splits
from symnets.pipeline.errors import UserError

if TYPE_CHECKING:
    from symnets.saved.predictor import Predictor

MAX_BYTES = 16_000_000_000  # of the prepared arrays
FOLDS, FEW_TESTED = 5, 100
MOST_UNLABELLED = 1_000  # that are prepared. More take time, and add little


@dataclass(frozen=True, slots=True)
class _Seen:
    form: Form
    thumbnails: Thumbnails
    stray: Stray | None
    loses_object: bool


def _read(
    listing: Listing, how: Preprocessing, used_bytes: int = 0
) -> tuple[NDArray[Any], list[_Seen]]:
    kind = np.dtype(np.float32 if how.levels else np.uint8)
    if (
        needed := used_bytes + len(listing.items) * math.prod(how.shape) * kind.itemsize
    ) > MAX_BYTES:
        raise UserError(
            f"{listing.source}: the images would take {needed / 1e9:.0f} GB, and the limit is "
            f"{MAX_BYTES / 1e9:.0f} GB; set a smaller size"
        )
    images = np.empty((len(listing.items), *how.shape), kind)

    def read(item: int) -> _Seen:
        picture = how.read(listing.images[item])
        planes, stray = how.apply(picture)
        if planes.dtype != kind:
            planes = to_floats(planes) if how.levels else (255 * planes).round()
        images[item] = planes
        return _Seen(Form.of(picture), make_thumbnails(picture), stray, how.loses_object(picture))

    return images, list(for_each(listing, read))


def _note_two_labels(listing: Listing, same: Numbers, labels: Numbers, notes: list[str]) -> None:
    firsts = splitting.firsts(same)
    pairs = [
        " and ".join(f"{listing.items[k]} ({listing.labels[k]!r})" for k in (firsts[item], item))
        for item in np.flatnonzero(labels != labels[firsts])
    ]
    if pairs:
        notes.append(
            f"The same image, perhaps turned or mirrored, has two labels: {some(pairs, 10)}. "
            "Each is kept as it is."
        )


def _sort_in_place(images: NDArray[Any], order: Numbers) -> None:
    """`images[:] = images[order]`, without a second copy of them all."""
    sources = order.tolist()
    for start in range(len(sources)):
        if sources[start] != start:
            first, place = images[start].copy(), start
            while sources[place] != start:
                source = sources[place]
                images[place], sources[place], place = images[source], place, source
            images[place], sources[place] = first, place


def _same_arrays(one: Preprocessing, other: Preprocessing) -> bool:
    def deciding(how: Preprocessing) -> object:
        return (
            how.shape,
            replace(how.framing, cluttered=False),
            how.levels and replace(how.levels, contrast=0),
        )

    return deciding(one) == deciding(other)


def _describe_duplicates(duplicates: Duplicates, has_groups: bool) -> list[str]:
    notes, sizes = [], np.bincount(duplicates.clusters)
    if duplicates.clusters.max() < duplicates.exact.max():
        notes.append(
            f"{sizes[sizes > 1].sum():,} images are duplicates or near-duplicates, in "
            f"{(sizes > 1).sum():,} sets. Each set stays in one split."
        )
    if duplicates.chained_count and not has_groups:
        notes.append(
            f"{duplicates.chained_count:,} images form sequences of over {MAX_CLUSTER_SIZE} "
            "near-duplicates, as the frames of a video do. Give each sequence a `group`, or the "
            "error will be too low."
        )
    return notes


def _describe_preprocessing(
    listing: Listing, seen: Sequence[_Seen], how: Preprocessing
) -> list[str]:
    notes = []
    if how.shape[0] == 4 and any(
        each.form.mask is not None and not each.form.unmarked for each in seen
    ):
        notes.append("The files call their fourth band alpha, but it is no mask, so it is data.")
    if words := how.framing.words():
        notes.append(
            f"For every model the images are {words}. To keep them as they are, set `whole`."
        )
    if how.framing.cluttered:
        notes.append(
            "That crop removes other objects from some images. They are typical of no class."
        )
    if cropped := [listing.where(item) for item, each in enumerate(seen) if each.loses_object]:
        notes.append(describe_lost_objects(cropped))
    return notes


def _read_unlabelled(
    listing: Listing,
    others: Listing,
    seen: Sequence[_Seen],
    held: Numbers,
    how: Preprocessing,
    has_folds: bool,
) -> tuple[Split, Listing]:
    """Some of the `others`, and their listing. Each gets the fold in which any copy of it, or its
    group, is `held` out, or else -1. One that would get several, or any without folds, is left
    out."""
    free = [k for k in range(len(others.items)) if others.splits[k : k + 1] in ([], ["train"])]
    others, kept = others.take(survey.spread(free, MOST_UNLABELLED)), np.flatnonzero(held >= 0)
    images, own = _read(others, how)
    every = [*(seen[k] for k in kept.tolist()), *own]
    copies = find_duplicates([each.thumbnails for each in every]).clusters
    cluster = splitting.clusters(copies, listing.take(kept.tolist()).groups + others.groups)
    first, last = np.full(len(every), len(held)), np.full(len(every), -1)
    np.minimum.at(first, cluster[: len(kept)], held[kept])
    np.maximum.at(last, cluster[: len(kept)], held[kept])
    clear = np.flatnonzero((first >= last if has_folds else last < 0)[cluster[len(kept) :]])
    return Split(images, last[cluster[len(kept) :]]).take(clear), others.take(clear.tolist())


def _read_fold_variants(
    listings: Sequence[Listing], choices: Sequence[Preprocessing], used_bytes: int
) -> dict[int, list[NDArray[Any]]]:
    """Return the arrays of the `listings` for each fold whose choice gives other ones than the
    first's."""
    variants: dict[int, list[NDArray[Any]]] = {}
    for fold, how in enumerate(choices):
        if not _same_arrays(how, choices[0]):
            earlier = (
                arrays for other, arrays in variants.items() if _same_arrays(how, choices[other])
            )
            variants[fold] = next(earlier, []) or [
                _read(listing, how, used_bytes)[0] for listing in listings
            ]
            used_bytes += sum(array.nbytes for array in variants[fold])
    return variants


def _folds(
    listing: Listing, labels: Numbers, cluster: Numbers, count: int | None, tested: int
) -> Numbers | None:
    """Unless a `count` is given, there are some where too few images would be `tested`."""
    if count is None and not listing.splits and tested < FEW_TESTED:
        with suppress(UserError):  # a class is too small for them, so one split must do
            return splitting.folds(listing, labels, cluster, FOLDS)
    return splitting.folds(listing, labels, cluster, count) if count and count > 1 else None


def prepare(
    whole_listing: Listing,
    size: int | None,
    shares: tuple[float, float],
    like: "Predictor | None" = None,
    whole: bool = False,
    folds: int | None = 1,
    intensity_range: Sequence[float] | None = None,
    needs_test: bool = True,
) -> tuple[Splits, DatasetInfo]:
    """`shares` are of validation and test, for a source that lacks that split. With several
    `folds`, any splits of its own are set aside. With `None`, its size decides. Each fold's
    preprocessing is chosen from its own training images.

    For a model to go on with, the classes and the preprocessing are those of its predictor, `like`.
    """
    listing, others = whole_listing.parted()
    notes = list(listing.notes)
    if not listing.items:
        raise UserError(
            f"{listing.source}: no image has a label; `symnets suggest` says which to label first"
        )
    names, labels = classes.find(listing, notes, like.classes if like else ())
    if folds and folds > 1:
        notes += ["Its own splits are set aside, for the folds."] * bool(listing.splits)
        listing, shares = replace(listing, splits=[]), (0, 0)
    numbers = classes.among(listing, names, like.classes) if like else np.arange(len(names))
    surveyor = Survey(
        replace(listing, labels=[names[label] for label in labels]), size, whole, intensity_range
    )
    guess = like.preprocess if like else surveyor.guess()
    images, seen = _read(listing, guess)
    duplicates = find_duplicates([each.thumbnails for each in seen], labels)
    duplicates = duplicates._replace(clusters=join_augmented_copies(duplicates.clusters, listing))
    _note_two_labels(listing, duplicates.exact, labels, notes)
    cluster, is_known = splitting.clusters(duplicates.clusters, listing.groups), None
    if like and like.training_images:
        is_known = match_known_images(duplicates.fingerprints, like.training_images.records)
    parts = splitting.assign(listing, labels, duplicates.clusters, cluster, shares, notes, is_known)
    notes += _describe_duplicates(duplicates, bool(listing.groups))
    dealt = _folds(listing, labels, cluster, folds, int((parts == splitting.TEST).sum()))
    parts = parts if dealt is None else np.zeros_like(parts)
    splitting.check_classes(
        listing, names, labels, parts, notes, needs_test and shares[1] > 0 and dealt is None
    )

    order = np.argsort(parts, kind="stable")
    ends = np.searchsorted(parts[order], range(len(splitting.PARTS) + 1))
    spans = [slice(ends[k], ends[k + 1]) for k in range(len(splitting.PARTS))]
    trained = (
        [order[spans[0]]]
        if dealt is None
        else [np.flatnonzero(dealt != fold) for fold in range(dealt.max() + 1)]
    )
    choices = [
        guess if like else surveyor.choose({k: seen[k].form for k in items.tolist()})
        for items in trained
    ]
    fingerprints = duplicates.fingerprints
    if not _same_arrays(how := choices[0], guess):
        del images
        images, seen = _read(listing, how)
        fingerprints["key"] = [
            each.thumbnails.key for each in seen
        ]  # a JPEG's depends on its scale
    elif how.framing != guess.framing:
        losses = for_each(listing, lambda item: how.loses_object(how.read(listing.images[item])))
        seen = [replace(each, loses_object=loss) for each, loss in zip(seen, losses, strict=True)]
    for span in spans:
        strays = {item: seen[item].stray for item in order[span].tolist()}
        notes += judge(listing, strays, how, strict=bool(like))
    notes += _describe_preprocessing(listing, seen, how)

    unlabelled, offered = None, others.take(())
    if set(others.splits or ["train"] * len(others.items)) & {"train"}:
        held = np.where(parts > splitting.TRAIN, 0, -1) if dealt is None else dealt
        unlabelled, offered = _read_unlabelled(listing, others, seen, held, how, dealt is not None)
    variants = _read_fold_variants(
        [listing, offered] if offered.items else [listing], choices, images.nbytes
    )
    if any(
        each.framing.words() != how.framing.words() or each.shape != how.shape for each in choices
    ):
        notes.append(
            "Each fold's crop and resolution come from its own training images, and they differ. "
            "These are the first's."
        )

    _sort_in_place(images, order)
    train, validation, test = (Split(images[span], numbers[labels[order][span]]) for span in spans)
    name, tested = listing.source.resolve().name, order[spans[2 if dealt is None else 0]]
    counts = np.bincount(labels)
    info = DatasetInfo(
        description=f"{name}: {len(labels):,} images in {len(names)} classes.",
        reader="",
        files=(),
        train=len(train.labels) - (0 if dealt is None else int(np.bincount(dealt).min())),
        validation=len(validation.labels),
        test=len(tested),
        image_shape=how.shape,
        n_classes=len(like.classes if like else names),
        claim=None,
        classes=like.classes if like else tuple(names),
        levels=how.levels,
        framing=how.framing,
        unbalanced=is_unbalanced(counts),
        has_rare_class=has_rare_class(np.bincount(labels[parts == splitting.TRAIN])),
        notes=tuple(notes),
        folds=0 if dealt is None else int(dealt.max()) + 1,
        unlabelled=len(offered.items),
        fold_variants=tuple(
            FoldVariant(fold, each.shape, each.levels, each.framing)
            for fold, each in enumerate(choices)
            if each != how
        ),
    )
    items = json.dumps([*(listing.items[k] for k in tested), *offered.items]).encode()
    splits = Splits(
        train,
        validation,
        test,
        clusters=cluster[order[spans[0]]],
        test_groups=cluster[tested] if len(np.unique(cluster[tested])) < len(tested) else None,
        folds=dealt,
        unlabelled=unlabelled if offered.items else None,
        names=np.frombuffer(items, np.uint8),
        fingerprints=fingerprints[order[ends[0] :]].view(np.uint8),
        fold_images=variants,
    )
    return splits, info
