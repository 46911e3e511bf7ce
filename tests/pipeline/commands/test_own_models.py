"""All that a user's model is made of counts, goes along with it, and runs only when trusted."""

import json
import shutil
import sys

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import symnets
from symnets.own.home import SOURCE

HEAD = """
import importlib, json, os, runpy, sys
from pathlib import Path
import safetensors.torch, torch
from torch import nn
HERE = Path(__file__).parent
"""
BUILD = """
def build(image_shape, n_classes):
    width = int({})
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, n_classes))
"""
WRITERS = {
    ".json": lambda path, width: path.write_text(str(width)),
    ".py": lambda path, width: path.write_text(f"WIDTH = {width}"),
    ".pt": lambda path, width: torch.save(torch.tensor(width), path),
    ".safetensors": lambda path, width: save_file({"width": torch.tensor(width)}, path),
}
# The file, code at the top of the model, and how it gets its width. It lies in `models/`.
WAYS = {
    "from the working folder": ("cfg.json", "", "json.load(open('cfg.json'))"),
    "beside it, on import": ("models/cfg.json", "W = (HERE / 'cfg.json').read_text()", "W"),
    "if it exists": (
        "c/a.json",
        "",
        "open('c/a.json').read() if os.path.exists('c/a.json') else 1",
    ),
    "by its whole path": ("../far/w.pt", "", "torch.load('ROOT/../far/w.pt')"),
    "in Rust": ("w.safetensors", "", "safetensors.torch.load_file('w.safetensors')['width']"),
    "another folder": (
        "lib/far.py",
        "sys.path.append(str(HERE / '../lib')); import far",
        "far.WIDTH",
    ),
    "a package by its whole path": (
        "../lib/pack/part.py",
        "sys.path.insert(0, 'ROOT/../lib'); from pack.part import WIDTH",
        "WIDTH",
    ),
    "by a computed name": ("models/p1.py", "", "importlib.import_module('p' + '1').WIDTH"),
    "run by its path": ("lib/conf.py", "", "runpy.run_path('lib/conf.py')['WIDTH']"),
}


@pytest.fixture
def own(small):
    small.edit("net.py", "models/net.py")

    def write(way, width):
        name, top, expression = way
        for path in (file := small.root / name, small.root / "models/net.py"):
            path.parent.mkdir(parents=True, exist_ok=True)
        source = HEAD + top + BUILD.format(expression)
        (small.root / "models/net.py").write_text(source.replace("ROOT", str(small.root)))
        WRITERS[file.suffix](file, width)
        return file

    return write


@pytest.mark.parametrize("way", WAYS)
def test_what_it_reads_is_in_its_key_and_its_saved_copy(small, own, way, tmp_path, monkeypatch):
    def digest():
        small.run("digest", "tiny")
        return (small.root / "data/digests/tiny/search").read_text()

    file, before = own(WAYS[way], 3), digest()
    assert file.name in small.run("train", "tiny", "--model", "net", "--out", tmp_path / "model")
    assert "grid: 1 stored" in small.run("search", "tiny")
    assert digest() == before
    own(WAYS[way], 4)
    assert digest() != before
    assert "grid: 0 stored" in small.run("search", "tiny")
    assert small.table().parameters.tolist() == [4 * 67 + 2] * 2
    small.run("inspect", "tiny")
    for _ in ("changed", "gone"):
        assert symnets.load(tmp_path / "model", trust_code=True)[1].out_features == 3
        moved = shutil.copytree(tmp_path / "model", tmp_path / "other", dirs_exist_ok=True)
        file.unlink(missing_ok=True)
        monkeypatch.chdir(tmp_path)
    assert symnets.load(moved, trust_code=True)[1].out_features == 3
    assert str(tmp_path) not in (moved / "model.json").read_text()


def test_two_models_each_get_the_module_from_their_own_other_folder(small):
    for name, width in (("net", 3), ("other", 4)):
        (small.root / f"{name}-lib").mkdir()
        (small.root / f"{name}-lib/far.py").write_text(f"WIDTH = {width}")
        build = BUILD.format("far.WIDTH").replace("    width", "    import far\n    width")
        (small.root / f"{name}.py").write_text(f"{HEAD}sys.path.append('{name}-lib'){build}")
    small.edit("models: {", "models: {other: {model: 'other.py:build', grid: {steps: 4}}, ")
    small.run("search", "tiny")
    assert small.table().parameters.tolist() == [3 * 67 + 2, 4 * 67 + 2] * 2


