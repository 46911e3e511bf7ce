"""Labels and groups as a Python program has them."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
import torch

from symnets.checks import naming
from symnets.images.batches import to_array
from symnets.pipeline.data.own.arrays import words
from symnets.pipeline.data.own.csv_file import LABEL_COLUMNS
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_input import column_name


def _select_column(frame: pd.DataFrame, key: str) -> list[Any]:
    """Return the only column, the one that is named for labels, or the names of one-hot rows."""
    if frame.shape[1] == 1:
        return list(frame.iloc[:, 0])
    if frame.isin((0, 1, True, False)).all(axis=None) and frame.sum(axis=1).max() == 1:
        return list(frame.astype(bool).idxmax(axis=1).astype(object).where(frame.any(axis=1), None))
    titles = [
        title for title in frame if key == "labels" and column_name(str(title)) in LABEL_COLUMNS
    ]
    if len(titles) != 1:
        raise UserError(
            f"{key}: a DataFrame of shape {frame.shape} must have one column, or be one-hot; pass "
            "the column that you mean"
        )
    return list(frame[titles[0]])


def to_words(values: Any, key: str, count: int, spared: Container[int]) -> list[str]:
    """Return `count` values as text. Only those of the `spared` items may be missing."""
    if hasattr(values, "columns") and not isinstance(values, pd.DataFrame):  # as polars' has
        values = pd.DataFrame(np.asarray(values), columns=list(values.columns))
    values = _select_column(values, key) if isinstance(values, pd.DataFrame) else values
    bare = [to_array(each) if torch.is_tensor(each) else each for each in values]
    bare = [
        None if any(each is marker for marker in (pd.NA, pd.NaT, np.ma.masked)) else each
        for each in bare
    ]
    if len(bare) != count:
        raise UserError(f"{key}: there are {len(bare):,}, for {count:,} images")
    with naming(kind=UserError):
        mixed = any(isinstance(each, str) for each in bare)  # numpy would make a NaN a word
        return words(np.array(bare, object if mixed else None), key, count, spared)
