"""The commands as Python functions."""

import json
import shutil
import signal
import sys
from functools import partial

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pandas.testing import assert_frame_equal
from PIL import Image
from torch import nn
from torch.testing import assert_close

import symnets
from symnets.lattice import LatticeNorm
from symnets.own.home import SOURCE
from symnets.pipeline.api import calls

QUICK = {"folds": 1, "sizes": [12, 24], "seeds": 2, "set": {"steps": 30, "effort": 1}}
NAMES = np.array(["red", "green", "blue"])
WIDTH = 5


@pytest.fixture(autouse=True)
def _in_a_folder_and_a_store_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls._lasting.cache_clear()


def colours(count=45, seed=0):
    images = np.random.default_rng(seed).integers(60, size=(count, 8, 8, 3), dtype=np.uint8)
    labels = np.arange(count) % 3
    images[np.arange(count), 2:6, 2:6, labels] = 250
    return images, NAMES[labels]


class Net(nn.Sequential):
    def __init__(self, image_shape, n_classes, scale: float = 1.0):
        super().__init__(nn.Flatten(), nn.Linear(192, WIDTH), nn.Linear(WIDTH, n_classes))


def blind(image_shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Threshold(2, 0), nn.Linear(192, n_classes))


def timeless(table):
    return table.drop(columns=["seconds", "search_seconds"], errors="ignore")


def test_compare_gives_what_the_command_writes(project):
    images, labels = colours()
    np.savez(project.root / "a.npz", images=images, labels=labels)
    options = (
        "--folds=1",
        "--sizes",
        "12,24",
        "--seeds",
        2,
        "--set",
        "epochs=2",
        "--set",
        "convnet.hidden=7",
    )
    project.run("compare", "a.npz", "--models", "convnet,affine-symnet", *options)
    before, state = set(project.root.iterdir()), torch.get_rng_state()
    options = QUICK | {"set": {"epochs": np.int64(2), "convnet.hidden": 7}}
    result = symnets.compare(images, labels, models=["convnet", "affine-symnet"], **options)
    assert (set(project.root.iterdir()), state.tolist()) == (before, torch.get_rng_state().tolist())
    for name, table in {"curves": result.curves, "results": result.trials}.items():
        written = pd.read_csv(project.root / f"comparison/{name}.csv")
        assert_frame_equal(timeless(table), timeless(written), check_dtype=False)
    assert list(result.ratios) == list(pd.read_csv(project.root / "comparison/ratios.csv"))
    configs = result.trials.groupby("model").config.first().map(json.loads)
    assert [each.get("hidden") for each in configs] == [None, 7]
    assert result.plot("ratios").axes[0].get_ylabel() == "times fewer labels than convnet"

    again = symnets.ratios(result.trials, baseline="affine-symnet")
    assert again.curves.error.tolist() == pytest.approx(result.curves.error.tolist())
    assert set(again.ratios.model) == {"convnet"}


def test_the_best_model_is_chosen_on_validation_and_predicts(capsys):
    images, labels = colours()
    result = symnets.compare(images, labels, models={"a": blind, "b": Net}, **QUICK)
    assert "grid: 0 stored, 16 to run" in capsys.readouterr().out
    assert (result.best, result.model.predict.classes) == ("b", ("blue", "green", "red"))
    assert symnets.predict(result.model, images).label.tolist() == labels.tolist()
    symnets.compare(images, labels, models=[Net], **QUICK, progress=False)
    assert not capsys.readouterr().out


class Folder(torch.utils.data.Dataset):
    classes = ("red", "green", "blue")

    def __len__(self):
        return 45

    def __getitem__(self, item):
        return Image.fromarray(colours()[0][item]), item % 3


