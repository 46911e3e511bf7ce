"""Searches that adapt: their laws on made-up outcomes, and then on real trainings."""

import json
import math
import random
import shutil
from collections import Counter

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Cell, make_plan
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials import running
from symnets.pipeline.trials.spec import Outcome

METHODS = ["halving", "optuna"]
GRID = "grid: {lr: [0.1, 0.2], filters: [3], hidden: 20, epochs: 2}"
RANGES = "lr: {log: [0.001, 1]}, momentum: {uniform: [0, 0.9]}"


def searching(project, search, grid=RANGES, epochs=9):
    own = f"grid: {{{grid}, filters: 3, hidden: 20, epochs: {epochs}}}"
    project.edit(GRID, f"search: {search}\n        {own}")
    return project


def planned(project):
    return make_plan(Study.open(project.root / "params.yaml", "tiny"))


def bowl(trial):
    """Lowest at a rate of 0.03 and a momentum of 0.6, and noisier for a short training."""
    keys = trial.training
    noise = random.Random(trial.key).random() * (0.05 if trial.stop else 0.001)
    error = 0.05 * math.log10(keys["lr"] / 0.03) ** 2 + 0.3 * (keys["momentum"] - 0.6) ** 2 + noise
    return Outcome(keys["lr"] > 0.7, error, 1, b"", 1, 0, "")


def played(plan, order=0, outcome=bowl):
    progress, turns = Progress(plan, lambda _: None), random.Random(order)
    while progress.missing:
        key = turns.choice(sorted(progress.missing))
        progress.add(key, outcome(progress.missing[key][0].trial))
    return progress


def rows_of(progress, size):
    return [(r, o) for r, o in progress.done() if r.cell == ("convnet", size) and r.wave != "final"]


@pytest.mark.parametrize("method", METHODS)
def test_the_search_does_not_depend_on_the_order_in_which_trials_end(project, method):
    grid = f"{RANGES}, optimizer: [sgd, adamw], validate_every: [1, null]"
    plan = planned(searching(project, f"{{method: {method}, trials: 20}}", grid))
    first, *others = (played(plan, order) for order in range(4))
    for other in [*others, Progress(plan, lambda trial: first.outcomes[trial.key])]:
        assert other.whole
        assert list(other.done()) == list(first.done())
        assert other.outcomes.keys() == first.outcomes.keys()
    assert len({row.configuration.text for row, _ in rows_of(first, 20)}) == 20


@pytest.mark.parametrize(("method", "trials", "whole"), [("halving", 30, 17), ("optuna", 30, 30)])
def test_it_beats_random_search_at_its_cost_and_learns_from_the_size_before(
    project, method, trials, whole
):
    progress = played(
        plan := planned(searching(project, f"{{method: {method}, trials: {trials}}}"))
    )
    first, second = (pd.Series(o.score for _, o in rows_of(progress, n)) for n in (20, 40))
    scores = [bowl(row.trial).score for row in plan.grid_rows(Cell("convnet", 40))]
    by_chance = [min(random.Random(k).sample(scores, whole)) for k in range(200)]
    assert bowl(progress.finals["convnet", 40][0].trial).score < pd.Series(by_chance).median()
    start = slice(None if method == "halving" else 7)
    assert second[start].mean() < 0.7 * first[start].mean()


def test_halving_keeps_the_best_third_at_each_rung(project):
    grid = "lr: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.9], momentum: [0, 0.5, 0.9]"
    progress = played(planned(searching(project, "halving", grid, epochs=18)))
    rows = progress.tuners[("convnet", 20), None].rows
    assert Counter(row.trial.stop for row in rows) == {4: 27, 12: 9, None: 3}
    first = sorted((r for r in rows if r.trial.stop == 4), key=lambda r: bowl(r.trial).score)
    best = [row.configuration for row in first if not bowl(row.trial).diverged][:9]
    assert all(row.configuration in best for row in rows if row.trial.stop == 12)


