"""A folder with a subfolder for each class. Folders for splits or sites may lie above or below."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from symnets.checks import naming
from symnets.images.decoding import SUFFIXES
from symnets.pipeline.data.own import names
from symnets.pipeline.data.own.listing import Listing, natural, some, within_limit
from symnets.pipeline.errors import UserError

MAX_DEPTH = 50
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}

Place = tuple[str, ...]  # the folders that lead to an image


def is_image(name: str) -> bool:
    return name.casefold().endswith(SUFFIXES)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.casefold() not in _LITTER]
    return sorted(shown, key=lambda entry: natural(entry.name))


def _walk(folder: Path, above: frozenset[Path], empty: list[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        raise UserError(f"{folder}: this link leads back to a folder above it")
    if len(above) > MAX_DEPTH:
        raise UserError(f"{folder}: folders are nested deeper than the limit of {MAX_DEPTH}")
    entries = _entries(folder)
    if not entries:
        empty.append(folder)
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real}, empty)
        else:
            yield folder / entry.name


def _at(places: Sequence[Place], depth: int) -> set[str]:
    return {place[depth] for place in places if len(place) > depth}


def _split_level(places: Sequence[Place]) -> tuple[int, dict[str, str]] | None:
    """How deep the folders for splits lie, and which split each is."""
    for depth in range(max(map(len, places))):
        found = _at(places, depth)
        splits = names.splits_of(found)
        nested = any(len(place) > depth + 1 and place[depth] in splits for place in places)
        # Among others, and with no folders inside, `train` is a class, like `bus`.
        several = len(set(splits.values())) > 1
        if splits.keys() != found and (several or (nested and not depth)):
            raise ValueError(
                f"{some(sorted(found - splits.keys()))} lies beside {some(sorted(splits))}; with "
                "those, every image must be inside a folder for train, val or test"
            )
        if splits and splits.keys() == found:
            if outside := ["/".join(place) or "." for place in places if len(place) <= depth]:
                raise ValueError(
                    f"the images in {some(outside)} are in no class folder within "
                    f"{some(sorted(splits))}"
                )
            return depth, splits
    return None


def _class_level(places: Sequence[Place]) -> int:
    """The first level that has several names, unless those are only where images came from."""
    shallowest = min(map(len, places))
    varied = [depth for depth in range(shallowest) if len(_at(places, depth)) > 1]
    named = [depth for depth in varied if not all(map(names.is_origin, _at(places, depth)))]
    level = (named or varied or [0])[0]
    for depth in range(level + 1, shallowest + 1):
        inner = _at(places, depth)
        if len(inner) < 2 or (named and all(map(names.is_origin, inner))):
            continue
        pairs = {(place[level], place[depth].casefold()) for place in places if len(place) > depth}
        homes = Counter(name for _, name in pairs)
        if not named or sum(count > 1 for count in homes.values()) >= len(homes) / 2:
            raise ValueError(
                f"the classes could be {some(sorted(_at(places, level)))}, or the folders within "
                f"them, {some(sorted(inner))}; list the images in a CSV file, with their labels"
            )
    return level


def _labelled(
    root: Path, items: list[str], files: list[Path], notes: list[str], grouped: bool
) -> Listing:
    places = [tuple(item.split("/")[:-1]) for item in items]
    kept, splits = {place: place for place in places}, []
    if () not in kept and (found := _split_level(list(kept))):
        depth, split_of = found
        splits = [split_of[place[depth]] for place in places]
        doubled = all(p[depth + 1 : depth + 2] == (p[depth],) for p in kept)  # as archives unpack
        kept = {place: place[:depth] + place[depth + 1 + doubled :] for place in kept}
    if stray := [file for file, place in zip(files, places, strict=True) if not kept[place]]:
        raise UserError(f"{some(stray)}: in no class folder; put each class in a folder of its own")
    distinct = list(kept.values())
    level, groups = _class_level(distinct), []
    for depth in set(range(min(map(len, distinct)))) - {level}:
        found_here = _at(distinct, depth)
        if grouped and all(map(names.is_person, found_here)) and len(found_here) > 1:
            groups = [kept[place][depth] for place in places]
            notes.append(f"Took the folders {some(sorted(found_here, key=natural))} for groups.")
    labels = [kept[place][level] for place in places]
    origins = ["/".join(kept[place][:level]) for place in places] if level else []
    return Listing(root, items, files, labels, groups, splits, notes, origins)


def _classless(places: set[Place]) -> set[Place]:
    """Those with no folder but one that all share, or that is for a split or an origin."""
    tops = _at(list(places), 0)
    split = all(map(names.split_of, tops))  # among other names, `train` is a class
    shared = set.intersection(*map(set, places)) if places else set()

    def is_plain(name: str) -> bool:
        return name in shared or names.is_origin(name) or bool(split and names.split_of(name))

    return {place for place in places if all(map(is_plain, place))}


def _with_labels(whole: Listing, needed: bool, grouped: bool) -> Listing:
    """An image in a folder called `unlabelled` has none. Unless labels are `needed`, nor has one
    that lies in no class folder."""
    places = [tuple(item.split("/")[:-1]) for item in whole.items]
    bare = {place for place in set(places) if any(map(names.is_unlabelled, place))}
    if not needed and not bare:
        bare = _classless(set(places))
    elif not needed:
        bare.add(())
    kept = whole.take([k for k, place in enumerate(places) if place not in bare])
    rest = whole.take([k for k, place in enumerate(places) if place in bare])
    if kept.items:
        kept = _labelled(whole.source, kept.items, list(kept.images), whole.notes, grouped)
    blank = [""] * len(rest.items)
    splits = (next(filter(None, map(names.split_of, p)), "train") for p in places if p in bare)
    groups = (next(filter(names.is_person, p), "") for p in places if p in bare)
    return replace(
        kept,
        items=kept.items + rest.items,
        images=[*kept.images, *rest.images],
        labels=kept.labels + blank,
        groups=kept.groups and [*kept.groups, *groups],
        splits=kept.splits and [*kept.splits, *splits],
        origins=kept.origins and kept.origins + blank,
    )


def list_folder(root: Path, labelled: bool | None, grouped: bool = True) -> Listing:
    files, others, empty = list[Path](), list[Path](), list[Path]()
    for file in _walk(root, frozenset(), empty):
        (files if is_image(file.name) else others).append(file)
        within_limit(root, len(files))
    notes = [f"Passed over, as not images: {some(others)}."] if others else []
    notes += [f"Passed over, as empty: {some(empty)}."] if empty else []
    if not files:
        raise UserError(
            f"{root}: there is no PNG, JPEG, TIFF or FITS image in it. {' '.join(notes)}"
        )
    items = ["/".join(file.parts[len(root.parts) :]) for file in files]
    whole = Listing(root, items, files, notes=notes)
    with naming(root, UserError):
        return whole if labelled is False else _with_labels(whole, bool(labelled), grouped)
