"""How often the 95% intervals hold the truth, and how often equal models show a gain, on simulated
curves whose ratio is known."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from symnets.pipeline.report.ratio import ratio_at
from symnets.pipeline.report.scores import Floats, Mistakes, score

SIZES = 100 * 2 ** np.arange(7)


@dataclass(frozen=True)
class Scenario:
    """True curves, and noise as a share of the error.

    `shared` is the part of the seeds' variance that one seed has in common across all points. With
    `items`, errors are counted on a test set of that size, itself drawn anew in each study. With
    `groups`, those come from so many patients, who differ far more than their images do.
    """

    baseline: Callable[[Floats], Floats]
    model: Callable[[Floats], Floats]
    noise: float = 0.05
    shared: float = 0.0
    items: int = 0
    groups: int = 0

    @property
    def membership(self) -> NDArray[np.int64]:
        return np.arange(self.items) % (self.groups or max(1, self.items))

    def truth(self, n_train: int) -> float | None:
        """The true ratio, or `None` if it lies beyond the measured sizes."""

        def gap(size: float) -> float:
            return float(self.baseline(np.array(size)) - self.model(np.array(n_train)))

        if not gap(SIZES[0]) > 0 > gap(SIZES[-1]):
            return None
        return float(brentq(gap, SIZES[0], SIZES[-1])) / n_train


def power(start: float, exponent: float, floor: float = 0) -> Callable[[Floats], Floats]:
    return lambda size: floor + start * (size / SIZES[0]) ** -exponent


SCENARIOS = {
    "power law": Scenario(power(0.6, 0.4), power(0.3, 0.4)),
    "no saving": Scenario(power(0.6, 0.4), power(0.6, 0.4)),
    "plateau": Scenario(power(0.5, 0.8, floor=0.1), power(0.15, 0.8, floor=0.1)),
    "crossing": Scenario(power(0.6, 0.5), power(0.35, 0.2)),
    "heavy noise": Scenario(power(0.5, 0.4), power(0.25, 0.4), noise=0.2),
    "paired seeds": Scenario(power(0.6, 0.4), power(0.3, 0.4), noise=0.1, shared=0.8),
    "1,000 test items": Scenario(power(0.6, 0.4), power(0.3, 0.4), items=1000),
    "20 patients of 50 images": Scenario(power(0.6, 0.4), power(0.3, 0.4), items=1000, groups=20),
}


@dataclass(frozen=True)
class Tie:
    """Two models with the same true `errors`, counted on so many `items`. At its `bad` size the
    baseline's training fails, at every seed or at only so many."""

    errors: tuple[float, ...]
    items: int
    bad: int | None = None
    bad_seeds: int | None = None


TIES = {
    "near zero error": Tie((0.005,) * 3, 100),
    "near zero, 20 test items": Tie((0.02,) * 3, 20),
    "near zero, 7 sizes": Tie((0.002,) * 7, 500),
    "at chance": Tie((0.5,) * 3, 100),
    "at chance, 7 sizes": Tie((0.9,) * 7, 200),
    "the baseline fails in the middle": Tie((0.3, 0.15, 0.12), 1000, bad=1),
    "it fails there at one seed": Tie((0.3, 0.15, 0.12), 1000, bad=1, bad_seeds=1),
    "it fails at its largest size": Tie((0.3, 0.15, 0.12), 1000, bad=2),
}


def _table(errors: Floats) -> pd.DataFrame:
    """From (baseline and model, sizes, seeds)."""
    levels = [["baseline", "model"], SIZES[: errors.shape[1]], range(errors.shape[2])]
    index = pd.MultiIndex.from_product(levels, names=["model", "n_train", "seed"])
    return pd.Series(errors.ravel(), index).reset_index(name="test_error")


def simulate(
    scenario: Scenario, seeds: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, Mistakes | None]:
    """One study: its final rows and, if it has test items, their mistakes."""
    means = np.stack([scenario.baseline(SIZES), scenario.model(SIZES)])[..., None]
    noise = np.sqrt(1 - scenario.shared) * rng.normal(size=(2, len(SIZES), seeds))
    noise += np.sqrt(scenario.shared) * rng.normal(size=seeds)
    errors = (means * np.exp(scenario.noise * noise - scenario.noise**2 / 2)).clip(max=1)
    models, mistakes = ["baseline", "model"], None
    if scenario.items:  # an item is hard for all, or for one model, or by chance
        units = scenario.groups or scenario.items
        ease = 0.7 * rng.normal(size=units) + 0.5 * rng.normal(size=(2, 1, 1, units))
        ease = ease[..., scenario.membership]
        wrong = rng.random((*errors.shape, scenario.items), np.float32) < ndtr(
            (ndtri(errors)[..., None] - ease) / np.sqrt(1 - 0.7**2 - 0.5**2)
        )
        errors, by_item = wrong.mean(-1), wrong.mean(-2)

        def mistakes(model: str, size: int) -> Floats:
            return by_item[models.index(model), list(SIZES).index(size)]

    return _table(errors), mistakes


def coverage(scenario: Scenario, seeds: int, studies: int) -> dict[int, float]:
    """For each size whose true ratio is in range, the share of intervals that hold it."""
    rng = np.random.default_rng(seeds)
    truths = {int(n): truth for n in SIZES if (truth := scenario.truth(n))}
    held = dict.fromkeys(truths, 0)
    for _ in range(studies):
        scores = score(*simulate(scenario, seeds, rng), scenario.membership)
        for point in scores.curve("model"):
            if (size := int(scores.sizes[point])) in truths:
                ratio = ratio_at(scores, "baseline", point)
                held[size] += ratio.low <= truths[size] <= ratio.high
    return {size: count / studies for size, count in held.items()}


def error_coverage(scenario: Scenario, seeds: int, studies: int) -> float:
    """The share of the curves' intervals that hold the true error."""
    rng, held = np.random.default_rng(seeds), 0.0
    truths = np.concatenate([scenario.baseline(SIZES), scenario.model(SIZES)])
    for _ in range(studies):
        low, high = score(*simulate(scenario, seeds, rng), scenario.membership).intervals()
        held += ((low <= truths) & (truths <= high)).mean()
    return held / studies


def false_gains(tie: Tie, seeds: int, studies: int) -> float:
    """The share of studies in which the interval lies above 1, at any of their sizes."""
    rng, gains = np.random.default_rng(seeds), 0
    chances = np.tile(np.array(tie.errors)[:, None], (2, 1, seeds))
    if tie.bad is not None:
        chances[0, tie.bad, : tie.bad_seeds] = 0.9
    for _ in range(studies):
        scores = score(_table(rng.binomial(tie.items, chances) / tie.items))
        gains += any(ratio_at(scores, "baseline", p).low > 1 for p in scores.curve("model"))
    return gains / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    studies = parser.parse_args().studies
    print("| curves | ratio, 3 seeds | 10 seeds | error, 3 seeds | 10 seeds |\n" + "|---" * 5 + "|")
    for name, scenario in SCENARIOS.items():
        cells = []
        for seeds in (3, 10):
            shares = 100 * np.array(list(coverage(scenario, seeds, studies).values()))
            cells.append(f"{shares.mean():.1f} ({shares.min():.1f} to {shares.max():.1f})")
        cells += [f"{100 * error_coverage(scenario, seeds, studies):.1f}" for seeds in (3, 10)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("\n| two equal models | false gains, 3 seeds | 10 seeds |\n|---|---|---|")
    for name, tie in TIES.items():
        cells = [f"{100 * false_gains(tie, seeds, studies):.1f}" for seeds in (3, 10)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
