"""Tell which kind of source a path is."""

from pathlib import Path

from symnets.pipeline.data.own.arrays import list_arrays
from symnets.pipeline.data.own.csv_file import list_sheet
from symnets.pipeline.data.own.folder import is_image, list_folder
from symnets.pipeline.data.own.group_columns import NO_GROUPS
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.errors import UserError


def list_source(path: Path, labelled: bool | None = True, group: str | None = None) -> Listing:
    """`labelled` says whether labels are needed, are not looked for, or if `None` are read where
    there are any. Unless they are needed, one image is a source too."""
    suffix = path.suffix.casefold()
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_dir() and group and group != NO_GROUPS:
        raise UserError(f"{path}: a folder has no column {group!r}; list it in a CSV file")
    if path.is_dir():
        return list_folder(path, labelled, grouped=group != NO_GROUPS)
    if suffix == ".npz":
        return list_arrays(path, labelled, group)
    if is_image(path.name) and not labelled:
        return Listing(path, [path.name], [path])
    if suffix in (".csv", ".tsv", ".txt"):
        return list_sheet(path, labelled, group)
    raise UserError(f"{path}: must be a folder of images, a CSV file that lists them, or an .npz")