@pytest.mark.parametrize("installed", [False, True])
def test_a_module_by_name_takes_no_library_along_and_hides_none(small, installed, monkeypatch):
    site, name = small.root / "site", f"zoo{installed}"
    (site / name).mkdir(parents=True)
    (site / f"{name}/__init__.py").write_text(
        f"import json; json.loads\n{(small.root / 'net.py').read_text()}"
    )
    (site / "json.py").write_text("raise ImportError")
    if installed:
        (site / "zoo-1.dist-info").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    small.run("train", "a.npz", "--model", f"{name}:build", "--set", "steps=2", "--out", "model")
    assert (small.root / "model/code/json.py").exists() != installed
    assert len(symnets.load(small.root / "model", trust_code=True).predict(torch.rand(8, 8))) == 1


def test_secrets_and_what_it_writes_are_not_copied(small, own):
    for name in (".env", "api_key.txt"):
        (small.root / name).write_text("hunter2")
    top = "open('log', 'a').write('x'), [open(f).read() for f in ('.env', 'api_key.txt', 'log')]"
    own(("cfg.json", top, "open('cfg.json').read()"), 3)
    assert "also reads .env, api_key.txt" in small.run("search", "tiny")
    code = small.root / "results/tiny/models/net-12/code"
    assert {path.name for path in code.rglob("*") if path.is_file()} == {"net.py", "cfg.json"}
    assert "grid: 1 stored" in small.run("search", "tiny")
    (small.root / ".env").write_text("WIDTH=5")
    assert "grid: 0 stored" in small.run("search", "tiny")


def test_each_configuration_depends_only_on_the_files_that_it_reads(small):
    source = HEAD + BUILD.format("open(file).read()").replace("n_classes):", "n_classes, file):")
    (small.root / "net.py").write_text(source)
    small.edit("steps: 4", "steps: 4, file: [a.txt, b.txt]")
    for text, counts in (("3", "0 stored, 2"), ("4", "1 stored, 1")):
        (small.root / "a.txt").write_text("2")
        (small.root / "b.txt").write_text(text)
        assert f"grid: {counts} to run" in small.run("search", "tiny")


def test_a_file_that_changes_during_the_search_stops_it(small, own):
    own(("cfg.json", "", "open('cfg.json').read()"), 3)
    with (small.root / "models/net.py").open("a") as file:
        file.write(
            "plain = build\ndef build(*given):\n    m = plain(*given)\n"
            "    m.register_forward_hook(lambda *_: Path('cfg.json').write_text('4') and None)\n"
            "    return m"
        )
    assert "cfg.json was edited after the search began" in small.refuses("search", "tiny")


@pytest.mark.parametrize("swap", ["its code", "a built-in model's description"])
def test_inspect_runs_no_code_from_the_results_unless_trusted(small, swap):
    if swap != "its code":
        small.edit("'net.py:build', grid: {", "convnet, grid: {pool_size: 1, ")
    small.run("search", "tiny")
    folder, planted = small.root / "results/tiny/models/net-12", small.root / "ran"
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code/net.py").write_text((small.root / "net.py").read_text() + "open('ran', 'w')")
    saved = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(saved | {"model": "net.py:build"}))
    assert "--trust-code" in small.refuses("inspect", "tiny")
    assert not planted.exists()
    small.exit(["inspect", "tiny", "--trust-code"])
    assert planted.exists()


@pytest.mark.parametrize(
    ("recipe", "tuned"),
    [({}, "rotation 10, 180"), ({"rotation": 0, "lr": 0.1}, "lr 0.01, 0.03, 0.1, 0.3")],
)
def test_compare_tunes_it_like_the_others_and_shows_its_recipe(small, recipe, tuned):
    source = (small.root / "net.py").read_text().replace("return nn.Sequential", "return Net")
    (small.root / "net.py").write_text(
        f"{source}\nclass Net(nn.Sequential):\n    recipe = {recipe}"
    )
    options = "--effort", 0.002, "--sizes", 12, "--seeds", 1
    said = small.run(
        "compare", "a.npz", "--folds", 1, "--models", "augmented-cnn,net.py:build", *options
    )
    assert tuned in said
    assert ("rotation 0;" in said) == bool(recipe)
    table = pd.read_csv(small.root / "comparison/results.csv")
    assert table.groupby("model").config.nunique().tolist() == [4, 4]
    assert tuned.partition(" ")[2] in (small.root / "comparison/index.html").read_text()


