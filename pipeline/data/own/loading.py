"""Decode a listing's images, large ones on every core, and name those that cannot be read."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from PIL import Image

from symnets.checks import naming
from symnets.images import straying
from symnets.images.fingerprints import Thumbnails, make_thumbnails
from symnets.images.preprocessing import Preprocessing, ProcessedImage, describe_lost_objects
from symnets.pipeline.data.own.listing import Listing, some
from symnets.pipeline.errors import UserError
from symnets.threads import get_cpu_budget

_CHUNK = 256
_VALUES_AT_ONCE = 4_000_000
_MOST_FAULTS = 20
_SMALL = 30_000  # bytes an image, below which threads only wait for Python's lock

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it names no file; our error does


def _size(image: Any) -> int:
    if isinstance(image, Image.Image):
        return image.width * image.height
    with suppress(OSError):  # reading it will say what is wrong
        return image.stat().st_size if isinstance(image, Path) else getattr(image, "nbytes", 0)
    return 0


def for_each[T](
    listing: Listing, work: Callable[[int], T], items: Sequence[int] | None = None
) -> Iterator[T]:
    """`work` on each item, in order. Threads serve, since the codecs work outside Python's lock."""

    def attempt(chunk: Sequence[int]) -> list[Any]:
        results: list[Any] = []
        for item in chunk:
            try:
                results.append(work(item))
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                results.append(UserError(f"{listing.where(item)}: {cause}"))
        return results

    items = range(len(listing.items)) if items is None else items
    faults: list[UserError] = []
    chunk = min(_CHUNK, max(1, len(items) // (thread_count := get_cpu_budget())))
    starts = (start for start in range(0, len(items), chunk) if len(faults) < _MOST_FAULTS)
    large = (
        np.mean([_size(listing.images[item]) for item in items[:: len(items) // 8 + 1]]) > _SMALL
    )
    pool = Parallel(thread_count if large else 1, prefer="threads", return_as="generator")
    for results in pool(delayed(attempt)(items[start : start + chunk]) for start in starts):
        faults += [each for each in results if isinstance(each, UserError)]
        if not faults:
            yield from results
    if faults:
        raise UserError(f"cannot read {some(faults, _MOST_FAULTS)}")


Strays = dict[int, straying.Stray | None]  # by item


def batches(listing: Listing, how: Preprocessing, most: int = _VALUES_AT_ONCE) -> list[range]:
    """Its items, as many at a time as are little to hold, and at `most` so many."""
    size, count = min(most, max(1, _VALUES_AT_ONCE // math.prod(how.shape))), len(listing.items)
    return [range(count)[start : start + size] for start in range(0, count, size)]


def judge(listing: Listing, strays: Strays, how: Preprocessing, strict: bool = True) -> list[str]:
    """A note on the images that stray from the levels, if any do, or a refusal."""
    named = [(listing.where(item), stray) for item, stray in strays.items() if stray]
    with naming(kind=UserError):
        return list(filter(None, [straying.judge(named, len(strays), how.scale, strict)]))


class BatchReader:
    """Reads a listing's images in batches, and keeps by item what was found in them."""

    def __init__(self, listing: Listing, how: Preprocessing, keep_thumbnails: bool = False) -> None:
        self.listing, self.how = listing, how
        self.keep_thumbnails, self.thumbnails = keep_thumbnails, dict[int, Thumbnails]()
        self.strays: Strays = {}
        self.cropped: set[int] = set()

    def read(self, items: Sequence[int]) -> NDArray[np.float32]:
        how, sources = self.how, self.listing.images

        def process_item(item: int) -> ProcessedImage:
            picture = how.read(sources[item])
            if self.keep_thumbnails:
                self.thumbnails[item] = make_thumbnails(picture)
            return how.process(picture)

        images = list(for_each(self.listing, process_item, items))
        for item, image in zip(items, images, strict=True):
            self.strays[item] = image.stray
            if image.loses_object:
                self.cropped.add(item)
        return np.stack([image.planes for image in images])

    def describe_cropped(self) -> list[str]:
        names = [self.listing.where(item) for item in sorted(self.cropped)]
        return [describe_lost_objects(names)] if names else []

    def get_notes(self) -> list[str]:
        """Raise a `UserError` instead if the images are on another scale than the model's."""
        return [*judge(self.listing, self.strays, self.how), *self.describe_cropped()]