def test_if_the_finalists_diverge_the_next_best_goes_on(project):
    plan = planned(searching(project, "{method: halving, trials: 12}"))
    finalists = {r.trial.key for r, _ in rows_of(played(plan), 20) if r.wave == "grid"}

    def outcome(trial):
        return Outcome(True, None, None, b"", 1, 0, "") if trial.key in finalists else bowl(trial)

    progress = played(plan, outcome=outcome)
    assert progress.whole
    assert [o.diverged for r, o in rows_of(progress, 20) if r.wave == "grid"].count(False) == 1
    assert len(rows_of(progress, 20)) == 12
    hopeless = played(plan, outcome=lambda _: Outcome(True, None, None, b"", 1, 0, ""))
    assert "every configuration diverged" in hopeless.undecidable[0]


def test_ranges_are_drawn_on_their_scales_and_whole_where_the_key_is(project):
    grid = f"{RANGES}, batch_size: {{log: [2, 16]}}, shift: {{uniform: [0, 1]}}"
    plan = planned(searching(project, "halving", f"{grid}, pool_size: {{uniform: [2, 4]}}"))
    drawn = pd.DataFrame(each.chosen for each in plan.configurations["convnet"])
    assert drawn.lr.between(0.001, 1).all()
    assert drawn.lr.median() == pytest.approx(0.0316, rel=0.3)
    assert drawn.momentum.median() == pytest.approx(0.45, abs=0.05)
    assert drawn["shift"].nunique() > 100
    assert set(drawn.batch_size) == set(range(2, 17))
    assert set(drawn.pool_size) == {2, 3, 4}
    project.edit(RANGES, ", ".join(reversed(RANGES.replace("}, ", "};").split(";"))))
    assert planned(project).configurations == plan.configurations


def test_a_model_without_a_budget_gets_the_studys_largest(project):
    searching(project, "{method: optuna, trials: 7}").edit(
        "seeds: 2", "seeds: 2\n    search: halving"
    )
    budgets = planned(project).budgets.values()
    assert [(each.method, each.trials) for each in budgets] == [("optuna", 7), ("halving", 7)]


@pytest.mark.parametrize(
    ("search", "grid", "words"),
    [
        ("grid", RANGES, "convnet.grid.lr: a whole grid cannot try a range"),
        ("{method: halving, whole: 20}", RANGES, "convnet.grid.lr: a whole grid cannot"),
        ("{method: halving, whole: 30}", "lr: 1", "convnet.search.whole: 30 is not a size"),
        ("{trials: 5}", "lr: 1", "convnet.search: trials needs the method halving or optuna"),
        ("asha", "lr: 1", "convnet.search.method: 'asha' should be 'grid', 'halving' or"),
        ("{method: halving, trials: 0}", "lr: 1", "convnet.search.trials: 0 should be"),
        ("{method: halving, trials: 2001}", "lr: 1", "convnet.search.trials: 2001 should be"),
        ("halving", "lr: {log: [0, 1]}", "convnet.grid.lr: log: [0, 1] must lie above 0"),
        ("halving", "lr: {log: [1, 0.1]}", "must be two numbers, the smaller one first"),
        ("halving", "lr: {uniform: 3}", "must be two numbers"),
        ("halving", "lr: {uniform: [a, b]}", "must be two numbers"),
        ("halving", "lr: {loguniform: [1, 2]}", "unknown range 'loguniform'"),
        ("halving", "lr: [0.1, {log: [1, 2]}]", "give values, or one range"),
        ("halving", "layers: {uniform: [1, 2]}", "convnet.grid.layers: takes no range"),
        ("halving", "pool_size: {uniform: [2.2, 2.8]}", "pool_size: there is no whole number"),
        ("halving", "optimizer: {uniform: [1, 2]}", "convnet.grid.optimizer: "),
        ("halving", "filter_size: {uniform: [30, 40]}", "convnet.grid.filter_size: "),
    ],
)
def test_a_bad_search_is_refused_by_name(project, search, grid, words):
    assert words in searching(project, search, grid).refuses("search", "tiny")
    assert not project.stored()


