"""From labels, as people typed them, to classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.data.own.listing import Listing, natural, some
from symnets.pipeline.data.own.missing_labels import check_unambiguous
from symnets.pipeline.errors import UserError
from symnets.saved.description import MAX_CLASSES

_STRAY = 0.25  # of the commonest spelling's images
_ENOUGH = 3  # images of a class: to train, to validate and to test
_NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,3})?", re.I | re.A)


def _number(label: str) -> Decimal | None:
    """A comma is a decimal mark, unless three digits follow it."""
    text = re.sub(r",(?!\d{3}$)", ".", label)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _tidy(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def meaning(name: str) -> object:
    """The same for names that differ only in case, in spacing, or in how they write a number.

    Trailing zeros count in a fraction, since `1.1` and `1.10` may be the codes of two classes.
    """
    tidy = _tidy(name)
    if (number := _number(tidy)) is None:
        return tidy.casefold()
    return number if number == number.to_integral_value() else number.as_tuple()


def _apart(spellings: list[str], counts: Counter[str], seen: dict[str, set[object]]) -> list[str]:
    """Those that are classes of their own, of spellings that differ in case, commonest first.

    One that is never beside the first, as in `train/Cat` and `test/cat`, is that class. Letters of
    an alphabet differ widely in how common they are.
    """
    first, *others = spellings
    least = _ENOUGH if len(first) == 1 else max(_ENOUGH, _STRAY * counts[first])
    return [first, *(each for each in others if counts[each] >= least and seen[each] & seen[first])]


def _names(listing: Listing, notes: list[str], known: Sequence[str] = ()) -> dict[str, str]:
    """The class of each label."""
    check_unambiguous(listing, known)
    tidied = {label: _tidy(label) for label in dict.fromkeys(listing.labels)}
    counts, seen = Counter[str](), defaultdict[str, set[object]](set)
    nowhere = [""] * len(listing.labels)
    rows = zip(listing.labels, listing.splits or nowhere, listing.origins or nowhere, strict=True)
    for (label, *where), count in Counter(rows).items():
        counts[tidied[label]] += count
        seen[tidied[label]].add(tuple(where))
    alike, named = defaultdict[object, list[str]](list), dict[str, str]()
    for label, _ in counts.most_common():
        alike[meaning(label)].append(label)
    for key, spellings in alike.items():
        kept = (
            _apart(spellings, counts, seen) if isinstance(key, str) else [min(spellings, key=len)]
        )
        named |= {each: each if each in kept else kept[0] for each in spellings}
    names = {label: named[tidy] for label, tidy in tidied.items()}
    if merged := [f"{label!r} as {name!r}" for label, name in names.items() if label != name]:
        notes.append(f"Read the label {some(merged)}.")
    pairs = ([each for each in group if named[each] == each] for group in alike.values())
    if twins := [" and ".join(map(repr, kept)) for kept in pairs if len(kept) > 1]:
        notes.append(f"Kept apart, as each is common: {some(twins)}.")
    by_value = defaultdict[Decimal | None, list[str]](list)
    for name in dict.fromkeys(names.values()):
        by_value[_number(name)].append(repr(name))
    if codes := [" and ".join(each) for value, each in by_value.items() if value and each[1:]]:
        notes.append(f"Kept apart, as they may be codes: {some(codes)}.")
    return names


def _look_continuous(counts: Counter[str]) -> bool:
    """Whole numbers are classes if they count up from about 0, or if most of them repeat."""
    numbers = [number for name in counts if (number := _number(name)) is not None]
    if len(counts) <= 10 or len(numbers) < len(counts):
        return False
    if fractions := sum(number != number.to_integral_value() for number in numbers):
        rare = sum(count < _ENOUGH for count in counts.values())
        return rare > len(counts) / 2 or (fractions > 20 and rare > 0)
    are_indices = -1 <= min(numbers) <= len(numbers) / 4 and max(numbers) < 2 * len(numbers)
    return not are_indices and sum(count == 1 for count in counts.values()) > len(counts) / 3


def find(
    listing: Listing, notes: list[str], known: Sequence[str] = ()
) -> tuple[list[str], NDArray[np.int64]]:
    """The classes in order, and each item's number among them. A saved model has `known` ones."""
    names = _names(listing, notes, known)
    counts = Counter(names[label] for label in listing.labels)
    classes = sorted(counts, key=natural)
    if _look_continuous(counts):
        raise UserError(
            f"{listing.source}: these labels look continuous ({some(classes)}); only classes are "
            "supported, so group the values into a few. If they are classes, give them names"
        )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"{listing.source}: there must be from 2 to {MAX_CLASSES:,} classes, and there are "
            f"{len(classes):,}: {some(classes)}"
        )
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers[names[label]] for label in listing.labels], np.int64)


def numbers(listing: Listing, notes: list[str]) -> NDArray[np.int64]:
    """Each item's class, of however few."""
    names = _names(listing, notes)
    return np.unique([names[label] for label in listing.labels], return_inverse=True)[1]


def known_to(listing: Listing, known: Sequence[str]) -> NDArray[np.int64]:
    """Each item's number among a saved model's classes."""
    check_unambiguous(listing, known)
    names, places = np.unique([_tidy(label) for label in listing.labels], return_inverse=True)
    return among(listing, names.tolist(), known)[places]


def among(listing: Listing, names: Sequence[str], known: Sequence[str]) -> NDArray[np.int64]:
    """The number that each of `names` has among a saved model's classes."""
    numbers: dict[object, int] = {meaning(name): k for k, name in enumerate(known)}
    numbers |= {name: k for k, name in enumerate(known)}
    found = [numbers.get(name, numbers.get(meaning(name))) for name in names]
    if strange := [name for name, number in zip(names, found, strict=True) if number is None]:
        raise UserError(
            f"{listing.source}: the saved model does not know the class {some(strange)}; its "
            f"classes are {some(known, 20)}"
        )
    return np.array(found, np.int64)
