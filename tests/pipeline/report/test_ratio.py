import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.coverage import (
    SCENARIOS,
    TIES,
    Scenario,
    coverage,
    error_coverage,
    false_gains,
    power,
    simulate,
)
from symnets.pipeline.report.ratio import ratio_at
from symnets.pipeline.report.scores import score


def scores_of(baseline, error, offsets=(-0.01, 0, 0.01), at=100):
    """A baseline at 100, 200, 400 and so on, and one point of a model."""
    points = [("baseline", 100 * 2**k, e) for k, e in enumerate(baseline)] + [("model", at, error)]
    rows = [
        (model, size, seed, mean * (1 + (offset if model == "model" else 0)))
        for model, size, mean in points
        for seed, offset in enumerate(offsets)
    ]
    return score(pd.DataFrame(rows, columns=["model", "n_train", "seed", "test_error"]))


def ratio(baseline, *args, **options):
    return ratio_at(scores_of(baseline, *args, **options), "baseline", len(baseline))


@pytest.mark.parametrize(
    ("baseline", "error", "expected", "bound"),
    [
        ([0.8, 0.4, 0.2, 0.1], 0.8 / 3, 3, ""),  # a power law is met exactly
        ([0.8, 0.4, 0.2, 0.1], 0.1, 8, ""),
        ([0.8, 0.3, 0.3, 0.3], 0.3, 2, ""),  # the start of a plateau
        ([0.8, 0.4, 0.9, 0.1], 0.2, 4, ""),  # a size at which it rises is left out
        ([0.2, 0.15, 0.9], 0.3, 1, "<="),
        ([0.2, 0.15, 0.9], 0.1, 2, ">="),
        ([0.8, 0.4, 0.2, 0.1], 0.05, 8, ">="),
        ([0.8, 0.4, 0.2, 0.1], 0.9, 1, "<="),
        ([0.8, 0.4, 0.0, 0.0], 0.0, 4, ""),
        ([0.5], 0.2, 1, ">="),
    ],
)
def test_known_ratios(baseline, error, expected, bound):
    found = ratio(baseline, error)
    assert (found.ratio, found.bound) == (pytest.approx(expected), bound)
    assert found.low <= found.ratio <= found.high
    assert bound != ">=" or found.high == math.inf
    assert bound != "<=" or found.low == 0


def test_on_a_power_law_the_interval_is_students():
    found = ratio([0.8, 0.4, 0.2, 0.1], 0.8 / 3, offsets=(-0.05, 0, 0.05))
    factor = math.exp(stats.t.ppf(0.975, 2) * 0.05 / math.sqrt(3))
    assert (found.low, found.high) == pytest.approx((3 / factor, 3 * factor), rel=0.006)


def test_one_seed_claims_no_interval():
    found = ratio([0.8, 0.4, 0.2], 0.4, offsets=[0])
    assert found.ratio == pytest.approx(2)
    assert np.isnan([found.low, found.high]).all()


def test_the_closed_form_is_the_paired_bootstrap():
    rng = np.random.default_rng(0)
    table, mistakes = simulate(SCENARIOS["1,000 test items"], 6, rng)
    scores = score(table, mistakes)
    by_seed = table.test_error.values.reshape(-1, 6)
    by_item = np.stack(
        [mistakes(*point) for point in zip(scores.models, scores.sizes, strict=True)]
    )
    for values, covariance in (
        (by_seed, scores.seed_covariance),
        (by_item, scores.item_covariance),
    ):
        count = values.shape[1]
        means = values @ rng.multinomial(count, np.ones(count) / count, 10_000).T / count
        drawn = np.cov(means) * count / (count - 1)
        np.testing.assert_allclose(covariance, drawn, atol=0.05 * covariance.max())


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_interval_holds_the_truth_92_to_99_percent_of_the_time(name, seeds):
    assert 0.92 <= np.mean(list(coverage(SCENARIOS[name], seeds, studies=300).values())) <= 0.99


def test_beyond_the_measured_range_the_ratio_is_a_true_bound():
    scenario, rng = Scenario(power(0.6, 0.2), power(0.1, 0.2)), np.random.default_rng(0)
    for _ in range(20):
        scores = score(*simulate(scenario, 3, rng))
        for point in scores.curve("model"):
            found = ratio_at(scores, "baseline", point)
            assert (found.ratio, found.bound) == (6400 / scores.sizes[point], ">=")


@pytest.mark.parametrize("name", TIES)
def test_equal_models_show_a_gain_at_most_4_percent_of_the_time(name):
    assert false_gains(TIES[name], seeds=3, studies=500) <= 0.04


def test_an_error_is_covered_only_if_groups_are_resampled():
    scenario, rng = SCENARIOS["20 patients of 50 images"], np.random.default_rng(0)
    assert 0.92 <= error_coverage(scenario, seeds=3, studies=300) <= 0.99
    ends = (score(*simulate(scenario, 3, rng)).intervals() for _ in range(100))
    assert np.mean([low[0] <= 0.6 <= high[0] for low, high in ends]) < 0.8


def test_no_mistakes_or_one_group_do_not_make_an_error_certain():
    table = pd.DataFrame({"model": "m", "n_train": 9, "seed": [0, 1], "test_error": 0.0})
    for groups, high in ((None, 0.037), (np.arange(100) // 10, 0.278), (np.zeros(100, int), 1)):
        ends = score(table, lambda *_: np.zeros(100), groups).intervals()
        assert np.ravel(ends) == pytest.approx([0, high], abs=0.001)


errors = st.integers(0, 20).map(lambda count: count / 20)


@given(st.lists(errors, min_size=3, max_size=5), errors, st.integers(0, 2))
def test_no_gain_is_stated_where_the_baseline_measured_as_well(baseline, error, place):
    found = ratio(baseline, max(error, baseline[place]), offsets=(0, 0), at=100 * 2**place)
    assert found.low <= found.ratio <= 1
