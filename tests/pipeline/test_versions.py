"""The newest Python, which has no Ray, and the oldest whose syntax the source keeps to."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from symnets.own.home import SOURCE
from tests.environments import NEWEST_PYTHON, install_newest_python

TIMM_SCRIPT = """
import timm, torch, transformers
from symnets.backbones.network import Backbone

config = transformers.TimmWrapperConfig(architecture="test_resnet", do_pooling=False)
config.pretrained_cfg = {"mean": [0.1, 0.5, 0.9], "std": [0.2, 0.4, 0.3], "input_size": [3, 64, 64]}
(network := transformers.TimmWrapperModel(config).eval()).save_pretrained("network")
images = torch.rand(2, 3, 64, 64)
normalise = timm.data.create_transform(**config.pretrained_cfg).transforms[-1]
expected = network(normalise(images), output_hidden_states=True).hidden_states[-1]
torch.testing.assert_close(Backbone("network", 64)(images)[-1], expected, atol=1e-4, rtol=1e-4)
"""
NOTEBOOK_SCRIPT = """
import numpy, symnets
from torch import nn

def build(image_shape, n_classes, width: int = 3):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, n_classes))

symnets.train("a.npz", model=build, set={"steps": 2, "rotation": 0}, out="model")
"""


def test_the_source_has_no_syntax_that_python_3_12_lacks():
    for package in ("symnets", "pipeline", "lightning_modules", "benchmarks"):
        for file in (SOURCE / package).rglob("*.py"):
            ast.parse(file.read_text(), file, feature_version=(3, 12))


@pytest.fixture
def newest_path():
    """A value for `PATH` in which the newest Python's programs come first."""
    return f"{install_newest_python()}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def images(project):
    pixels = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
    np.savez(project.root / "a.npz", images=pixels, labels=np.arange(60) % 2)


@pytest.mark.slow
def test_without_ray_a_study_runs_serially_and_its_trials_have_the_same_keys(project, newest_path):
    project.edit("control_points: [4]", "control_points: [4], iterations: 1")
    project.edit("[20, 40]", "[20]")
    project.run("search", "tiny")
    expected, keys = project.table(), {path.name for path in project.stored()}
    study = (project.root / "params.yaml").read_text().replace("executor: serial", "workers: 1")
    shutil.rmtree(project.root)
    project.root.mkdir()

    assert NEWEST_PYTHON in project.finish("python", "--version", PATH=newest_path)
    project.finish("symnets", "init", "--papers", PATH=newest_path)
    (project.root / "params.yaml").write_text(study)
    project.finish("dvc", "repro", PATH=newest_path)
    assert (project.root / "reports/tiny/index.html").exists()
    assert {path.name for path in project.stored()} == keys
    assert project.table().val_error.tolist() == pytest.approx(expected.val_error, abs=0.05)
    output = project.finish("symnets", "publish", "tiny", "--offline", PATH=newest_path)
    assert "Wrote 8 new runs" in output

    command = "symnets", "submit", "tiny", "--address", "http://127.0.0.1:1"
    output, _ = (process := project.start(*command, PATH=newest_path)).communicate(timeout=100)
    assert process.returncode == 1
    assert "install symnets under Python 3.14" in output


@pytest.mark.slow
@pytest.mark.usefixtures("images")
def test_a_functions_model_predicts_the_same_under_another_python(project, newest_path):
    (project.root / "script.py").write_text(NOTEBOOK_SCRIPT)
    project.finish(sys.executable, "script.py")
    (project.root / "script.py").unlink()
    command = "predict", "model", "a.npz", "--trust-code", "--out"
    project.run(*command, "here.csv")
    project.finish("symnets", *command, "there.csv", PATH=newest_path)
    assert (project.root / "there.csv").read_text() == (project.root / "here.csv").read_text()


@pytest.mark.slow
def test_a_timm_backbone_gets_its_own_normalisation(project, newest_path):
    project.finish("python", "-c", TIMM_SCRIPT, PATH=newest_path)


@pytest.mark.slow
@pytest.mark.usefixtures("images")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(project, tmp_path, newest_path, source):
    """Into a directory of its own, over each Python's dependencies. git gives what is committed."""
    pip = sys.executable, "-m", "pip", "--quiet"
    options, target = ("--no-deps", "--no-build-isolation", "--no-index"), f"git+file://{SOURCE}"
    if source == "wheel":  # by way of the source archive, as an index would have it
        build = sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path
        subprocess.run(build, cwd=SOURCE, check=True)
        wheel = *pip, "wheel", *options, "--wheel-dir", tmp_path, *tmp_path.glob("*.tar.gz")
        subprocess.run(wheel, check=True)
        (target,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", *options, "--target", site, target], check=True)
    assert {path.name for path in site.iterdir() if "." not in path.name} == {"bin", "symnets"}

    installed, script = {"PYTHONPATH": str(site)}, "import symnets.pipeline as p; print(p.__file__)"
    compare = "symnets", "compare", "a.npz", "--models", "augmented-cnn,deep-symnet", "--folds", 1
    for index, variables in enumerate((installed, installed | {"PATH": newest_path})):
        assert Path(project.finish("python", "-c", script, **variables)).is_relative_to(site)
        settings = "--effort", 0.004, "--sizes", 12, "--seeds", 1, "--out", f"report-{index}"
        assert "To match deep-symnet" in project.finish(*compare, *settings, **variables)

    project.finish("symnets", "init", "--papers", "papers", **installed)
    assert (project.root / "papers/params.yaml").read_text() == (SOURCE / "params.yaml").read_text()
    (project.root / "params.yaml").unlink()
    project.finish("symnets", "init", **installed)
    for _ in range(2):
        project.edit("effort: 0.1", "effort: 0.004")
    project.edit("executor: auto", "executor: ray")
    assert "To match deep-symnet" in project.finish("dvc", "repro", **installed)
