"""Tell augmented copies by their file names. Pixels do not show a rotation or a deep crop."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from symnets.images.duplicates import MAX_CLUSTER_SIZE
from symnets.pipeline.data.own import splitting
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.splitting import Numbers

_EDITS = (
    "aug(?:mented)?|rot(?:ated?|ation)?|[hv]?flip(?:ped)?(?:[_-]?(?:[hvxy]|lr|ud|tb))?|"
    "mirror(?:ed)?|crop(?:ped)?|zoom(?:ed)?|shift(?:ed)?|shear(?:ed)?|blur(?:red)?|copy"
)
_SUFFIX = re.compile(
    rf"(?:[ _.-]+(?:{_EDITS})(?:[ _-]*\d+(?:deg)?)?)+$"
    r"|_(?:jpe?g|png|bmp|tiff?)\.rf\.[0-9a-f]{20,}$",  # as Roboflow exports them
    re.IGNORECASE,
)


def _find_origins(items: Sequence[str], labels: Sequence[str]) -> list[tuple[int, int]]:
    """Return each item with the first of those that have its class and, less any edits, its
    name."""
    paths = list(map(PurePath, items))
    bases = [_SUFFIX.sub("", path.stem) for path in paths]
    # Where each directory numbers its files from the start, a name means nothing outside it.
    is_unique = len({(label, path.name) for label, path in zip(labels, paths, strict=True)}) == len(
        paths
    )
    scopes = labels if is_unique else [str(path.parent) for path in paths]
    numbers = splitting.number(list(zip(scopes, labels, bases, strict=True)))
    is_edited = np.array([path.stem != base for path, base in zip(paths, bases, strict=True)])
    has_digit = np.array([any(map(str.isdigit, base)) for base in bases])
    # Without a number in it, a name is that of the class or the camera, as in `apple_rot_7`.
    is_joined = (np.bincount(numbers, is_edited) > 0)[numbers] & has_digit
    is_joined &= np.bincount(numbers)[numbers] <= MAX_CLUSTER_SIZE
    firsts = splitting.firsts(numbers)
    return [(item, int(firsts[item])) for item in np.flatnonzero(is_joined).tolist()]


def join_augmented_copies(clusters: Numbers, listing: Listing) -> Numbers:
    """Return `clusters`, joined where names such as `0042.png` and `0042_rot30.png` agree."""
    return splitting.join(clusters, _find_origins(listing.items, listing.labels))
