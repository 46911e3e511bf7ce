"""Whether the prepared arrays are still those of a user's images.

That is noted in a file beside them, so that the arrays' own bytes do not change with dates.
"""

from contextlib import suppress
from pathlib import Path

from symnets.pipeline.code.fingerprint import code_digest
from symnets.pipeline.files.atomic import digest_of_value, stamp, write_atomically
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Dataset


def source_stamp(dataset: Dataset, layout: Layout) -> str:
    """Of the files' names, sizes and times, and the code that reads them."""
    path = layout.images(str(dataset.path))
    if not path.exists():
        return digest_of_value(None)
    files = [path]
    if path.suffix.casefold() != ".npz" or not path.is_file():
        from symnets.pipeline.data.own.source import list_source

        images = list_source(path, group=dataset.group).images
        files = [file for file in (path, *images) if isinstance(file, Path) and file.is_file()]
    stamps = (
        [(str(file), stamp(file)) for file in files],
        code_digest("symnets.pipeline.data.making"),
    )
    return digest_of_value(stamps)


def _file(layout: Layout) -> Path:
    return layout.arrays.with_name(f".{layout.arrays.name}.symnets")


def note(layout: Layout, source: str, arrays: str) -> None:
    """That the images with one stamp gave the arrays with this digest."""
    write_atomically(_file(layout), f"{source} {arrays}")


def is_fresh(dataset: Dataset, layout: Layout, arrays: str) -> bool:
    """Where the images are not here, as on a cluster, the arrays are all that there is."""
    if dataset.path is None or not layout.images(dataset.path).exists():
        return True
    with suppress(FileNotFoundError):
        return _file(layout).read_bytes() == f"{source_stamp(dataset, layout)} {arrays}".encode()
    return False