@pytest.mark.parametrize(
    ("fit", "declared", "itself"),
    [
        ("def fit(self, images, labels): pass", "", True),
        ("def fit(self, images, labels): pass", "fitting='gradients'", False),
        ("def fit(self, loader): pass", "", False),
        ("fit = None", "", False),
    ],
)
def test_the_plan_and_the_report_say_how_it_is_fitted(small, fit, declared, itself):
    source = (small.root / "net.py").read_text().replace("return nn.Sequential", "return Net")
    source = source.replace("def build", f"import symnets\n@symnets.declare({declared})\ndef build")
    (small.root / "net.py").write_text(f"{source}\nclass Net(nn.Sequential):\n    {fit}")
    small.edit("steps: 4", "effort: 0.004")
    words = "fitted by its own" if itself else "trained by gradients"
    assert f"net is {words}" in small.run("plan", "tiny")
    for stage in ("search", "report"):
        small.run(stage, "tiny")
    assert f"net was {words}" in (small.root / "reports/tiny/index.html").read_text()
    curve = (small.root / "results/tiny/epochs.jsonl").read_text().splitlines()[0]
    assert len(json.loads(curve)) == (1 if itself else 4)


def test_it_may_import_a_pipeline_of_the_users(small):
    (small.root / "pipeline.py").write_text("WIDTH = 3")
    (small.root / "net.py").write_text(f"{HEAD}import pipeline{BUILD.format('pipeline.WIDTH')}")
    assert "net's files: net.py, pipeline.py." in small.finish("symnets", "search", "tiny")


@pytest.mark.slow
def test_a_new_built_in_model_is_one_file_and_one_line(small, tmp_path):
    """It brings its own search and pictures, and the other models keep their trials."""
    command = (
        "compare",
        "a.npz",
        "--folds",
        1,
        "--sizes",
        12,
        "--seeds",
        1,
        "--set",
        "epochs=1",
        "--models",
    )
    small.run(*command, "convnet")
    copy = shutil.copytree(SOURCE / "symnets", tmp_path / "copy/symnets")
    (copy / "models/tiny.py").write_text(
        "from torch import nn\n"
        "from symnets.models import pictures\n"
        "from symnets.models.record import declare\n"
        "@declare(search=lambda *_: {'bias': [True, False]},\n"
        "    pictures=lambda model, _: [pictures.filters(model[0].weight, 'tiny filters')])\n"
        "class Tiny(nn.Sequential):\n"
        "    def __init__(self, shape, n_classes, bias: bool = True):\n"
        "        super().__init__(nn.Conv2d(1, n_classes, 8, bias=bias), nn.Flatten())\n"
    )
    names = copy / "models/__init__.py"
    line = "MODELS = {'tiny': {1: 'symnets.models.tiny:Tiny'},"
    names.write_text(names.read_text().replace("MODELS = {", line))
    said = small.finish("symnets", *command, "convnet,tiny", PYTHONPATH=str(copy.parent))
    assert "grid: 4 stored, 2 to run" in said
    assert "tiny filters" in (small.root / "comparison/index.html").read_text()


LATE_READER = """
from pathlib import Path
from torch import nn

class Scaled(nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1)) * float(Path("scale.txt").read_text())

def build(image_shape, n_classes):
    return Scaled(64, n_classes)
"""


def test_an_edit_to_a_file_that_it_reads_in_training_runs_its_trials_again(small):
    (small.root / "net.py").write_text(LATE_READER)
    for scale, is_reused in (("1", False), ("1", True), ("2", False), ("2", True)):
        (small.root / "scale.txt").write_text(scale)
        assert ("grid: 1 stored" in small.run("search", "tiny")) == is_reused
    records = [json.loads(file.read_text())["outcome"] for file in small.stored()]
    assert {path for record in records for path in record["reads"]} == {
        str(small.root / "scale.txt")
    }
