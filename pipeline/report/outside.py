"""Read anyone's table of results, as a script or a spreadsheet saves it."""

import csv
import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from symnets.checks import naming
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_input import column_name, read_sheet, refuse_commented
from symnets.pipeline.files.csv_output import unescape

REQUIRED = ("model", "n_train", "seed", "test_error")
MAX_MODELS, MAX_SIZES, MAX_SEEDS = 40, 100, 10_000


def _error(cell: str, in_percent: bool) -> float:
    """It is at most 100, so a comma in it can only be a decimal mark."""
    try:
        value = float(cell.rstrip("%").replace(",", "."))
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise ValueError(
            f"test_error {cell!r} is not a number; to leave the run out of its mean, delete the row"
        )
    if in_percent or cell.endswith("%"):
        value = round(value / 100, 15)
    if not 0 <= value <= 1:
        raise ValueError(
            f"test_error {cell!r} is not a fraction from 0 to 1; for percentages, write 12.5% or "
            "call the column `test_error (%)`"
        )
    return value


def _whole(cell: str, decimal_mark: str) -> int | None:
    """A whole number, with or without marks between thousands, or `None`."""
    digits = re.sub(r"[\s'’_]", "", cell)
    thousands = "," if decimal_mark == "." else "."
    if re.fullmatch(rf"\d{{1,3}}([{thousands}]\d{{3}})+([{decimal_mark}]\d*)?", digits):
        digits = digits.replace(thousands, "")
    elif re.fullmatch(r"[1-9]\d{0,2}[.,]000", digits):
        return None  # 1 or 1,000: the errors' decimal mark says one, and the look of it the other
    if digits.isdecimal():
        return int(digits)
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def _weight(cells: list[str], decimal_mark: str) -> int:
    """A fold counts by its test items, where those are given."""
    count = _whole(cells[5], decimal_mark) if cells[4] and cells[5] else 1
    if count is None or not 0 < count < 2**53:
        raise ValueError(f"test_items {cells[5]!r} is not a whole number above 0")
    return count


def _is_run(row: dict[str, str]) -> bool:
    return all(re.match(r"[\d.]", row[name]) for name in ("n_train", "test_error"))


def _final_rows(path: Path, assumed: Mapping[str, str]) -> pd.DataFrame:
    required = tuple(name for name in REQUIRED if name not in assumed)
    header, rows = read_sheet(path, required, _is_run, notes=[])
    names = [column_name(cell) for cell in header]
    in_percent = "%" in header[names.index("test_error")]

    records: list[tuple[int, list[str]]] = []
    for line, cells in rows:
        record = {n: unicodedata.normalize("NFKC", c) for n, c in zip(names, cells, strict=True)}
        if record.get("wave", "").casefold() not in ("grid", "stopped"):
            record = {"fold": "", "test_items": "", **assumed, **record}
            records.append((line, [record[name] for name in (*REQUIRED, "fold", "test_items")]))
    if not records:
        raise ValueError("there are no results below the header")
    refuse_commented([line for line, _ in records], [cells[0] for _, cells in records])

    decimal_mark = "," if any("," in cells[3] for _, cells in records) else "."
    spellings: dict[str, str] = {}
    runs: dict[tuple[str, int, int | str, str], tuple[int, float, int]] = {}
    for line, cells in records:
        with naming(f"line {line}"):
            for name, cell in zip(REQUIRED[:3], cells, strict=False):
                if not cell:
                    raise ValueError(f"{name} is empty")
            model = " ".join(unescape(cells[0]).split())
            model = spellings.setdefault(model.casefold(), model)
            size, seed = _whole(cells[1], decimal_mark), _whole(cells[2], decimal_mark)
            if size is None or not 0 < size < 2**53:
                raise ValueError(f"n_train {cells[1]!r} is not a whole number above 0")
            run = model, size, unescape(cells[2]) if seed is None else seed, cells[4]
            if run in runs:
                raise ValueError(f"{model} at {size}, seed {run[2]} is on line {runs[run][0]} too")
            runs[run] = line, _error(cells[3], in_percent), _weight(cells, decimal_mark)
    table = [(m, n, str(seed), e * w, w) for (m, n, seed, _), (_, e, w) in runs.items()]
    by_run = pd.DataFrame(table, columns=[*REQUIRED, "weight"])
    sums = by_run.groupby(list(REQUIRED[:3]), sort=False).sum()
    return (sums.test_error / sums.weight).rename("test_error").reset_index()


def read_table(
    path: Path, assumed: Mapping[str, str] = {}, models: int = MAX_MODELS
) -> pd.DataFrame:
    """One row a run, with the `REQUIRED` columns, of which those that are `assumed` may be absent.
    Rows whose `wave` is `grid` or `stopped` are left out, and a run's folds are averaged, by any
    `test_items`."""
    try:
        table = _final_rows(path, assumed)
        for name, limit in zip(REQUIRED, (models, MAX_SIZES, MAX_SEEDS), strict=False):
            if (count := table[name].nunique()) > limit:
                raise ValueError(f"{name} has {count:,} different values; the limit is {limit:,}")
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path}: {error}") from None
    return table
