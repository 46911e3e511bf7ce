"""What a source holds, before any image is decoded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from symnets.pipeline.errors import UserError
from symnets.pipeline.notes import UNLABELLED_NOTE

MAX_IMAGES = 2_000_000


@dataclass(frozen=True)
class Listing:
    """Every list runs over the items. `labels`, `groups` and `splits` are empty if not given. An
    item whose label is empty is unlabelled.

    `images` has a file for each item, a Pillow image, its pixels as (height, width, channels), or a
    function that loads one of those. `ambiguous_labels` might each be a class or a missing value.
    `notes` tell the user of anything that was passed over. `origins` are any folders above the
    classes' own.
    """

    source: Path
    items: list[str]
    images: Sequence[Any]
    labels: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    ambiguous_labels: frozenset[str] = frozenset()

    def take(self, items: Sequence[int]) -> "Listing":
        lists = ("items", "images", "labels", "groups", "splits", "origins")
        own = {name: getattr(self, name) for name in lists if len(getattr(self, name))}
        taken: dict[str, Any] = {name: [each[k] for k in items] for name, each in own.items()}
        return replace(self, **taken)

    def parted(self) -> tuple["Listing", "Listing"]:
        """The labelled items, with a note of how many are not, and those others."""
        bare = [k for k in range(len(self.items)) if not self.labels or not self.labels[k]]
        if not bare:
            return self, self.take(())
        labelled = self.take([k for k, label in enumerate(self.labels) if label])
        note = f"{UNLABELLED_NOTE}{len(bare):,} of the {len(self.items):,} images."
        return replace(labelled, notes=[*self.notes, note]), self.take(bare)

    def where(self, item: int) -> str:
        image = self.images[item]
        return str(image) if isinstance(image, Path) else f"{self.source}: image {self.items[item]}"


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts 2 before 10, whatever the case."""
    parts = re.split(r"(\d{1,18})", name.casefold())
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], name


def some(names: Sequence[object], shown: int = 5) -> str:
    more = f", and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def within_limit(source: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise UserError(f"{source}: there are more images than the limit of {MAX_IMAGES:,}")