def test_every_form_of_the_same_images_gives_the_same_model(tmp_path):
    images, labels = colours()
    planes, paths = torch.tensor(images).permute(0, 3, 1, 2), []
    for number, image in enumerate(images):
        paths.append(tmp_path / f"{number}.png")
        Image.fromarray(image).save(paths[-1])
    pd.DataFrame({"path": paths, "label": labels}).to_csv("list.csv")
    forms = [
        (planes, list(labels)),
        (planes.numpy(), pd.Series(labels, index=range(45, 0, -1))),
        (list(images), labels),
        (paths, labels),
        (pd.Series(map(str, paths)), pd.Categorical(labels)),
        (Folder(),),
        (torch.utils.data.TensorDataset(planes), labels),
        ("list.csv",),
    ]
    train = partial(symnets.train, model=Net, set={"steps": 3, "rotation": 0})
    expected = train(images, labels)
    for form in forms:
        assert_close(train(*form).state_dict(), expected.state_dict(), rtol=0, atol=0)
        found = symnets.predict(expected, form[0])
        assert found.confidence.tolist() == pytest.approx([c for _, c in expected.predict(images)])
    numbered = train(torch.utils.data.TensorDataset(planes / 255, torch.arange(45) % 3))
    assert numbered.predict.classes == ("0", "1", "2")