@pytest.mark.parametrize(
    "recipe",
    [
        "validate_every: 1",
        "validate_every: null, optimizer: adamw, schedule: one-cycle, rotation: 20",
        "validate_every: 9",
        "doublings: 2, effort: 0.3",
    ],
)
def test_a_finalist_goes_on_from_its_checkpoints_to_the_grids_result(project, monkeypatch, recipe):
    project.edit("[20, 40]", "[40]")
    lists = f"lr: [0.003, 0.01, 0.03, 0.1, 0.2], momentum: [0, 0.5], {recipe}"
    searching(project, "halving", lists)
    spans = []

    def train(trainings, *rest, real=running.train):
        (own,), start = trainings, trainings[0].classifier.step
        real(trainings, *rest)
        if not own.trial.final and "Conv" in own.trial.code.builder:
            spans.append((json.dumps(own.trial.training), start, own.classifier.step))

    monkeypatch.setattr(running, "train", train)
    project.run("search", "tiny")
    reached = {}
    for config, start, stop in spans:
        assert start == reached.get(config, 0)
        reached[config] = stop
    assert not list(project.root.glob("store/*/*.checkpoint"))
    halved = project.table().query("model == 'convnet'")
    assert halved.wave.value_counts().to_dict() == {"stopped": 8, "grid": 2, "final": 2}
    assert halved.val_error.notna().all()

    shutil.rmtree(project.root / "store")
    project.edit("search: halving", "search: grid")
    project.run("search", "tiny")
    ended, whole = halved.query("wave == 'grid'"), project.table().query("wave == 'grid'")
    assert len(ended.merge(whole)) == 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_it_resumes_is_shared_by_its_results_and_is_reported(project, monkeypatch, method):
    searching(project, f"{{method: {method}, trials: 9}}", epochs=4).run("search", "tiny")
    table, stored, calls = project.table(), len(project.stored()), []

    def train(trainings, *rest, real=running.train):
        calls.append(trainings[0].trial.key)
        if len(calls) == 12:
            raise KeyboardInterrupt
        real(trainings, *rest)

    monkeypatch.setattr(running, "train", train)
    shutil.rmtree(project.root / "store")
    assert f"{stored} trials, 0 stored" in project.run("plan", "tiny")
    assert project.exit(["search", "tiny"]) != 0
    project.run("search", "tiny")
    assert len(calls) == len(set(calls)) + 1
    assert_frame_equal(project.table(), table, check_exact=True)

    shutil.rmtree(project.root / "store")
    (project.root / "results/.tiny.symnets").unlink()  # as after `dvc pull`
    assert project.run("search", "tiny").count(", 0 to run") == 2
    assert_frame_equal(project.table(), table, check_exact=True)

    project.run("report", "tiny")
    ended = 3 if method == "halving" else 9
    page = (project.root / "reports/tiny/index.html").read_text()
    assert f"<td>convnet</td><td>{method}</td><td>9</td><td>{ended}</td>" in page
    project.run("ratios", "reports/tiny/results.csv", "--baseline", "convnet", "--out", "again")
    ratios = (
        pd.read_csv(project.root / f"{f}/curves.csv").error for f in ("reports/tiny", "again")
    )
    assert next(ratios).tolist() == pytest.approx(next(ratios).tolist())


def test_the_report_says_when_the_baseline_tried_fewer(project):
    project.edit("baseline: convnet", "baseline: affine-symnet")
    searching(project, "{method: halving, whole: 20}", "lr: [0.1, 0.2, 0.3, 0.4]", 3)
    project.run("search", "tiny")
    stopped = project.table().query("wave == 'stopped'")
    assert set(stopped.n_train) == {40}
    words = "With 40 labels, convnet tried 4 configurations and affine-symnet only 1"
    assert words in project.run("report", "tiny")
