"""CSV in which users' text stays text when a spreadsheet opens it."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE = re.compile(r"-[1-9]\d{0,8}")  # a number, which a spreadsheet shows as it is
_TEXT = ("model", "baseline", "seed", "layer", "item", "label", "truth", "guess", "settings")


def _escape(cell: object) -> object:
    formula = isinstance(cell, str) and cell.startswith(_FORMULA)
    return f"'{cell}" if formula and not _NEGATIVE.fullmatch(str(cell)) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def to_csv(table: "pd.DataFrame") -> str:
    escaped = table.assign(**{name: table[name].map(_escape) for name in _TEXT if name in table})
    text: str = escaped.to_csv(index=False, float_format="%.8g", lineterminator="\n")
    return text
