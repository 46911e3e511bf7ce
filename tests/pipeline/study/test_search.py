"""The search's rules, on the serial executor."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import symnets
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.data import prepared
from symnets.pipeline.data.splits import Split
from symnets.pipeline.params import Dataset
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Cell, make_plan
from symnets.pipeline.study.scheduler import ATTEMPTS
from symnets.pipeline.trials import running
from symnets.pipeline.trials.spec import Outcome

ARRAYS = "data/prepared/tiny.safetensors"


def test_the_grid_sees_validation_only_and_its_winners_the_test_set(project):
    project.run("search", "tiny")
    table = project.table()
    grid, final = table[table.wave == "grid"], table[table.wave == "final"]
    assert (len(grid), len(final)) == (6, 8)
    assert grid.test_error.isna().all()
    assert final.test_error.notna().all()
    best = grid.loc[grid.groupby(["model", "n_train"]).val_error.idxmin()]
    columns = ["model", "n_train", "config", "val_error"]
    assert final[final.seed == 0][columns].values.tolist() == best[columns].values.tolist()
    curves = (project.root / "results/tiny/epochs.jsonl").read_text().splitlines()
    best = [min(error for _, _, error in json.loads(line)) for line in curves]
    assert best == table.val_error.tolist()

    data = prepared.read(project.root / ARRAYS)
    spoilt = replace(data, test=Split(data.test.images, np.roll(data.test.labels, 1)))
    prepared.write(project.root / ARRAYS, spoilt, Dataset(name="digits"), DATASETS["digits"])
    assert "grid: 0 stored, 6 to run" in project.run("search", "tiny")
    assert_frame_equal(project.table().drop(columns="test_error"), table.drop(columns="test_error"))
    assert not project.table().test_error.equals(table.test_error)


def test_the_winners_weights_give_their_test_error(project):
    project.run("search", "tiny")
    test = prepared.read(project.root / ARRAYS).test
    for row in project.table().query("wave == 'final' and seed == 0").itertuples():
        folder = project.root / f"results/tiny/models/{row.model}-{row.n_train}"
        model = symnets.load(folder)
        guesses = model(torch.tensor(test.images) / 255).argmax(1).numpy()
        assert (guesses != test.labels).mean() == pytest.approx(row.test_error)


@pytest.mark.parametrize(
    ("old", "new", "grid", "final"),
    [
        ("[20, 40]", "[20, 30, 40]", 3, 4),
        ("seeds: 2", "seeds: 3", 0, 4),
        ("lr: [0.1, 0.2]", "lr: [0.1, 0.2, 3e38]", 2, 0),
        ("lr: [0.1, 0.2], filters: [3]", "filters: [3], lr: [0.2, 0.1]", 0, 0),
        ("filters: [3]", "filters: [3], momentum: 0.5, pool_size: 3", 0, 0),
        ("filters: [2]", "filters: [2], radius: 1", 0, 0),
        ("affine-symnet:\n", "renamed:\n        model: affine-symnet\n", 0, 0),
    ],
)
def test_a_change_runs_only_what_is_new(project, old, new, grid, final):
    project.run("search", "tiny")
    before = project.stored()
    project.edit(old, new)
    output = project.run("search", "tiny")
    assert f"grid: 6 stored, {grid} to run" in output
    assert f"final: 8 stored, {final} to run" in output
    assert before.items() <= project.stored().items()


def test_the_table_is_the_same_in_any_order_and_global_state(project):
    project.run("search", "tiny")
    table = project.table()
    shutil.rmtree(project.root / "store")
    project.edit("[20, 40]", "[20]")
    torch.manual_seed(5)
    torch.set_default_dtype(torch.float64)
    try:
        project.run("search", "tiny")
    finally:
        torch.set_default_dtype(torch.float32)
    project.edit("[20]", "[40, 20]")
    project.run("search", "tiny")
    assert_frame_equal(project.table(), table, check_exact=True)


def test_damaged_store_files_are_run_again_and_newer_ones_refused(project):
    project.run("search", "tiny")
    table = project.table()
    weights = next(project.root.glob("store/*/*.safetensors"))
    record = next(path for path in project.stored() if '"final":false' in path.read_text())
    for path in (weights, record):
        path.write_bytes(path.read_bytes()[:100])
    assert project.run("search", "tiny").count("1 to run") == 2
    assert_frame_equal(project.table(), table)

    record.write_text(record.read_text().replace('"version":1', '"version":2'))
    assert "has format 2; upgrade symnets" in project.refuses("search", "tiny")


def test_ties_go_to_fewer_parameters_whatever_the_order(project):
    project.edit("filters: [3]", "filters: [10, 9]")
    plan = make_plan(Study.open(project.root / "params.yaml", "tiny"))
    grid = [
        (row, Outcome(False, 0.5, 1, b"", row.configuration.chosen["filters"], 1, ""))
        for row in plan.grid_rows(Cell("convnet", 20))
    ]
    for order in (grid, grid[::-1]):
        chosen = plan.final_rows(Cell("convnet", 20), order)[0].configuration.chosen
        assert (chosen["filters"], chosen["lr"]) == (9, 0.1)


def test_a_diverged_trial_is_stored_and_never_wins(project):
    project.edit("lr: [0.1, 0.2]", "lr: [0.1, 3e38]")
    assert "diverged: convnet at 20" in project.run("search", "tiny")
    table = project.table()
    assert table.diverged.tolist() == table.config.str.contains("e+38", regex=False).tolist()
    assert set(table[table.diverged == 1].wave) == {"grid"}

    project.edit("lr: [0.1, 3e38]", "lr: [3e38]")
    assert "convnet.grid: every configuration diverged" in project.refuses("search", "tiny")


def test_a_diverged_seed_stays_in_the_mean(project, monkeypatch):
    def train(trainings, *rest, real=running.train):
        if trainings[0].trial.seed == 1:
            next(trainings[0].classifier.parameters()).data.fill_(torch.nan)
        real(trainings, *rest)

    monkeypatch.setattr(running, "train", train)
    project.run("search", "tiny")
    project.run("report", "tiny")
    first = project.table().query("wave == 'final' and seed == 0").test_error.values
    curves = pd.read_csv(project.root / "reports/tiny/curves.csv")
    assert curves.error.values == pytest.approx((first + 1) / 2)
    assert "convnet diverged at 20 labels" in (project.root / "reports/tiny/index.html").read_text()


@pytest.mark.parametrize("crashes", [ATTEMPTS - 1, ATTEMPTS])
def test_a_crash_is_retried_and_then_fails_the_stage(project, monkeypatch, crashes):
    faults = [MemoryError("no room")] * crashes

    def train(trainings, *rest, real=running.train):
        if faults and trainings[0].trial.n_train == 40 and trainings[0].trial.training["lr"] == 0.2:
            raise faults.pop()
        real(trainings, *rest)

    monkeypatch.setattr(running, "train", train)
    if crashes == ATTEMPTS:
        message = project.refuses("search", "tiny")
        assert "convnet at 40" in message
        assert "Traceback" in message
        assert "MemoryError: no room" in message
        assert len(project.stored()) == 11
        assert "holds no finished search" in project.refuses("report", "tiny")
    project.run("search", "tiny")
    assert len(project.table()) == 14


def test_report_refuses_results_that_are_stale_or_cut_short(project):
    project.run("search", "tiny")
    path = project.root / "results/tiny/results.csv"
    path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    assert "has 13 of 14 trials" in project.refuses("report", "tiny")
    project.edit("seeds: 2", "seeds: 3")
    assert "has changed since its search" in project.refuses("report", "tiny")


def test_plan_counts_what_search_then_runs(project):
    assert "14 trials, 0 stored, 14 to run" in project.run("plan", "tiny")
    assert not project.stored()
    project.run("search", "tiny")
    assert "14 trials, 14 stored, 0 to run; about 0 seconds" in project.run("plan", "tiny")
    project.edit("[20, 40]", "[20, 30, 40]")
    project.edit("seeds: 2", "seeds: 3")
    assert "27 trials, 14 stored, 13 to run" in project.run("plan", "tiny")
    project.run("search", "tiny")
    assert len(project.stored()) == 27
    shutil.rmtree(project.root / "data")
    assert "run `symnets prepare tiny`" in project.run("plan", "tiny")


def test_a_trial_ignores_slurm(project, monkeypatch):
    for key, value in {"NTASKS": "4", "PROCID": "3", "JOB_NAME": "study", "NODEID": "1"}.items():
        monkeypatch.setenv(f"SLURM_{key}", value)
    project.run("search", "tiny")
    assert len(project.table()) == 14


def test_a_winner_is_not_trained_twice_and_that_changes_nothing(project, monkeypatch):
    trained = []

    def train(trainings, *rest, real=running.train):
        trained.append((trainings[0].trial.final, trainings[0].trial.seed))
        real(trainings, *rest)

    monkeypatch.setattr(running, "train", train)
    project.run("search", "tiny")
    table = project.table()
    assert sorted(trained) == [(False, 0)] * 6 + [(True, 1)] * 4
    for path in project.stored():
        if '"final":true' in path.read_text():
            path.unlink()
    project.run("search", "tiny")
    assert trained.count((True, 0)) == 4
    assert_frame_equal(project.table(), table, check_exact=True)


@pytest.mark.slow
def test_a_long_trial_resumes_from_its_checkpoint(project, monkeypatch):
    project.edit("hidden: 20, epochs: 2}", "hidden: 20, epochs: 4, rotation: 20}")
    project.run("search", "tiny")
    table, starts = project.table(), []

    def train(trainings, *rest, real=running.train):
        starts.append(trainings[0].classifier.step)
        if len(starts) == 3:
            raise KeyboardInterrupt
        real(trainings, *rest)

    monkeypatch.setattr(running, "train", train)
    project.edit("{executor: serial}", "{executor: serial, store: other, checkpoint_seconds: 1e-9}")
    assert project.exit(["search", "tiny"]) != 0
    assert "holds no finished search" in project.refuses("report", "tiny")
    project.run("search", "tiny")
    assert starts[:5] == [0, 4, 8, 8, 12]
    assert_frame_equal(project.table(), table, check_exact=True)
    assert not list(project.root.glob("other/*/*.checkpoint"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_a_gpu_that_is_not_there_is_refused_at_once(project):
    project.edit("{executor: serial}", "{gpus: 1}")
    assert "needs 1 CPUs and 1 GPUs on one node" in project.refuses("search", "tiny")
