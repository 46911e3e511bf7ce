"""Rows of a CSV file, as a script or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from bs4.dammit import UnicodeDammit

MAX_BYTES = 200_000_000
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_ENCODINGS = ["utf-8", "windows-1252"]  # in this order, after any that a byte-order mark names

Row = tuple[int, list[str]]  # its first line's number, and its cells
_Rows = Iterator[tuple[int, list[str], list[str]]]  # also the further lines within its cells
IsRow = Callable[[dict[str, str]], bool]  # whether cells, by their columns' names, hold data


def column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


def _rows(text: str, separator: str) -> _Rows:
    """Rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    for row in reader:
        if any(cells := [cell.strip().strip("\0") for cell in row]):
            several = reader.line_num > line
            yield (
                line,
                cells,
                [part for cell in row for part in cell.split("\n")[1:]] if several else [],
            )
        line = reader.line_num + 1


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_BYTES:,} bytes")
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
    if text is None or content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is not a text file; save the sheet as CSV")
    return text


def _body(
    header: list[str],
    rows: _Rows,
    separator: str,
    is_data: Callable[[list[str]], bool],
    notes: list[str],
) -> Iterator[Row]:
    comments, titles = [], list(map(column_name, header))
    for line, cells, further in rows:
        padded = (cells + [""] * len(header))[: len(header)]
        if any(is_data([cell.strip(' "') for cell in each.split(separator)]) for each in further):
            raise ValueError(f"line {line}: a quote is not closed, and takes in the next rows")
        if column_name(cells[0]) == titles[0] and list(map(column_name, padded)) == titles:
            continue
        if cells[0].startswith("# ") and not is_data(padded):
            comments.append(line)
        elif any(cells[len(header) :]):
            raise ValueError(
                f"line {line}: {len(cells)} values under {len(header)} columns; put quotes around "
                "a value that has the separator in it"
            )
        else:
            yield line, padded
    if comments:
        more = f" and {len(comments) - 1:,} more" * (len(comments) > 1)
        notes.append(f"Passed over, as a comment: line {comments[0]}{more}.")


def refuse_commented(lines: Sequence[int], names: Sequence[str]) -> None:
    """`# cat` among `cat`s may be a name, or a row that was meant to be left out."""
    known = set(names)
    for line, name in zip(lines, names, strict=True):
        if name.startswith("# ") and name[2:].strip() in known:
            raise ValueError(f"line {line}: {name!r} may be a comment; delete the row, or its `#`")


def read_sheet(
    path: Path,
    required: tuple[str, ...],
    is_row: IsRow,
    notes: list[str],
    name_of: Callable[[str], str] = column_name,
) -> tuple[list[str], Iterator[Row]]:
    """The first row that names the `required` columns, under any separator, and the rows after it.

    One that begins with `# ` is a comment, and gets a note, unless it `is_row`.
    Faults are `ValueError` or `csv.Error`, and leave it to the caller to name the file.
    """
    text, missing = _text(path), list(required)
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, header, _ in islice(rows, _TITLE_ROWS):
            names = list(map(name_of, header))
            absent = [name for name in required if name not in names]
            for name in required if not absent else ():
                if names.count(name) > 1:
                    cells = " and ".join(c for c in header if name_of(c) == name)
                    raise ValueError(f"two columns are called {name}, or stand for it: {cells}")
            if not absent:

                def is_data(cells: list[str], names: list[str] = names) -> bool:
                    return is_row(dict(zip_longest(names, cells[: len(names)], fillvalue="")))

                return header, _body(header, rows, separator, is_data, notes)
            missing = min(missing, absent, key=len)
    raise ValueError(f"no column {', '.join(missing)}; the header needs {', '.join(required)}")
