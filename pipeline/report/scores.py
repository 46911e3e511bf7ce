"""Mean test errors, and how they would vary together under a paired bootstrap.

The bootstrap resamples seeds and groups of test items, the same ones for every model and size. For
means its covariance has a closed form, which we use: no draws, so no noise of its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Floats = NDArray[np.float64]
Mistakes = Callable[[str, int], Floats]  # from model and size to each test item's mean over seeds

TAIL = 0.025  # of a 95% interval, on each side
_COARSEST = {False: 0.01, True: 0.05}  # steps between errors, by whether any run has none


@dataclass(frozen=True)
class Scores:
    """Arrays run over the points of all curves, by model and then by size.

    `units` is how many independent groups of test items there are in effect, if that is known.
    `step` is the least by which two errors differ, which for few test items is one of them.
    """

    models: NDArray[np.str_]
    sizes: NDArray[np.int64]
    errors: Floats
    seeds: NDArray[np.int64]
    seed_covariance: Floats
    item_covariance: Floats
    units: float
    step: float
    least_variance: float = 0  # of one run

    def curve(self, model: str) -> NDArray[np.intp]:
        return np.flatnonzero(self.models == model)

    def doubts(self) -> dict[str, float]:
        """By model, the margin that the test items alone give the log of its last error."""
        shares = np.sqrt(self.item_covariance.diagonal()) / self.errors.clip(min=self.step)
        return dict(zip(self.models.tolist(), (ndtri(1 - TAIL) * shares).tolist(), strict=True))

    def counted(self) -> "Scores":
        """For tests of differences. Errors are counts, so seeds may agree by chance, and may all
        be 0. No variance is taken for less than that of rounding to a `step`, and no error for less
        than half of one."""
        errors = self.errors.clip(min=self.step / 2)
        return replace(self, errors=errors, least_variance=self.step**2 / 12)

    def margin(self, points: NDArray[np.intp], weights: Floats, tail: float = TAIL) -> Floats:
        """Half the interval of Σ weights · errors[points], over the last axis.

        Few seeds or groups give a poor variance, so it is widened by Student's t, with
        Satterthwaite's degrees of freedom. It is NaN where a point that counts has one seed.
        """

        def variance(covariance: Floats) -> Floats:
            block = covariance[points[..., :, None], points[..., None, :]]
            total: Floats = np.einsum("...i,...ij,...j->...", weights, block, weights)
            return total.clip(min=0)

        seeds = np.where(weights != 0, self.seeds[points], self.seeds.max()).min(-1)
        if self.units <= 1:  # one group shows nothing of how groups differ
            return np.where(seeds > 1, math.inf, math.nan)
        least = self.least_variance * (weights**2 / self.seeds[points]).sum(-1)
        of_seeds = np.maximum(variance(self.seed_covariance), least)
        total = of_seeds + variance(self.item_covariance)
        share = np.divide(of_seeds, total, out=np.ones_like(total), where=total > 0).clip(min=1e-3)
        spare = np.where(seeds > 1, seeds - 1, math.nan)
        freedom = 1 / (share**2 / spare + (1 - share) ** 2 / max(1, self.units - 1))
        margin: Floats = stdtrit(freedom, 1 - tail) * np.sqrt(total)
        return margin

    def intervals(self) -> tuple[Floats, Floats]:
        """The two ends for each error.

        Where test items are known, it is Wilson's interval for as many independent ones as would
        give the same margin. That leans as errors near 0 do, and has a width even at 0.
        """
        points, errors = np.arange(len(self.errors))[:, None], self.errors
        margin = self.margin(points, np.ones(points.shape))
        if 1 < self.units < math.inf:
            errors, margin = wilson(errors, margin, self.units)
        return (errors - margin).round(15).clip(min=0), (errors + margin).round(15).clip(max=1)


def wilson(errors: Floats, margin: Floats, units: float) -> tuple[Floats, Floats]:
    """The centre and the margin of Wilson's interval, from the plain margin."""
    spread = errors * (1 - errors)
    flawless = margin + ndtri(1 - TAIL) ** 2 / units
    pull = np.divide(margin**2, spread, out=flawless, where=spread > 0)
    return (errors + pull / 2) / (1 + pull), np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)


def _covariance_of_means(values: Floats) -> Floats:
    """Of the rows' means, as columns are resampled, without the bootstrap's bias. NaN is absent."""
    count = np.isfinite(values).sum(1, keepdims=True)
    deviations = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    scaled = deviations / np.sqrt(count * np.maximum(count - 1, 1))
    covariance: Floats = scaled @ scaled.T
    return covariance


def _over_groups(by_item: Floats, groups: NDArray[np.int64] | None) -> tuple[Floats, float]:
    """The covariance of the rows' means as whole groups are resampled, and Kish's number of groups.

    A large group pulls the mean towards itself, and so hides part of its deviation. Dividing by
    √(1 - its share) restores that (Bell & McCaffrey, 2002).
    """
    items = by_item.shape[1]
    member = np.arange(items) if groups is None else np.unique(groups, return_inverse=True)[1]
    shares = np.bincount(member) / items
    sums = np.stack([np.bincount(member, row - row.mean()) for row in by_item])
    scaled = sums / items / np.sqrt((1 - shares).clip(min=1e-12))
    return scaled @ scaled.T, float(1 / (shares**2).sum())


def margins(by_item: Floats, groups: NDArray[np.int64] | None) -> tuple[Floats, float]:
    """Half the interval of each row's mean, and the number of groups in effect. One group shows
    nothing of how groups differ."""
    covariance, units = _over_groups(by_item, groups)
    if units <= 1:
        return np.ones(len(by_item)), units
    return stdtrit(max(1, units - 1), 1 - TAIL) * np.sqrt(covariance.diagonal()), units


def _step(errors: Floats) -> float:
    values = np.unique(np.append(errors[np.isfinite(errors)].round(9), 0))
    return float(np.diff(values).min(initial=_COARSEST[bool((errors == 0).any())]))


def score(
    final: pd.DataFrame, mistakes: Mistakes | None = None, groups: NDArray[np.int64] | None = None
) -> Scores:
    """From rows of `model`, `n_train`, `seed` and `test_error`. Test items with the same one of
    `groups` were sampled together."""
    by_seed = final.pivot(index=["model", "n_train"], columns="seed", values="test_error")
    errors = by_seed.to_numpy(float)
    seed_covariance = _covariance_of_means(errors)
    item_covariance, units = np.zeros_like(seed_covariance), math.inf
    if mistakes:
        by_item = np.stack([mistakes(*point) for point in by_seed.index])
        item_covariance, units = _over_groups(by_item, groups)
    return Scores(
        models=np.array(by_seed.index.get_level_values("model"), str),
        sizes=np.array(by_seed.index.get_level_values("n_train")),
        errors=np.nanmean(errors, axis=1),
        seeds=np.isfinite(errors).sum(1),
        seed_covariance=seed_covariance,
        item_covariance=item_covariance,
        units=units,
        step=_step(errors),
    )
