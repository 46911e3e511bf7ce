"""The commands on pretrained backbones: fetching, defaults, the cache, and what is stored."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import symnets
from symnets.backbones import sources
from symnets.backbones.network import Backbone
from symnets.pipeline.params import Execution
from symnets.pipeline.stages import estimate
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.price import Quote

QUICK = "--set", "effort=0.004", "--set", "channels=8"


@pytest.fixture
def stripes(project, backbones):
    """`a.npz` has stripes of two widths, either way up, from 12 patients. `dino` is a backbone."""
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    rows = [np.arange(16) // (1 + 3 * label) % 2 * 150 for label in labels]
    images = [np.rot90(row + rng.integers(100, size=(16, 16)), rng.integers(4)) for row in rows]
    arrays = {"images": np.uint8(images), "labels": labels, "groups": np.arange(48) // 4}
    np.savez(project.root / "a.npz", **arrays)
    shutil.copytree(backbones["dino"], project.root / "dino")
    return project


def test_the_default_fetches_its_weights_once_and_tells_the_hub_nothing(stripes, hub, backbones):
    commits = [
        hub.publish(name, backbones[key])
        for name, key in ((sources.DEFAULT, "dino"), (sources.CONVNET, "resnet"))
    ]
    requests, environment = hub.requests, hub.environment
    output = stripes.finish("symnets", "train", "a.npz", "--out", "model", *QUICK, **environment)
    assert f"through {sources.DEFAULT} (revision {commits[0][:8]}) and {sources.CONVNET}" in output
    assert "auto, " in output
    assert "on 48 labels: cross-validated error 0.0%" in output
    fetched = [path for verb, path, _ in requests if verb == "GET" and "safetensors" in path]
    assert len(fetched) == 2
    assert not [each for each in requests if "telemetry" in each[1] or "torch" in each[2]]
    assert {path.name for path in (stripes.root / "model").iterdir()} == {
        "model.json",
        "weights.safetensors",
    }
    saved = json.loads((stripes.root / "model/model.json").read_text())
    assert [each["revision"] for each in saved["backbones"]] == commits

    requests.clear()
    command = "predict", "model", "a.npz", "--out", "labels.csv"
    stripes.finish("symnets", *command, **environment)
    assert not requests
    assert pd.read_csv(stripes.root / "labels.csv").label.tolist() == [0, 1] * 24
    assert f"run `hf download {sources.DEFAULT} --revision {commits[0]}`" in stripes.refuses(
        *command
    )


def test_missing_weights_are_an_error_that_names_the_download_and_the_alternative(stripes):
    for command, option in (("train", "--model deep-symnet"), ("compare", "--models augmented")):
        message = stripes.refuses(command, "a.npz", "--out", "out")
        assert f"`hf download {sources.DEFAULT}`" in message
        assert option in message
    for command in (("train", "--out", "other", "--model"), ("compare", "--models")):
        assert f"`hf download {sources.DEFAULT}`" in stripes.refuses(*command, "auto", "a.npz")
    for function in (symnets.train, symnets.compare):
        with pytest.raises(ValueError, match="the default model needs pretrained weights"):
            function(stripes.root / "a.npz", progress=False)


def test_compare_encodes_each_view_once_and_stores_no_frozen_weight(stripes, monkeypatch):
    command = (
        "compare",
        "a.npz",
        "--folds",
        1,
        "--set",
        "backbone=dino",
        *QUICK,
        "--sizes",
        "12,30",
        "--seeds",
        2,
    )
    output, work = stripes.run(*command), stripes.root / "comparison/.work"
    assert "auto is fitted on all of its labels" in output
    assert "It sees 16x16 and 32x32 pixels, through dino (revision" in output
    assert output.index("with 12 labels: ") < output.index("grid: auto at 30")
    assert "To match auto with 12 labels, linear-probe needs" in output
    assert (
        "auto, with 30 labels and seed 1, pooled over" in (work.parent / "index.html").read_text()
    )
    features = {path: path.stat().st_mtime_ns for path in work.glob("store/features/*/*")}
    assert 8 * 38 <= len(features) <= 8 * 48
    for file in (*work.rglob("store/*/*.safetensors"), *work.rglob("models/*/*.safetensors")):
        assert b"backbone" not in file.read_bytes()

    seen, forward = [], Backbone.forward
    monkeypatch.setattr("symnets.pipeline.stages.run.inspect", lambda *_: None)
    monkeypatch.setattr("symnets.pipeline.study.price._on_features", lambda *_: (0, {}, 0))
    monkeypatch.setattr(Backbone, "forward", lambda s, x: seen.append(x.any()) or forward(s, x))
    again = "compare", "a.npz", "--folds", 1, "--set", "backbone=dino", "--sizes", 20, "--seeds", 2
    assert "grid: 0 stored" in stripes.run(*again, "--models", "pretrained-symnet")
    assert seen
    assert not any(seen)  # but for the blank image that measures a new model


def test_other_weights_in_the_same_folder_run_the_trials_again(stripes, backbones):
    stripes.edit("execution:", "      linear-probe: {grid: {backbone: dino}}\nexecution:")

    def digest():
        stripes.run("digest", "tiny")
        return (stripes.root / "data/digests/tiny/search").read_text()

    stripes.run("search", "tiny")
    before = digest()
    shutil.copytree(backbones["vit"], stripes.root / "dino", dirs_exist_ok=True)
    assert "14 stored, 6 to run" in stripes.run("plan", "tiny")
    assert digest() != before


def test_a_self_contained_model_needs_nothing_else_and_can_be_trained_on(stripes):
    settings = "--set", "backbone=dino", "--set", "steps=3", "--set", "group=D4", "--set", "lr=1e-4"
    stripes.run(
        "train", "a.npz", "--model", "fine-tuned", *settings, "--self-contained", "--out", "a"
    )
    shutil.rmtree(stripes.root / "dino")
    (stripes.root / "a").rename(stripes.root / "moved")
    stripes.run("train", "a.npz", "--from", "moved", "--set", "lr=1e-4", "--out", "b")
    shutil.rmtree(stripes.root / "moved")
    assert len(symnets.load(stripes.root / "b").predict(np.zeros((16, 16), np.uint8))) == 1


def test_cross_validation_trains_on_a_validation_split_but_never_on_a_test_split(stripes):
    given = dict(np.load(stripes.root / "a.npz"))
    np.savez(stripes.root / "b.npz", **given, split=np.repeat(["train", "val", "test"], 16))
    options = "--model", "linear-probe", "--set", "backbone=dino", "--out", "m"
    output = stripes.run("train", "b.npz", *options)
    assert re.search(r"on 32 labels: test error 0.0% \(.*\) on 16 images", output)


def test_a_model_that_is_fitted_in_one_step_refuses_several_devices(stripes):
    options = "--model", "linear-probe", "--set", "backbone=dino", "--devices", 2, "--out", "m"
    assert "--devices: linear-probe is fitted in one" in stripes.refuses("train", "a.npz", *options)


def test_the_real_backbones_learn_steel_from_five_labels_a_class(project, outside_data):
    if not (weights := os.environ.get("SYMNETS_TEST_WEIGHTS")):
        pytest.skip("SYMNETS_TEST_WEIGHTS is not set")
    shutil.unpack_archive(outside_data / "neu.zip", project.root)
    files = [sorted(folder.iterdir())[::30] for folder in sorted(project.root.glob("neu/*"))]
    arrays = {"images": [[np.array(Image.open(f).convert("L")) for f in each] for each in files]}
    images, labels = np.array(arrays["images"]), np.arange(6).repeat(5)
    parts = {"train": images[:, ::2], "test": images[:, 1::2]}
    arrays = {f"{k}_images": v.reshape(30, 200, 200) for k, v in parts.items()}
    np.savez(project.root / "neu.npz", **arrays, train_labels=labels, test_labels=labels)
    script = "import symnets; symnets.train('neu.npz', model='pretrained-symnet')"
    output = project.finish(sys.executable, "-c", script, HF_HUB_CACHE=weights)
    assert float(output.partition("test error ")[2].partition("%")[0]) <= 10


@pytest.mark.parametrize(("cores", "expected"), [(2, ("serial", 2)), (8, ("ray", 1))])
def test_two_cores_share_one_copy_of_a_backbone(stripes, monkeypatch, cores, expected):
    for name in ("cpu_count", "get_cpu_budget", "get_thread_count"):
        monkeypatch.setattr(estimate, name, lambda: cores)
    monkeypatch.setitem(estimate._START_SECONDS, "ray", 0)
    monkeypatch.setattr(estimate, "quote", lambda *_: Quote("a", 1, 1, 1, 1, 0, 99, {"dino": 99}))
    study = Study.open(stripes.root / "params.yaml", "tiny")
    study = replace(study, execution=Execution(executor="auto", gpus=0.0))
    chosen = estimate.estimate(study, None)[0]
    assert (chosen.executor, chosen.threads) == expected
