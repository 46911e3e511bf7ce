"""A CSV file of paths and labels."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from symnets.pipeline.data.own import names
from symnets.pipeline.data.own.folder import is_image
from symnets.pipeline.data.own.group_columns import NO_GROUPS, infer_groups
from symnets.pipeline.data.own.listing import Listing, some, within_limit
from symnets.pipeline.data.own.missing_labels import parse_labels
from symnets.pipeline.data.own.split_column import Columns, split_column
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_input import column_name, read_sheet, refuse_commented
from symnets.pipeline.files.csv_output import unescape

_PATHS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
_IDENTIFIERS = ("id", "image_id", "imageid", "id_code", "image_name", "img", "img_id")  # if no path
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category")
_ROLES = {
    **dict.fromkeys((*_PATHS, "item"), "path"),
    **dict.fromkeys(LABEL_COLUMNS, "label"),
}


def _file(folder: Path, cell: str) -> Path | None:
    """As typed, or as Windows or macOS would have meant it. No cell makes this fail."""
    spellings = (cell, *(unicodedata.normalize(f, cell.replace("\\", "/")) for f in ("NFC", "NFD")))
    paths = (folder / os.path.expanduser(spelling) for spelling in spellings)  # noqa: PTH111
    return next(filter(os.path.isfile, paths), None)


def _index_stems(directory: Path) -> dict[str, list[Path]]:
    stems = defaultdict(list)
    with suppress(OSError, ValueError):
        for path in sorted(filter(lambda path: is_image(path.name), directory.iterdir())):
            stems[path.name.removesuffix(".gz").removesuffix(".fz").rpartition(".")[0]].append(path)
    return stems


def _find_files(sheet: Path, cells: Sequence[str], notes: list[str]) -> list[Path | None]:
    """Return the file of each cell, whose suffix may be missing. If none is beside the `sheet`,
    they may all be in one subdirectory, as competitions publish them."""
    index_stems = cache(_index_stems)

    def find_file(directory: Path, cell: str) -> Path | None:
        if file := _file(directory, cell):
            return file
        stem = directory / cell.replace("\\", "/")
        matches = index_stems(stem.parent).get(stem.name, [])
        if len(matches) > 1:
            raise ValueError(f"{cell} could be {some(matches)}; add its suffix")
        return matches[0] if matches else None

    files = [find_file(sheet.parent, cell) for cell in cells]
    if any(files):
        return files
    directories = [
        directory
        for directory in sorted(sheet.parent.iterdir())
        if os.path.isdir(directory) and all(find_file(directory, cell) for cell in cells)  # noqa: PTH112
    ]
    if len(directories) > 1:
        raise ValueError(
            f"its images could be in {some(directories)}; add the directory to the paths"
        )
    if not directories:
        return files
    notes.append(f"Found the images in {directories[0]}.")
    return [find_file(directories[0], cell) for cell in cells]


def _split_folders(paths: Sequence[str], labels: Sequence[str], notes: list[str]) -> list[str]:
    """If every path leads through one, and they are not all the same."""
    splits = []
    for path, label in zip(paths, labels, strict=True):
        folders = (
            each for each in re.split(r"[/\\]", path)[-2::-1] if each.casefold() != label.casefold()
        )
        split = next(filter(None, map(names.split_of, folders)), None)
        if label and not split:
            return []
        splits.append(split or "train")
    used = {split for split, label in zip(splits, labels, strict=True) if label}
    if "train" not in used or len(used) == 1:
        return []
    notes.append("Took the splits from the folders in the paths.")
    return splits


def _read(path: Path, labelled: bool | None, group: str | None, roles: dict[str, str]) -> Listing:
    def role(cell: str) -> str:
        name = column_name(cell)
        if group is None:
            return "group" if names.is_group(cell) else roles.get(name, "")
        return "group" if group != NO_GROUPS and name == column_name(group) else roles.get(name, "")

    def is_row(row: dict[str, str]) -> bool:
        cell = row["path"]
        return is_image(cell) and (cell[0] != "#" or _file(path.parent, cell) is not None)

    required = ("path", *["label"] * bool(labelled), *["group"] * (group not in (None, NO_GROUPS)))
    notes, lines, table = list[str](), list[int](), list[list[str]]()
    header, rows = read_sheet(path, required, is_row, notes, role)
    for line, cells in rows:
        lines.append(line)
        table.append(cells)
        within_limit(path, len(lines))
    if not lines:
        raise ValueError("there are no images below the header")
    columns: Columns = list(zip(header, zip(*table, strict=True), strict=True))

    def column(name: str, spared: Container[int] = ()) -> list[str]:
        """Only the `spared` rows may be empty there."""
        found = [(title, cells) for title, cells in columns if role(title) == name]
        if len(found) > 1:
            titles = " and ".join(title for title, _ in found)
            advice = "name one with --group" if name == "group" else "keep one"
            raise ValueError(f"{titles} could each be the {name}; {advice}")
        for title, cells in found:
            for row in (row for row, cell in enumerate(cells) if not cell and row not in spared):
                raise ValueError(f"line {lines[row]}: {title} is empty")
        return [unescape(cell) for _, cells in found for cell in cells]

    paths, labels, groups, splits = column("path"), list[str](), list[str](), list[str]()
    ambiguous = frozenset[str]()
    if labelled is not False:
        labels, ambiguous = parse_labels(
            column("label", range(len(lines))) or [""] * len(lines), notes
        )
        groups = column("group", {row for row, label in enumerate(labels) if not label})
        refuse_commented(lines, labels)
        others = [(title, cells) for title, cells in columns if not role(title)]
        splits = split_column(others, lambda k: f"line {lines[k]}", labels)
        splits = splits or _split_folders(paths, labels, notes)
        if group is None:
            groups = infer_groups(others, labels, groups, splits, notes)
    files = _find_files(path, paths, notes)
    found = zip(lines, paths, files, strict=True)
    if missing := [f"{path.parent / cell} (line {line})" for line, cell, file in found if not file]:
        raise ValueError(f"no such file: {some(missing)}")
    return Listing(
        path, paths, list(filter(None, files)), labels, groups, splits, notes, [], ambiguous
    )


def list_sheet(path: Path, labelled: bool | None, group: str | None) -> Listing:
    """Paths count from the file's folder. `group` names the column of groups, if it is unusual."""
    try:
        try:
            return _read(path, labelled, group, _ROLES)
        except ValueError as error:
            if not str(error).startswith("no column path"):
                raise
        return _read(path, labelled, group, _ROLES | dict.fromkeys(_IDENTIFIERS, "path"))
    except (ValueError, csv.Error) as error:
        hint = f" (the group column is {group!r})" if group and "no column" in str(error) else ""
        raise UserError(f"{path}: {error}{hint}") from None
