"""How many near-duplicates are found in a source of images, and how fast.

The search is given no groups. A pair that the source puts in one group counts as true.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from symnets.images.decoding import decode
from symnets.images.duplicates import find_duplicates, match_known_images
from symnets.images.fingerprints import compute_fingerprints, make_thumbnails
from symnets.pipeline.data.own.source import list_source

COPY_COUNT = 100


def recompress_image(image: Image.Image) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=75)
    return Image.open(stream)


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG": recompress_image,
    "resized": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
}


def count_pairs(*columns: NDArray[Any]) -> int:
    counts = np.unique(np.stack(columns), axis=1, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def measure_source(path: Path) -> str:
    listing, start = list_source(path), time.perf_counter()
    thumbnails = [make_thumbnails(decode(image)) for image in listing.images]
    duplicates = find_duplicates(thumbnails, np.array(listing.labels))
    milliseconds = 1e3 * (time.perf_counter() - start) / len(thumbnails)
    groups = np.unique(listing.groups or listing.items, return_inverse=True)[1]
    true_count = count_pairs(groups, duplicates.clusters)
    cells = [
        f"{len(thumbnails):,}",
        f"{true_count:,} of {count_pairs(groups):,}",
        f"{count_pairs(duplicates.clusters) - true_count:,}",
    ]
    sample = listing.images[:: max(1, len(thumbnails) // COPY_COUNT)]
    for edit in EDITS.values():
        copies = [make_thumbnails(decode(edit(Image.open(file).convert("RGB")))) for file in sample]
        is_found = match_known_images(compute_fingerprints(copies), duplicates.fingerprints)
        cells.append(f"{100 * is_found.mean():.0f}")
    return f"| {path} | {' | '.join(cells)} | {milliseconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="directories or CSV files")
    print(f"| source | images | true pairs | other pairs | {' | '.join(EDITS)} | ms an image |")
    for path in parser.parse_args().sources:
        print(measure_source(path), flush=True)


if __name__ == "__main__":
    main()
