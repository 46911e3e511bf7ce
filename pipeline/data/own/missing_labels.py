"""Tell the markers for a missing value, such as `NA`, from the names of classes."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from symnets.pipeline.data.own.listing import Listing, some
from symnets.pipeline.errors import UserError

# What pandas, R, spreadsheets and databases write, and no class is called.
_MISSING = {"nan", "NaN", "NAN", "-nan", "<NA>", "<na>", "#N/A", "#NA", "NaT", r"\N", "N/A", "n/a"}
# Among numbers these are missing too. Among words `NA` may be a region, and `None` a diagnosis.
_MISSING_AMONG_NUMBERS = {"NA", "None", "null", "NULL", "Null", "?", "-", "--", "."}
# These are everyday names of a class, unless all the other labels are numbers.
_AMBIGUOUS_AMONG_NUMBERS = {"na", "Na", "none", "NONE", "nil", "missing"}
_MARKERS = _MISSING | _MISSING_AMONG_NUMBERS | _AMBIGUOUS_AMONG_NUMBERS
_ESCAPE = "'"


class ParsedLabels(NamedTuple):
    labels: list[str]
    ambiguous: frozenset[str]


def is_missing(cell: str) -> bool:
    return not cell or cell in _MISSING or cell in _MISSING_AMONG_NUMBERS


def _is_numeric(label: str) -> bool:
    try:
        float(label.replace(",", "."))
    except ValueError:
        return label.casefold() in ("true", "false")
    return True


def parse_labels(cells: Sequence[str], notes: list[str]) -> ParsedLabels:
    """Return the labels with each missing one empty. A marker after an apostrophe is a class."""
    markers = _MARKERS.intersection(cells)
    others = set(cells) - markers - {""}
    are_numeric = all(map(_is_numeric, others))
    missing = markers & (_MISSING | _MISSING_AMONG_NUMBERS if are_numeric else _MISSING)
    ambiguous = markers - missing if are_numeric else markers & _MISSING_AMONG_NUMBERS
    if missing:
        notes.append(f"Read the label {some(sorted(map(repr, missing)))} as missing.")
    replacements = dict.fromkeys(missing, "") | {_ESCAPE + marker: marker for marker in _MARKERS}
    return ParsedLabels([replacements.get(cell, cell) for cell in cells], frozenset(ambiguous))


def check_unambiguous(listing: Listing, known_classes: Container[str] = ()) -> None:
    """A label that is among a saved model's `known_classes` is that class."""
    for label in sorted(listing.ambiguous_labels.intersection(listing.labels)):
        if label not in known_classes:
            raise UserError(
                f"{listing.source}: the label {label!r}, as of "
                f"{listing.items[listing.labels.index(label)]}, may be a class or a missing value. "
                "If those images are unlabelled, leave their labels empty. If it is a class, "
                f"rename it, or write it as {_ESCAPE}{label} with a leading apostrophe"
            )
