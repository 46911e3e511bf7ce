"""The error at more labels, and the labels that a target needs, for each curve of a table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from symnets.pipeline.report.extrapolation import REACH, extrapolate, logs
from symnets.pipeline.report.scores import TAIL, Floats

COLUMNS = ["model", "n_train", "error", "error_low", "error_high"]
NEEDED = ["model", "target", "labels", "labels_low", "labels_high"]
LEAST_SIZES, FACTORS = 3, (2, 4, 8)
_STEPS = 20  # in a doubling


@dataclass(frozen=True)
class Course:
    """A curve's errors and their 95% bounds, as (sizes, 3). The first are `measured`."""

    model: str
    sizes: Floats
    errors: Floats
    measured: int

    @property
    def largest(self) -> int:
        return int(self.sizes[self.measured - 1])

    def at(self, factor: int) -> Floats:
        found: Floats = self.errors[self.measured - 1 + round(_STEPS * math.log2(factor))]
        return found

    def needed(self, target: float) -> list[float]:
        """The first sizes at which the error and its bounds reach it. `inf` is none within reach,
        and a lower bound of 0 is that the smallest size may be more than enough."""
        found = []
        for errors in self.errors.T:
            if not (reached := errors <= target).any():
                found.append(math.inf)
            elif first := int(reached.argmax()):
                pair = np.log(errors[[first, first - 1]].clip(1e-9))
                place = np.interp(
                    math.log(max(target, 1e-9)), pair, np.log(self.sizes[[first, first - 1]])
                )
                found.append(math.ceil(math.exp(place) - 1e-6))
            else:
                found.append(self.sizes[0])
        found[1] = 0 if found[1] == self.sizes[0] else min(found[1], round(self.sizes[-1]))
        return found


def _noise(by_size: pd.DataFrame) -> float | None:
    """Of the last log errors, widened by Student's t for few seeds."""
    known = by_size.tail(4).query("count > 1 and mean > 0")
    if known.empty:
        return None
    relative = math.sqrt(((known["std"] / known["mean"]) ** 2 / known["count"]).mean())
    return float(relative * stdtrit((known["count"] - 1).sum(), 1 - TAIL) / 1.96)


def courses(runs: pd.DataFrame, doubts: dict[str, float] = {}) -> Iterator[Course]:  # noqa: B006
    """Of each model that has enough sizes among the `runs`, a row for each seed. `doubts` has any
    further margin of a model's log error, as a small test set gives."""
    ahead = np.arange(1, REACH * _STEPS + 1) / _STEPS
    table = runs.groupby(["model", "n_train"]).test_error.agg(["mean", "std", "count"])
    for model in runs.model.unique():
        if len(by_size := table.loc[model]) < LEAST_SIZES:
            continue
        sizes, errors = by_size.index.to_numpy(float), by_size["mean"].to_numpy(float)
        path, *margins = extrapolate(sizes, errors, noise := _noise(by_size), ahead)
        below, above = (
            np.hypot(np.r_[[1.96 * (noise or 0)] * len(sizes), each], doubts.get(model, 0))
            for each in margins
        )
        middle = np.r_[logs(errors), path]
        bounds = np.exp(np.stack([middle, middle - below, middle + above], 1)).clip(max=1)
        bounds[: len(sizes), 0] = errors
        flawless = np.r_[errors == 0, [errors[-1] == 0] * len(ahead)]
        bounds[flawless, :2] = 0
        yield Course(model, np.r_[sizes, sizes[-1] * 2**ahead], bounds, len(sizes))


def table(found: list[Course]) -> pd.DataFrame:
    rows = [(each.model, k * each.largest, *each.at(k)) for each in found for k in FACTORS]
    return pd.DataFrame(rows, columns=COLUMNS)


def recover_test_margins(runs: pd.DataFrame, reported: pd.DataFrame) -> dict[str, float]:
    """Return the `doubts` for which `courses(runs)` has the intervals of the `reported` table.

    Margins of the log error add in quadrature. The lower bound gives them, as it is never clipped.
    """
    both = table(list(courses(runs))).merge(
        reported, on=["model", "n_train"], suffixes=("", "_reported")
    )
    both = both[(both.error > 0) & np.isclose(both.error, both.error_reported, rtol=1e-4)]
    own, wider = (np.log(both.error / both[low]) for low in ("error_low", "error_low_reported"))
    squares = (wider**2 - own**2).clip(lower=0).groupby(both.model).mean()
    return {model: math.sqrt(square) for model, square in squares.items()}


def needed(found: list[Course], target: float) -> pd.DataFrame:
    return pd.DataFrame([(c.model, target, *c.needed(target)) for c in found], columns=NEEDED)
