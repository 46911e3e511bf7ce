"""`compare`, `train` and `predict`, and users' own models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import symnets
from symnets.own.home import SOURCE
from symnets.pipeline.stages.digest import write_digests
from symnets.pipeline.study.definition import Study

CLASSES = {"=1+1": 24, "<img src onerror=ran=1>": 12, "a_b & 100%": 8}
COMPARE = "compare", "images", "--folds", 1, "--models", "augmented-cnn,deep-symnet"
MINE = """
from torch import nn
from widths import WIDTH

def build(image_shape, n_classes, dropout: float = 0.1, activation=nn.ReLU):
    channels, height, width = image_shape
    hidden = nn.Linear(channels * height * width, WIDTH)
    layers = hidden, nn.BatchNorm1d(WIDTH), activation(), nn.Dropout(dropout)
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(WIDTH, n_classes))
"""


@pytest.fixture
def images(project):
    """Three unbalanced classes, told apart by colour."""
    rng = np.random.default_rng(0)
    for channel, (label, count) in enumerate(CLASSES.items()):
        (project.root / "images" / label).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(60, size=(16 + number % 3, 16, 3), dtype=np.uint8)
            pixels[4:12, 4:12, channel] = 250
            Image.fromarray(pixels).save(project.root / "images" / label / f"{number}.png")
    (project.root / "mine.py").write_text(MINE)
    (project.root / "widths.py").write_text("WIDTH = 8")
    return project


def test_compare_answers_in_one_command(images):
    command = *COMPARE, "--effort", 0.004, "--sizes", "12,30", "--seeds", 2, "--out", "out"
    output, out = images.run(*command), images.root / "out"
    assert output.index("to run; about") < output.index("grid: 0 stored")
    assert "To match deep-symnet with 12 labels, augmented-cnn needs" in output
    assert "0 to run; about 0 seconds" in images.run(*command)

    curves, classes = pd.read_csv(out / "curves.csv"), pd.read_csv(out / "classes.csv")
    assert set(classes.label) == {"'=1+1", *list(CLASSES)[1:]}
    by_point = classes.groupby(["model", "n_train"])
    assert curves.balanced_error.values == pytest.approx(by_point.error.mean().values)
    weighted = by_point.apply(lambda rows: np.average(rows.error, weights=rows.test_items))
    assert curves.error.values == pytest.approx(weighted.values)
    latex = (out / "tables/classes.tex").read_text()
    assert r"\textless{}img src onerror=ran=1\textgreater{}" in latex
    assert r"a\_b \& 100\% &" in latex
    for name in ("curves", "ratios", "compute", "selectivity"):
        assert (out / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (out / f"figures/{name}.svg").read_text()
    assert "rotation" in set(pd.read_csv(out / "winners.csv").at_edge)


def test_a_class_that_is_named_as_a_script_stays_text_in_the_browser(images, browser):
    images.run(*COMPARE, "--effort", 0.001, "--sizes", 12, "--seeds", 2, "--out", "out")
    for width in (360, 1280):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto((images.root / "out/index.html").as_uri())
        assert page.evaluate("window.ran") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for summary in page.locator("summary").all():
            summary.click()
        words = [*CLASSES, "balanced error", "a fifth of them", "Seeds 0, 1", "torch 2."]
        assert all(word in page.inner_text("body") for word in words)
    page.set_content("".join(CLASSES))  # so that name does run where it is not escaped
    page.wait_for_function("window.ran === 1")


@pytest.mark.parametrize("model", ["deep-symnet", "neural-response", "mine.py:build"])
def test_a_saved_model_predicts_the_same_anywhere(images, model):
    settings = {
        "deep-symnet": ["steps=40", "channels=8", "group=C4+affine"],
        "mine.py:build": ["steps=60"],
    }
    settings = [word for each in settings.get(model, ["templates=20"]) for word in ("--set", each)]
    assert "test error 0.0%" in images.run(
        "train", "images", "--model", model, "--out", "model", *settings
    )
    assert {path.name for path in (images.root / "model").iterdir()} <= {
        "model.json",
        "weights.safetensors",
        "code",
    }
    for name in ("mine.py", "widths.py"):
        (images.root / name).unlink()
    files = sorted(images.root.glob("images/*/*.png"))[::-1]
    pd.DataFrame({"path": files}).to_csv(images.root / "list.csv", index=False)
    command = "predict", "model", "list.csv", "--out", "labels.csv"
    if model == "mine.py:build":
        assert "--trust-code" in images.refuses(*command)
    images.finish("symnets", *command, "--trust-code")
    table = pd.read_csv(images.root / "labels.csv")
    assert list(table.columns) == ["item", "label", "confidence", "out_of_distribution"]
    assert table.item.tolist() == list(map(str, files))
    assert table.label.str.lstrip("'").tolist() == [file.parent.name for file in files]

    loaded = symnets.load(images.root / "model", trust_code=True).train()
    one_by_one = [loaded.predict(file)[0] for file in files]
    assert [confidence for _, confidence in one_by_one] == pytest.approx(table.confidence, abs=1e-5)
    assert (
        loaded.predict([np.asarray(Image.open(files[0])), Image.open(files[0])])[0][0]
        == one_by_one[0][0]
    )


@pytest.mark.slow
def test_an_edit_to_a_users_model_or_what_it_imports_runs_it_again(images):
    images.edit(
        "execution:",
        "      mine: {model: 'mine.py:build', grid: {dropout: [0, 0.5], steps: 3}}\nexecution:",
    )
    assert "grid: 0 stored, 10 to run" in images.run("search", "tiny")
    (images.root / "moved").mkdir()
    (images.root / "moved/mine.py").write_text(f"# a remark{MINE}")
    (images.root / "widths.py").rename(images.root / "moved/widths.py")
    images.edit("'mine.py", "'moved/mine.py")
    assert "grid: 10 stored, 0 to run" in images.run("search", "tiny")
    (images.root / "moved/widths.py").write_text("WIDTH = 90")
    assert "grid: 6 stored, 4 to run" in images.finish("symnets", "search", "tiny")
    images.edit("'moved/mine.py:build'", "'moved.mine:build'")
    (images.root / "moved/mine.py").write_text(MINE.replace("from widths", "from .widths"))
    assert "14 stored, 8 to run" in images.run("plan", "tiny")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no mine.py in"),
        ("def build(:", "line 1: invalid syntax"),
        ("import absent", "line 1: ModuleNotFoundError"),
        ("def make(): pass", "has no attribute 'build'"),
        ("def build(shape, classes, **options): return 3", "gave int, not an nn.Module"),
        (
            "from torch import nn\ndef build(s, n): return nn.Conv2d(3, 3, 1)",
            "it must give (images, 3",
        ),
    ],
)
def test_a_bad_model_is_named(images, source, message):
    (images.root / "mine.py").unlink() if source is None else (images.root / "mine.py").write_text(
        source
    )
    assert message in images.refuses("train", "images", "--model", "mine.py:build", "--out", "m")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--models", "cnn"], "unknown model 'cnn'"),
        (["--sizes", "10,1e3"], "--sizes whole numbers"),
        (["--sizes", "10,400"], "400 is more than the 34 training images"),
        (["--sizes", "4"], "some must be held out"),
        (["--out", "images/report"], "lies inside the images"),
    ],
)
def test_bad_arguments_are_named(images, arguments, message):
    assert message in images.refuses(*COMPARE, *arguments)


def test_e2cnn_is_a_worked_example(images):
    model = f"{SOURCE}/examples/e2cnn_model.py:build"
    settings = "--set", "steps=40", "--set", "channels=8", "--set", "turns=4"
    images.run("train", "images", "--model", model, "--out", "model", *settings)
    loaded, batch = symnets.load(images.root / "model", trust_code=True), torch.rand(4, 3, 17, 17)
    torch.testing.assert_close(loaded(batch.rot90(1, (2, 3))), loaded(batch), atol=1e-4, rtol=0)
    assert loaded.predict(images.root / "images/=1+1/0.png")[0][0] == "=1+1"


def test_e2cnn_trains_again_after_it_was_scored(images):
    """Its models share some modules, whose `==` fails between kinds."""
    model = "--models", f"{SOURCE}/examples/e2cnn_model.py:build"
    settings = "--set", "steps=2", "--set", "channels=8", "--set", "turns=4", "--set", "lr=0.01"
    assert "crashed" not in images.run(*COMPARE, *model, *settings, "--sizes", 12)


def test_a_model_of_format_1_still_loads(tmp_path):
    """As format 1 was first written, with no classes. Every later version must read this."""

    options = {"layers": 1, "filters": 1, "filter_size": 2, "pool_size": 1, "hidden": 1}
    described = {"version": 1, "model": "convnet", "image_shape": [1, 2, 2], "n_classes": 2}
    (tmp_path / "model.json").write_text(json.dumps(described | {"hyperparameters": options}))
    shapes = {"layer.weight": (1, 1, 2, 2), "layer.bias": (1,), "head.hidden.weight": (1, 1)}
    shapes |= {"head.hidden.bias": (1,), "head.output.weight": (2, 1)}
    weights = {k: torch.ones(v) for k, v in shapes.items()} | {
        "head.output.bias": torch.tensor([0, 1.0])
    }
    save_file(weights, tmp_path / "weights.safetensors")
    assert symnets.load(tmp_path).predict([np.zeros((2, 2), np.uint8)]) == [
        ("1", pytest.approx(0.7310586))
    ]


def test_dvc_follows_a_users_images(images):

    images.edit("{name: digits}", "{path: images, size: 16}")
    images.edit("[20, 40]", "[20]")

    def digests():
        write_digests(Study.open(images.root / "params.yaml", "tiny"))
        return {path.name: path.read_text() for path in images.root.glob("data/digests/tiny/*")}

    before = digests()
    assert "run `symnets prepare tiny`" in images.refuses("search", "tiny")
    shutil.rmtree(images.root / "data/prepared")
    for command in ("plan", "search"):
        assert "not prepared yet; run `symnets prepare tiny`" in images.refuses(command, "tiny")
    images.run("prepare", "tiny")
    images.run("search", "tiny")
    assert digests() == before
    (images.root / "images/=1+1/0.png").unlink()
    assert [name for name, text in digests().items() if text != before[name]] == ["prepare"]


def test_train_goes_on_from_a_saved_model(images):
    images.run("train", "images", "--model", "convnet", "--set", "hidden=9", "--out", "first")
    on = "train", "images", "--from", "first", "--out", "second"
    images.run(*on, "--set", "lr=1e-9", "--set", "epochs=1")
    first, second = (symnets.load(images.root / name) for name in ("first", "second"))
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    assert "the saved weights do not fit" in images.refuses(*on, "--set", "hidden=10")
    assert "leave them out" in images.refuses(*on, "--model", "convnet")
    assert "the model's image_shape and the study's differ" in images.refuses(
        on[0], "tiny", *on[2:]
    )
    images.run(
        "train", "images", "--model", "neural-response", "--set", "templates=9", "--out", "first"
    )
    assert "fitted in one step, so it cannot go on" in images.refuses(*on)


def test_set_reaches_the_models_that_take_it_and_a_list_is_searched(images):
    settings = (
        "lr=[0.1, 0.2]",
        "epochs=1",
        "patches=[9]",
        "templates=9",
        "neural-response.invariant_to=C4",
    )
    options = [word for each in settings for word in ("--set", each)]
    images.run(*COMPARE, "--models", "convnet,neural-response", "--sizes", 12, *options)
    tried = pd.read_csv(images.root / "comparison/results.csv").groupby("model").config.unique()
    assert [json.loads(each)["lr"] for each in tried["convnet"]] == [0.1, 0.2]
    assert list(map(json.loads, tried["neural-response"])) == [
        {"balance": True, "invariant_to": "C4", "patches": [9], "stride": 1, "templates": 9}
    ]


def test_two_models_may_each_have_a_file_of_the_same_name(tmp_path):
    for width in (3, 4):
        (tmp_path / str(width)).mkdir()
        (tmp_path / f"{width}/mine.py").write_text(MINE)
        (tmp_path / f"{width}/widths.py").write_text(f"WIDTH = {width}")
    for width in (3, 4, 3):
        assert (
            symnets.build(f"{tmp_path}/{width}/mine.py:build", (1, 2, 2), 2)[1].out_features
            == width
        )


@pytest.mark.slow
def test_with_translations_the_deep_symnet_is_the_cnn(images):
    settings = "group=translations", "rotation=10", "reflection=false", "effort=0.004"
    options = [word for each in settings for word in ("--set", each)]
    images.run(*COMPARE, *options, "--sizes", 20, "--seeds", 2, "--pixels", 40)
    table = pd.read_csv(images.root / "comparison/results.csv").set_index("model")
    columns = ["val_loss", "test_error", "parameters"]
    np.testing.assert_array_equal(
        *(table.loc[name, columns] for name in ("deep-symnet", "augmented-cnn"))
    )
    assert table.val_loss.nunique() == 2


def test_compare_and_train_search_a_range_with_one_budget_for_all(images):
    wide = (
        "--set",
        "lr={log: [0.001, 0.1]}",
        "--set",
        "steps=6",
        "--set",
        "dropout={uniform: [0, 0.5]}",
    )
    models = "--models", "mine.py:build,convnet", "--sizes", 30, "--seeds", 1
    assert "a whole grid cannot try a range" in images.refuses(*COMPARE, *models, *wide)
    images.run(*COMPARE, *models, *wide, "--trials", 5)
    trials = pd.read_csv(images.root / "comparison/results.csv").query("wave != 'final'")
    assert trials.groupby("model").config.nunique().tolist() == [5, 5]
    assert set(trials.wave) == {"grid", "stopped"}
    options = "--model", "mine.py:build", "--search", "optuna", "--trials", 3, "--out", "model"
    assert "grid: 0 stored, 3 to run" in images.run("train", "images", *options, *wide)
