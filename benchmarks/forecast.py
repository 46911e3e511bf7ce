"""The forecast against a plain power law, on LCDB's curves and on this project's own.

A third of LCDB's data sets are kept apart. `--fit` prints the constants that the others give.
"""

import argparse
import math
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from symnets.pipeline.report import forecasts
from symnets.pipeline.report.extrapolation import FLOOR, Constants, gained, logs, terms

COVERED = 0.88  # the least margin, and the noise assumed for one seed, bring that to 95%


def kept_apart(curves: pd.DataFrame) -> pd.Series:
    return curves.dataset.map(lambda each: zlib.crc32(str(each).encode()) % 3 == 0)


def regress(design: np.ndarray, values: np.ndarray, worth: np.ndarray, share: float) -> np.ndarray:
    """For the quantile below which lies that `share` of the values, by reweighted least squares."""
    weights = worth
    for _ in range(100):
        system = (design.T * weights) @ design + 0.02 * np.eye(design.shape[1])
        found = np.linalg.solve(system, (design.T * weights) @ values)
        misses = values - design @ found
        weights = worth * np.where(misses > 0, share, 1 - share) / np.abs(misses).clip(0.003)
    return found.round(4)


def fit(curves: pd.DataFrame) -> Constants:
    """To every four sizes in a row, and every later one."""
    rows = []
    for _, own in curves.groupby("model"):
        doublings, errors = np.log2(own.n_train.to_numpy()), own.test_error.to_numpy()
        for end in range(4, len(own)):
            seen, last = logs(errors[end - 4 : end]), doublings[end - 1]
            rate, spread = terms(doublings[end - 4 : end] - last, seen[None])
            changes = np.log(errors[end:].clip(FLOOR)) - max(seen[-1], math.log(FLOOR))
            rows += [
                (rate[0], spread[0], *p) for p in zip(doublings[end:] - last, changes, strict=True)
            ]
    rates, spreads, ahead, changes = map(np.array, zip(*rows, strict=True))

    worth = np.where(ahead <= 3, 1, 0.05)  # the forecast's own sizes matter most

    def misses(fading: float) -> tuple[np.ndarray, np.ndarray]:
        gains = gained(ahead, fading)
        weights = regress(rates * (gains / ahead)[:, None], changes / ahead, worth, 0.5)
        return (changes - (rates @ weights).clip(-1, 0) * gains) / ahead, weights

    fading = min(np.arange(70, 100, 2) / 100, key=lambda each: worth @ np.abs(misses(each)[0]))
    missed, rate = misses(fading)
    margins = (regress(spreads, sign * missed, worth, (1 + COVERED) / 2) for sign in (-1, 1))
    return Constants(float(fading), *(tuple(each.tolist()) for each in (rate, *margins)))


def judge(name: str, seen: pd.DataFrame, truth: pd.DataFrame) -> None:
    """`truth` has each model's mean error at one larger size. The labels needed for that error are
    that size, so they are judged where the error has fallen by a twentieth."""
    rows, truth = [], truth.set_index("model")
    for course in forecasts.courses(seen[seen.model.isin(truth.index)]):
        size, error = truth.loc[course.model, ["n_train", "test_error"]]
        sizes, errors = course.sizes[: course.measured], course.errors[: course.measured, 0]
        slope, start = np.polyfit(np.log(sizes[-4:]), np.log(errors[-4:].clip(FLOOR)), 1)
        middle, low, high = (np.interp(size, course.sizes, each) for each in course.errors.T)
        wanted, reach = math.log(max(error, FLOOR)), math.log(course.sizes[-1])
        guesses = math.log(max(middle, FLOOR)), min(0, start + slope * math.log(size))
        row = [*(abs(max(g, math.log(FLOOR)) - wanted) for g in guesses), low <= error <= high]
        if 0 < error < 0.95 * errors.min():
            labels, least, most = course.needed(error)
            counts = math.log(labels), (wanted - start) / slope if slope < 0 else math.inf
            row += [abs(min(each, reach) - math.log(size)) for each in counts]
            row += [least <= size <= most]
        rows.append(dict(enumerate(row)))
    found = pd.DataFrame(rows, dtype=float)
    for what, first in (("error", 0), ("labels needed", 3)):
        ours, plain, covered = found.iloc[:, first : first + 3].mean()
        figures = f"{ours:.3f} | {plain:.3f} | {ours / plain:.2f} | {covered:.1%}"
        print(f"| {name} | {what} | {found[first].count()} | {figures} |")


def own_curves() -> tuple[pd.DataFrame, pd.DataFrame]:
    """From each committed curve, every three or four sizes that have one about 4 times as large."""
    seen, truth = [], []
    for file in sorted(Path("reports").glob("*/results.csv")):
        for model, runs in pd.read_csv(file).query("wave == 'final'").groupby("model"):
            means = runs.groupby("n_train").test_error.mean()
            for last in means.index[2:]:
                for size in means.index[(means.index >= 3 * last) & (means.index <= 5 * last)][:1]:
                    name = f"{file.parent.name} {model} {last}"
                    seen.append(runs[runs.n_train <= last].assign(model=name))
                    truth.append((name, size, means[size]))
    return pd.concat(seen), pd.DataFrame(truth, columns=["model", "n_train", "test_error"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path, help="dataset, learner, n_train and test_error")
    parser.add_argument("--fit", action="store_true")
    given = parser.parse_args()
    curves = pd.read_csv(given.curves).sort_values("n_train")
    curves["model"] = curves.dataset.astype(str) + " " + curves.learner
    apart = kept_apart(curves)
    if given.fit:
        print(fit(curves[~apart]))
        return
    print("| curves | forecast of | count | miss | power law's | ratio | covered |")
    for name, part in (("LCDB, fitted", curves[~apart]), ("LCDB, kept apart", curves[apart])):
        judge(name, part[part.n_train.between(64, 512)], part[part.n_train == 2048])
    seen, truth = own_curves()
    judge("ours", seen, truth)
    judge("ours, one seed", seen[seen.seed == 0], truth)


if __name__ == "__main__":
    main()
