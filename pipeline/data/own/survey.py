"""Choose the shape, the framing and the levels that all images get, from training images alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnets.images import framing, levels
from symnets.images.decoding import decode
from symnets.images.picture import Picture, Pixels, opaque
from symnets.images.preprocessing import Preprocessing, colourless, to_floats
from symnets.pipeline.data.own.label_evidence import find_extent, protect_objects
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.loading import for_each

DEFAULT_SIDE = 64
FEW, _SOME, _MANY = 64, 200, 1_000  # images in a sample
_SMALL = 32  # pixels. Such images are left as they are
_ROOM = 1_000_000_000  # values in all, beyond which images are kept at 64 pixels
_SAMPLED = 30_000_000  # values
_MASK = 0.1  # the least share of a real alpha band that is wholly opaque or wholly clear
_UNMARKED_MASK, _UNMARKED_OPAQUE = 0.8, 0.02  # the same in an array, and its least opaque share


@dataclass(frozen=True, slots=True)
class Form:
    """`mask` is the share of a doubtful alpha band that looks like one, which is `unmarked` in an
    array."""

    height: int
    width: int
    bands: int
    deep: bool
    mask: float | None
    unmarked: bool = False

    @staticmethod
    def of(picture: Picture) -> "Form":
        mask, alpha = None, picture.alpha
        if picture.doubtful and alpha is not None:
            solid = (alpha == opaque(alpha)).mean()
            is_opaque_enough = solid >= _UNMARKED_OPAQUE if picture.unmarked else solid > 0
            mask = float(solid + (alpha == 0).mean()) if is_opaque_enough else 0.0
        bands, deep = colourless(picture.pixels).shape[2], picture.pixels.dtype != np.uint8
        return Form(*picture.size, bands, deep, mask, picture.unmarked)


def _longest(forms: Sequence[Form]) -> int:
    return int(np.median([max(form.height, form.width) for form in forms]))


def _shape(forms: Sequence[Form], size: int | None) -> tuple[int, int, int]:
    masks = [form.mask for form in forms if form.mask is not None]
    four = all(form.mask is not None or form.bands == 4 for form in forms)
    counts = np.bincount([form.bands for form in forms])
    channels = int(counts.argmax())
    if channels == 1 and counts[3:4].any():
        channels = 3
    least_mask = (
        _UNMARKED_MASK if all(form.unmarked for form in forms if form.mask is not None) else _MASK
    )
    if masks and four and np.mean(masks) < least_mask:
        channels = 4
    sides = np.array([(form.height, form.width) for form in forms])
    longest = _longest(forms)
    side = size or min(DEFAULT_SIDE, longest)
    alike = (sides == sides[0]).all() and side == longest
    height, width = sides[0].tolist() if alike else (side, side)
    return channels, height, width


def spread(items: Sequence[int], most: int) -> list[int]:
    """At most so many, drawn from all over, and the same each time."""
    return sorted(np.random.default_rng(0).permutation(items)[:most].tolist())


def _levels(
    listing: Listing, items: list[int], shape: tuple[int, int, int]
) -> levels.Levels | None:
    def sample(item: int) -> Pixels:
        picture = decode(listing.images[item], max(shape[1:])).settled(four_bands=shape[0] == 4)
        return levels.sample_of(picture, len(items))[..., : max(3, shape[0])]

    samples = list(for_each(listing, sample, items))
    return levels.find([colourless(each)[..., : shape[0]] for each in samples])


class Survey:
    """Chooses a preprocessing from some of a listing's images. Folds share what it has read.

    `whole` images are neither cropped, stretched nor kept at their relative size.
    """

    def __init__(
        self,
        listing: Listing,
        size: int | None,
        whole: bool,
        intensity_range: Sequence[float] | None = None,
    ) -> None:
        self.listing, self.size, self.whole, self.intensity_range = (
            listing,
            size,
            whole,
            intensity_range,
        )
        self._read_planes = lru_cache(2 * _SOME + 2 * FEW)(self._read_planes_uncached)
        self._reaches: dict[tuple[int, Preprocessing], framing.Reach] = {}

    def _read_planes_uncached(self, item: int, how: Preprocessing) -> NDArray[Any]:
        return how.apply(how.read(self.listing.images[item]))[0]

    def _read_sample(self, items: Sequence[int], how: Preprocessing, count: int) -> framing.Planes:
        items = spread(items, max(8, min(count, _SAMPLED // int(np.prod(how.shape)))))
        planes = for_each(self.listing, lambda item: self._read_planes(item, how), items)
        return np.stack([to_floats(each) for each in planes])

    def _measure_reaches(self, items: Sequence[int], how: Preprocessing) -> list[framing.Reach]:
        def measure_item(item: int) -> framing.Reach:
            if (item, how) not in self._reaches:
                self._reaches[item, how] = how.measure_reach(how.read(self.listing.images[item]))
            return self._reaches[item, how]

        return list(for_each(self.listing, measure_item, items))

    def _choose_levels(
        self, forms: dict[int, Form], shape: tuple[int, int, int]
    ) -> levels.Levels | None:
        if self.intensity_range:
            low, high = self.intensity_range
            return levels.Levels((low,), (high,), fixed=True)
        deep, shallow = (
            [k for k, form in forms.items() if form.deep == each] for each in (True, False)
        )
        if not deep and _levels(self.listing, spread(shallow, FEW), shape) is None:
            return None  # more images could only widen their range
        return _levels(self.listing, spread(deep, _MANY) + spread(shallow, _MANY), shape)

    def _choose_framing(
        self, items: list[int], labels: list[str], plain: Preprocessing, longest: int
    ) -> framing.Framing:
        side = min(longest, framing.INSPECTED_SIDE)
        inspection = replace(plain, shape=(plain.shape[0], side, side))
        chosen = framing.find(self._read_sample(items, inspection, _SOME))
        if self.intensity_range:
            chosen = replace(chosen, power=1)
        if chosen.crop == 1:
            return chosen
        return protect_objects(chosen, self._measure_reaches(items, inspection), labels)

    def choose(self, forms: dict[int, Form]) -> Preprocessing:
        """`forms` are those of the training items. No other image or label has a say."""
        size, whole, items = self.size, self.whole, list(forms)
        labels = [self.listing.labels[item] if self.listing.labels else "" for item in items]
        shape = _shape(list(forms.values()), size)
        plain, longest = (
            Preprocessing(shape, self._choose_levels(forms, shape)),
            _longest(list(forms.values())),
        )
        sides = [max(form.height, form.width) for form in forms.values()]
        if not whole and (extent := find_extent(sides, labels)):
            chosen, longest = framing.Framing(extent=extent), extent
        elif longest <= _SMALL or (whole and (size or longest <= DEFAULT_SIDE)):
            return plain
        else:
            chosen = (
                framing.Framing() if whole else self._choose_framing(items, labels, plain, longest)
            )
        bands, own = shape[0], max(8, round(longest * chosen.crop))
        if not size and own > DEFAULT_SIDE:
            side = min(own, framing.INSPECTED_SIDE)
            sample = self._read_sample(
                items, Preprocessing((bands, side, side), plain.levels, chosen), FEW
            )
            size = min(framing.SIDES[-1], framing.resolution(sample))
            size = size if len(self.listing.items) * bands * size**2 <= _ROOM else DEFAULT_SIDE
        size = size or own
        shape = _shape(list(forms.values()), size) if chosen.crop == 1 else (bands, size, size)
        return Preprocessing(shape, plain.levels, chosen)

    def guess(self) -> Preprocessing:
        """Choose from a small sample. Which images train depends on which are copies, so all must
        be read first. They are read again only if the training images then call for something
        else."""
        listing, side = self.listing, self.size or DEFAULT_SIDE
        given = [item for item, split in enumerate(listing.splits) if split == "train"]
        items = spread(given or range(len(listing.items)), FEW)
        forms = for_each(listing, lambda item: Form.of(decode(listing.images[item], side)), items)
        return self.choose(dict(zip(items, forms, strict=True)))
