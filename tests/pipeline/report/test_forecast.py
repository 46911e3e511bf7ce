import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symnets
from symnets.pipeline.report import forecasts


def curve(error, sizes=(64, 128, 256, 512), seeds=(1,), model="net"):
    rows = [(model, n, k, factor * error(n)) for n in sizes for k, factor in enumerate(seeds)]
    return pd.DataFrame(rows, columns=["model", "n_train", "seed", "test_error"])


def course(table):
    return next(forecasts.courses(table))


@pytest.mark.parametrize("sizes", [(64, 128, 256, 512), (90, 270, 810), (100, 130, 150, 400, 420)])
@pytest.mark.parametrize("law", [lambda n: 2 * n**-0.4, lambda n: 0.1 + 5 * n**-0.7])
def test_the_interval_holds_a_smooth_curve(law, sizes):
    found = course(curve(law, sizes))
    for factor in forecasts.FACTORS:
        error, low, high = found.at(factor)
        assert low < law(factor * sizes[-1]) < high
        assert error == pytest.approx(law(factor * sizes[-1]), rel=0.3)
    _, least, most = found.needed(law(3 * sizes[-1]))
    assert sizes[-1] <= least < 3 * sizes[-1] < most


@given(
    st.dictionaries(st.integers(1, 10**7), st.floats(0, 1), min_size=3, max_size=7), st.floats(0, 1)
)
def test_any_curve_gives_ordered_errors_and_counts(points, target):
    found = course(curve(points.get, points))
    error, low, high = found.errors.T
    assert ((low >= 0) & (low <= error + 1e-12) & (error <= high + 1e-12) & (high <= 1)).all()
    assert (np.diff(error[found.measured :]) <= 1e-12).all()
    labels, least, most = found.needed(target)
    assert least <= labels <= most


def test_noisy_seeds_widen_the_interval():
    calm, noisy = (
        course(curve(lambda n: n**-0.3, seeds=(1 - by, 1, 1 + by))).at(4) for by in (0.01, 0.3)
    )
    assert noisy[1] < calm[1] < calm[2] < noisy[2]


def test_the_command_writes_both_tables_and_may_say_never(project):
    tables = curve(lambda n: 2 * n**-0.4, model="=falls"), curve(lambda n: 0.3, model="flat")
    short = curve(lambda n: 0.5, (64, 128), model="short")
    pd.concat([*tables, short]).to_csv(project.root / "runs.csv", index=False)
    output = project.run("forecast", "runs.csv", "--target", 0.1, "--out", "out")
    ahead, needed = (pd.read_csv(project.root / f"out/{k}.csv") for k in ("forecast", "needed"))
    assert list(ahead) == ["model", "n_train", "error", "error_low", "error_high"]
    assert ahead.n_train.tolist() == [1024, 2048, 4096] * 2
    assert list(needed) == ["model", "target", "labels", "labels_low", "labels_high"]
    assert needed.model.tolist() == ["'=falls", "flat"]
    assert needed.labels_low[0] < 20**2.5 < needed.labels_high[0]
    assert needed.labels[1] == math.inf
    assert "flat will perhaps never reach 10% error" in output
    assert "short has 2" in output
    assert "already reached 97% error" in project.run(
        "forecast", "runs.csv", "--target", 0.97, "--out", "out"
    )
    project.run("forecast", "runs.csv", "--out", "out")
    assert not (project.root / "out/needed.csv").exists()


def test_a_bare_table_and_bad_input():
    bare = curve(lambda n: n**-0.3)[["n_train", "test_error"]]
    assert len(symnets.forecast(bare).table) == 3
    with pytest.raises(ValueError, match=r"at least three sizes .* has 2"):
        symnets.forecast(bare[:2])
    for target in (97, -0.1, math.nan):
        with pytest.raises(ValueError, match="must be an error from 0 to 1"):
            symnets.forecast(bare, target=target)


def test_on_published_curves_it_beats_a_power_law_and_covers(outside_data):
    from benchmarks.forecast import kept_apart

    curves = pd.read_csv(outside_data / "lcdb-curves.csv.gz")
    curves = curves[kept_apart(curves)].assign(model=lambda t: t.dataset.astype(str) + t.learner)
    truth = curves[curves.n_train == 2048].set_index("model").test_error.clip(1e-3)
    seen, rows = curves[curves.n_train.between(64, 512) & curves.model.isin(truth.index)], []
    for each in forecasts.courses(seen):
        line = np.polyfit(np.log(each.sizes[:4]), np.log(each.errors[:4, 0].clip(1e-3)), 1)
        (error, low, high), real = each.at(4).clip(1e-3), truth[each.model]
        misses = math.log(error / real), np.polyval(line, math.log(2048)) - math.log(real)
        rows.append([*map(abs, misses), low <= real <= high])
    ours, plain, covered = np.mean(rows, 0)
    assert ours < 2 / 3 * plain
    assert covered > 0.9