def test_groups_stay_whole():
    result = symnets.compare(*colours(90), models=[Net], group=np.arange(90) // 6, **QUICK)
    assert "3 groups of test images" in result.page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, "labels: give one for each image"),
        ({"labels": NAMES}, "labels: there are 3, for 45 images"),
        ({"labels": ["a", np.nan, None] * 15}, "from 2 to 10,000 classes, and there are 1"),
        ({"group": [0, None, 1] * 15}, "group: item 1 is empty"),
        ({"folds": 0}, "folds: 0 should be greater"),
        ({"images": None}, "images: must be an array, a list, a Dataset or a path, not None"),
        ({"images": torch.utils.data.DataLoader([0])}, "give the DataLoader's `dataset`"),
        ({"models": [lambda *_: 1 / 0]}, "lambda failed at .* ZeroDivisionError"),
        ({"sizes": 400}, "400 is more than the 36 training images"),
        ({"images": []}, "images: there are none"),
        ({"images": np.zeros((45, 64))}, r"item 0 must be a path.* not float64 of shape \(64,\)"),
        ({"images": ["absent.png"] * 45}, "cannot read absent.png"),
        ({"images": "a.npz"}, "a.npz brings its own labels"),
        ({"group": "patient"}, "group: give one value for each image"),
        ({"models": []}, "models: give at least one"),
        ({"models": [nn.Flatten()]}, "or a function build.* not Flatten"),
        ({"models": [partial(Net, scale=(_ for _ in ()))]}, "Net cannot be copied"),
        ({"sizes": [12, 400]}, "400 is more than the 36 training images"),
        ({"seeds": 0}, "seeds: 0 should be greater"),
        ({"set": {"lrr": 1}}, "--set lrr: no model here takes the key 'lrr'"),
        ({"set": {"Nett.lr": 1}}, "unknown model 'Nett'; allowed: Net"),
        ({"set": {"lr": -1}}, "lr: -1.0 must be finite and more than 0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_a_value_error_that_names_it(change, message):
    images, labels = colours()
    with pytest.raises(ValueError, match=message):
        symnets.compare(**{"images": images, "labels": labels, "models": [Net]} | QUICK | change)


def test_a_function_runs_again_only_when_what_it_uses_has_changed(monkeypatch, capsys):
    shared, forward = nn.Linear(192, 4), Net.__init__
    before = shared.weight.clone()

    def build(image_shape, n_classes):
        return nn.Sequential(nn.Flatten(), shared, nn.Linear(4, n_classes))

    def new_trials(model):
        symnets.train(*colours(), model=model, set={"steps": 2, "rotation": 0})
        return "grid: 0 stored" in capsys.readouterr().out

    assert [new_trials(model) for model in (Net, Net, build, build)] == [True, False] * 2
    assert (torch.equal(shared.weight, before), Net.__init__) == (True, forward)
    monkeypatch.setitem(globals(), "WIDTH", 6)
    shared.bias.data += 1
    assert [new_trials(Net), new_trials(build)] == [True, True]


def test_the_parts_of_ours_that_a_function_uses_count_as_its_code(tmp_path):
    def build(image_shape, n_classes):
        return nn.Sequential(LatticeNorm(3), Net(image_shape, n_classes))

    symnets.train(*colours(), model=build, set={"steps": 2}, out="m")
    assert "import symnets.lattice" in (tmp_path / "m/code/build.py").read_text()


SCRIPT = """
import sys, numpy as np, torch, symnets
from torch import nn
{top}
torch.manual_seed(0)
backbone = nn.Linear(192, 4)

class Head(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)

def build(image_shape, n_classes):
    import later
    return nn.Sequential(nn.Flatten(), backbone, Head(4, n_classes, later.BIAS))

data = np.load("a.npz")
model = symnets.train(data["images"], data["labels"], model=build, set=dict(steps=3), out="m")
options = dict(models=[build], sizes=[12], seeds=1, folds=1, set=dict(steps=3), out="out")
print(symnets.compare(data["images"], data["labels"], **options).trials.val_error.tolist())
{bottom}
"""


def script(project, top="", bottom=""):
    images, labels = colours()
    np.savez(project.root / "a.npz", images=images, labels=labels)
    (project.root / "script.py").write_text(SCRIPT.format(top=top, bottom=bottom))
    return project.finish(sys.executable, "script.py")


@pytest.mark.slow
def test_a_scripts_model_is_reused_and_loaded_by_other_processes_without_ray(project):
    (project.root / "later.py").write_text("BIAS = True")
    never_ray = "assert 'ray' not in sys.modules"
    assert script(project, bottom=never_ray).count("with 1 at a time") == 2
    assert "grid: 4 stored, 0 to run" in script(project, "import later", never_ray)
    for name in ("script.py", "later.py"):
        (project.root / name).unlink()
    assert "--trust-code" in project.refuses("predict", "m", "a.npz", "--out", "p.csv")
    assert "45 predictions" in project.run(
        "predict", "m", "a.npz", "--out", "p.csv", "--trust-code"
    )
    file = next(project.root.glob("m/code/**/build.py"))
    file.write_text(file.read_text().replace(str(sys.version_info[:2]), "(3, 0)"))
    with pytest.raises(ValueError, match=r"its source lacks backbone.*build=function"):
        symnets.load(project.root / "m", trust_code=True)


@pytest.mark.slow
def test_a_large_job_leaves_the_users_ray_alone(project):
    (project.root / "later.py").write_text("BIAS = True")
    alone = script(project).splitlines()[-1]
    shutil.rmtree(project.root / "out")
    top = """
import os, ray
from symnets.pipeline.stages import estimate
estimate._START_SECONDS["serial"] = 1e9
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
kept, environment = ray.put(7), dict(os.environ)
"""
    bottom = """
assert ray.get(ray.remote(lambda x: x + 1).remote(kept)) == 8
assert not {k for k, _ in os.environ.items() ^ environment.items() if k.startswith(("RAY", "TUNE"))}
"""
    said = script(project, top, bottom)
    assert (said.count("grid: 0 stored"), alone in said) == (2, True)


@pytest.mark.parametrize("model", ["convnet", Net])
def test_a_model_that_was_trained_further_is_saved_as_it_is(model, tmp_path):
    images, labels = colours()
    trained = symnets.train(images, labels, model=model, set={"steps": 5}, out="first")
    shutil.rmtree("first")
    for parameter in trained.train().parameters():
        parameter.data += torch.randn_like(parameter)
    for _ in range(2):
        symnets.save(trained, "saved")
        assert symnets.load("saved", trust_code=True).predict(images) == trained.predict(images)
    assert trained.training

    kept = (tmp_path / "saved/weights.safetensors").read_bytes()
    trained.extra = nn.Linear(2, 2)
    with pytest.raises(ValueError, match=r"has changed so that it would not load.*extra.bias"):
        symnets.save(trained, "saved")
    assert (tmp_path / "saved/weights.safetensors").read_bytes() == kept


def test_a_model_that_was_only_built_is_saved_too(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def build(s, n): return nn.Sequential(nn.Flatten(), nn.Linear(256, n))"
    )
    images = torch.rand(3, 1, 16, 16)
    for name, options in {
        "mine.py:build": {},
        "convnet": {"layers": 2, "filter_size_2": 2},
    }.items():
        model = symnets.build(name, (1, 16, 16), 2, **options).eval()
        symnets.save(model, "saved", classes=["no", "yes"])
        loaded = symnets.load("saved", trust_code=True)
        assert (loaded.predict.classes, loaded(images).tolist()) == (
            ("no", "yes"),
            model(images).tolist(),
        )
    with pytest.raises(ValueError, match="this Net did not come from symnets"):
        symnets.save(Net(None, 2), "saved")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/model.json").write_text("{}")
    with pytest.raises(ValueError, match=r"model\.json was not written by symnets"):
        symnets.save(model, "theirs")


def test_training_goes_on_from_a_model_with_its_classes_and_recipe():
    images, labels = colours()
    first = symnets.train(images, labels, model=Net, set={"steps": 40, "rotation": 3})
    more, names = (each[labels != "blue"] for each in colours(seed=1))
    barely = symnets.train(more, np.char.upper(names), from_=first, set={"lr": 1e-9}, out="on")
    assert_close(barely.state_dict(), first.state_dict())
    assert barely.predict.classes == first.predict.classes
    with open("on/model.json") as file:  # noqa: PTH123
        assert json.load(file)["training"]["rotation"] == 3
    further = symnets.train(more, names, from_="on", trust_code=True)
    assert not torch.allclose(further[1].weight, first[1].weight)
    assert symnets.predict(further, more).label.tolist() == names.tolist()
    with pytest.raises(ValueError, match="the saved model does not know the class pink"):
        symnets.train(more, np.where(names == "red", "pink", names), from_=first)


class Counter(pl.Callback):
    def __init__(self, interrupt=False):
        self.rates, self.interrupt = [], interrupt

    def on_train_batch_start(self, trainer, *_):
        if self.interrupt:
            raise KeyboardInterrupt
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


def test_lightnings_callbacks_and_logger_see_the_winners_training(tmp_path):
    train = partial(symnets.train, *colours(), model=Net, set={"steps": 40})
    saver = pl.callbacks.ModelCheckpoint("checkpoints", monitor="val_error")
    watched = train(callbacks=[counter := Counter(), saver], logger=pl.loggers.CSVLogger("logs"))
    assert_close(watched.state_dict(), train().state_dict(), rtol=0, atol=0)
    assert (len(counter.rates), np.argmax(counter.rates)) == (40, 6)
    logged = pd.read_csv(next(tmp_path.glob("logs/**/metrics.csv")))
    assert logged[["train_loss", "val_error"]].count().tolist() == [10, 10]
    assert "model.1.weight" in torch.load(saver.best_model_path)["state_dict"]

    stop = pl.callbacks.EarlyStopping("val_error", patience=1, min_delta=1)
    stopped = train(callbacks=[counter := Counter(), stop])
    assert len(counter.rates) == 8
    assert not torch.equal(stopped[1].weight, watched[1].weight)
    assert torch.equal(train()[1].weight, watched[1].weight)  # so that one was not stored


def test_an_interruption_is_one_and_leaves_the_next_possible():
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        symnets.train(*colours(), model=Net, set={"steps": 2}, callbacks=[Counter(interrupt=True)])
    assert signal.getsignal(signal.SIGINT) is before


def test_audit_and_predict_take_a_saved_model_and_write_their_files(tmp_path):
    images, labels = colours()
    symnets.train(images, labels, model="convnet", set={"epochs": 1}, out="m")
    found = symnets.audit("m", images, {"rotation": [90]}, count=5, out="audit")
    rows = pd.read_csv("audit/audit.csv").query("layer == 'output'")
    assert rows.invariance.tolist() == pytest.approx([found.at("rotation", 90).invariance])
    table = symnets.predict("m", images, out="p.csv")
    assert table.label.tolist() == pd.read_csv("p.csv").label.tolist()
    with pytest.raises(ValueError, match=r"^table: no column test_error"):
        symnets.ratios(pd.DataFrame({"model": ["a"], "n_train": [1], "seed": [0]}), "a")


@pytest.mark.slow
def test_the_notebook_runs_beside_a_pipeline_of_the_users(tmp_path):
    (tmp_path / "pipeline.py").write_text("OWN = True")
    notebook = nbformat.read(SOURCE / "examples/from_arrays.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("from pipeline import OWN"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=400)
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    shown = [each["data"] for each in outputs if "data" in each]
    assert sum("image/png" in each for each in shown) == 1
    assert "To match deep-symnet with 100 labels, Perceptron needs" in shown[-2]["text/html"]
    assert "trial/s" in "".join(each.get("text", "") for each in outputs).replace(
        "s/trial", "trial/s"
    )
    assert not [each for each in outputs if each.get("name") == "stderr"]
    assert symnets.load(tmp_path / "digits-model").predict.classes == tuple("0123456789")
