"""`symnets suggest`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rich.console import Console

from symnets.advice.selection import UNLABELLED
from symnets.backbones import cache
from symnets.images.decoding import decode
from symnets.images.duplicates import find_duplicates
from symnets.images.fingerprints import make_thumbnails
from symnets.models.pretrained_symnet import BACKBONES
from symnets.pipeline.commands.workspace import Images
from symnets.pipeline.data.own import classes, loading, splitting
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.survey import DEFAULT_SIDE, Survey
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.files.outputs import Output
from symnets.pipeline.notes import UNLABELLED_NOTE, show_notes
from symnets.pipeline.report import templates
from symnets.pipeline.report.thumbnails import thumbnail
from symnets.pipeline.results import Example
from symnets.pipeline.stages.advising import to_label
from symnets.pipeline.study import defaults
from symnets.pipeline.waiting import counting, waiting
from symnets.threads import limit_threads

FEATURES = ".symnets-features"  # beside the list
MAX_COUNT, _PICTURED = 10_000, 500
_AT_ONCE = 64


def numbered(listing: Listing, count: int, notes: list[str]) -> NDArray[np.int64]:
    """Each item's class, or `UNLABELLED`, of which there must be at least `count`."""
    labels = np.full(len(listing.items), UNLABELLED)
    known = [item for item, label in enumerate(listing.labels) if label]
    labels[known] = classes.numbers(listing.take(known), notes)
    if not 1 <= count <= MAX_COUNT:
        raise UserError(f"--count: {count} must be from 1 to {MAX_COUNT:,}")
    if count > (free := len(labels) - len(known)):
        advice = ". An image is unlabelled if its label is empty, or it is in no class folder"
        raise UserError(
            f"--count: {count:,} is more than the {free:,} unlabelled images in {listing.source}"
            + advice * (not free)
        )
    notes.append(f"{UNLABELLED_NOTE}{free:,} of the {len(labels):,} images.")
    return labels


def _list_candidates(listing: Listing, side: int, notes: list[str]) -> list[int]:
    """Return the items outside the test split, without the unlabelled ones that share a group with
    a test image or duplicate one. Labelling those would leak the test set into training."""
    held = next((split for split in ("test", "validation") if split in listing.splits), None)
    if held is None:
        return list(range(len(listing.items)))
    thumbnails = loading.for_each(
        listing, lambda item: make_thumbnails(decode(listing.images[item], side))
    )
    clusters = splitting.clusters(find_duplicates(list(thumbnails)).clusters, listing.groups)
    is_tested = np.array(listing.splits) == held
    is_related = (
        ~is_tested & np.isin(clusters, clusters[is_tested]) & (np.array(listing.labels) == "")
    )
    notes.append(f"Left out, as the {held} split: {is_tested.sum():,} images.")
    if is_related.any():
        notes.append(
            f"Left out, as duplicates of its images or in its groups: {is_related.sum():,} images."
        )
    return np.flatnonzero(~is_tested & ~is_related).tolist()


@limit_threads()
def suggest(
    images: Images, count: int, backbone: str | None, out: Path | None, console: Console
) -> list[int]:
    """Places in its listing, the most useful first. A source's own test images play no part."""
    if out and out.suffix.casefold() == ".html":
        raise UserError(f"--out: {out} must be a CSV file; its pictures go beside it")
    if output := out and Output(out, "`symnets suggest`", lambda file: False):
        output.check([sheet := output.main.with_suffix(".html").name])
    with waiting("Listing the images", console):
        whole, dataset = images.listing(labelled=None), images.dataset()
        notes = list(whole.notes)
        kept = _list_candidates(whole, dataset.size or DEFAULT_SIDE, notes)
    listing = replace(whole.take(kept), splits=[])
    labels = numbered(listing, count, notes)
    show_notes(console, notes)
    backbones = defaults.backbones(backbone, BACKBONES, console)
    # By name, so that labelling some images changes neither the framing nor the stored features.
    by_name = sorted(range(len(labels)), key=lambda k: listing.items[k].rpartition("/")[2])
    stored = out.parent / FEATURES if out else images.store
    features = cache.caching(cache.Folder(stored) if stored and backbones else None)
    with waiting("Looking at the images", console), features:
        unlabelled = replace(listing.take(by_name), labels=[])
        for is_whole in (dataset.whole, True):
            how = Survey(unlabelled, dataset.size, is_whole, dataset.intensity_range).guess()
            reader = loading.BatchReader(listing, how)
            arrays = map(reader.read, counting(loading.batches(listing, how, _AT_ONCE)))
            chosen = to_label(arrays, labels, how.shape, backbones, count)
            if not reader.cropped:  # objects that the survey's sample missed may be the rarest
                break
    if output:
        shown = [
            Example(
                item=listing.items[k], caption=f"no. {n}", png=thumbnail(how(listing.images[k]))
            )
            for n, k in enumerate(chosen[:_PICTURED], 1)
        ]
        words = [
            f"These {len(shown):,} images are the most worth labelling, the most useful first."
        ]
        page = templates.advice(f"What to label in {images.name}", notes, words, "gallery", shown)
        table = pd.DataFrame({"item": [listing.items[k] for k in chosen], "label": ""})
        output.write({output.main.name: to_csv(table), sheet: page})
    return [kept[place] for place in chosen]
