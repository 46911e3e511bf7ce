"""The `download` and `prepare` stages."""

import json
import pkgutil
import re
from contextlib import suppress
from pathlib import Path

from symnets.pipeline.catalogue import DATASETS, DatasetInfo
from symnets.pipeline.data import freshness, prepared
from symnets.pipeline.data.splits import Splits
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import write_atomically
from symnets.pipeline.files.outputs import claim
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Dataset

_SOURCES = re.compile(rb'\{(\s*"[^"]+": "(md5|sha1|sha256):\w+",?)*\s*\}\s*')


def download(dataset: Dataset, layout: Layout) -> list[Path]:
    """Get and check the raw files, then list their checksums for DVC to follow."""
    from symnets.pipeline.data.download import fetch

    files = DATASETS[dataset.name].files if dataset.name else ()
    paths = [fetch(file, layout.raw / str(dataset.name), dataset.mirrors) for file in files]
    checksums = {file.name: file.checksum for file in files}
    claim(
        layout.sources,
        lambda file: bool(_SOURCES.fullmatch(file.read_bytes())),
        "`symnets download`",
    )
    write_atomically(layout.sources, json.dumps(checksums, indent=2) + "\n")
    return paths


def make(dataset: Dataset, layout: Layout) -> tuple[Splits, DatasetInfo]:
    """Downloads are checked again, since DVC does not watch them."""
    if dataset.name:
        info = DATASETS[dataset.name]
        return pkgutil.resolve_name(info.reader)(download(dataset, layout), info), info
    from symnets.pipeline.data.own import preparation, source

    listing = source.list_source(layout.images(str(dataset.path)), group=dataset.group)
    shares = dataset.validation, dataset.test
    return preparation.prepare(
        listing, dataset.size, shares, None, dataset.whole, dataset.folds, dataset.intensity_range
    )


def prepare(dataset: Dataset, layout: Layout) -> list[str]:
    """Turn the raw files into arrays, and return any notes for the user."""
    if dataset.path and not layout.images(dataset.path).exists():
        with suppress(UserError):  # as after `dvc pull`
            prepared.header(layout.arrays, dataset)
            return [f"{dataset.path} is not here, so the arrays that were prepared from it stay."]
    source = dataset.path and freshness.source_stamp(dataset, layout)
    splits, info = make(dataset, layout)
    prepared.write(layout.arrays, splits, dataset, info)
    if source:
        freshness.note(layout, source, splits.digest)
    return list(info.notes)


def refresh(dataset: Dataset, layout: Layout) -> list[str]:
    """Prepare a user's images again if they may have changed, and return any notes for the user."""
    if freshness.is_fresh(dataset, layout, prepared.header(layout.arrays, dataset).digest):
        return []
    return [f"Read {dataset.path} again, as it may have changed.", *prepare(dataset, layout)]
