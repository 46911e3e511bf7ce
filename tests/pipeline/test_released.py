"""What symnets 0.1.0 stored still opens, whole. The archive's README says what it holds."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from symnets.pipeline.data import prepared

CHANGED = ("frozen", "reader")  # one's numbers were wrong, and the other's may be stale


@pytest.fixture
def released(project):
    with tarfile.open(Path(__file__).with_name("released-0.1.0.tar.xz")) as archive:
        archive.extractall(project.root, filter="data")
    return project


def results(project, study="shapes"):
    folder = project.root / "results" / study
    curves = list(map(json.loads, (folder / "epochs.jsonl").read_text().splitlines()))
    table = pd.read_csv(folder / "results.csv").assign(curve=curves)
    return table[~table.model.isin(CHANGED)]


def predicts_the_same(project, but=()):
    files = [
        file for file in project.root.glob("predictions/*/*.csv") if not file.stem.startswith(but)
    ]
    for file in files:
        study, before = file.parent.name, pd.read_csv(file)
        model = f"results/{study}/models/{file.stem}"
        project.run("predict", model, f"{study}.npz", "--out", file, "--trust-code")
        assert_frame_equal(pd.read_csv(file)[before.columns], before, atol=1e-4)
    return len(files)


def test_its_models_predict_the_same_into_its_own_files(released):
    assert predicts_the_same(released) == 13


def test_its_results_make_a_report_and_its_reports_are_replaced(released):
    released.run("inspect", "deep")
    assert "To match deep-symnet" in released.run("report", "shapes")
    before = pd.read_csv(released.root / "reports/deep/curves.csv").error
    released.run("report", "deep")
    assert pd.read_csv(released.root / "reports/deep/curves.csv").error.equals(before)
    table = "ratios", "results/deep/results.csv", "--baseline", "own", "--out"
    audit = (
        "audit",
        "results/deep/models/own-24",
        "deep.npz",
        "--images",
        4,
        "--trust-code",
        "--out",
    )
    for command, own, other in ((table, "table", "audit"), (audit, "audit", "reports/deep")):
        assert "index.html was not written by" in released.refuses(*command, other)
        released.run(*command, own)


def test_its_trials_are_reused_wherever_the_numbers_are_unchanged(released):
    before, stored = results(released), released.stored()
    assert "3 trials, 3 stored, 0 to run" in released.run("plan", "deep")
    assert "grid: 1 stored, 0 to run" in released.run("search", "deep")
    assert "grid: 12 stored, 2 to run" in released.run("search", "shapes")
    assert_frame_equal(results(released), before)
    assert stored.items() < released.stored().items()
    assert len(released.stored()) == len(stored) + 3 * len(CHANGED)
    assert predicts_the_same(released, but=CHANGED) == 11
    released.run("report", "deep")
    assert "3 groups of test images" in (released.root / "reports/deep/index.html").read_text()


def test_the_code_that_reuses_them_still_gives_their_numbers(released):
    """So `make same-numbers` was true."""
    before = results(released)
    shutil.rmtree(released.root / "store")
    assert "grid: 0 stored" in released.run("search", "shapes")
    after = results(released)
    assert after.config.tolist() == before.config.tolist()
    for ours, theirs in zip(after.curve, before.curve, strict=True):
        assert [row[1] for row in ours] == pytest.approx([row[1] for row in theirs], rel=2e-3)


def test_its_arrays_serve_without_the_images_and_its_model_is_trained_over(released):
    images = np.load(released.root / "deep.npz")["images"]
    (released.root / "deep.npz").unlink()
    shutil.copytree(released.root / "results/deep/models/own-24", released.root / "model")
    assert "grid: 1 stored" in released.run("train", "deep", "--model", "own", "--out", "model")
    assert json.loads((released.root / "model/model.json").read_text())["levels"]["white"] == [4095]
    assert (
        prepared.read(released.root / "data/prepared/deep.safetensors").train.images.max()
        <= images.max() / 4095
    )
