"""No command loses a user's file, or works on data that is no longer theirs."""

import json
import os
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from scipy.ndimage import gaussian_filter

import symnets
from symnets.pipeline.data import prepared
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.files import outputs
from symnets.pipeline.files.locks import locked
from symnets.pipeline.stages import search
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.trials.spec import Task
from symnets.pipeline.trials.worker import work

COMPARE = (
    "compare",
    "--folds=1",
    "a.npz",
    "--models",
    "net.py:build",
    "--effort",
    0.002,
    "--sizes",
    12,
    "--seeds",
    1,
)
TRAIN = "train", "a.npz", "--model", "net.py:build", "--set", "steps=2"
COMMANDS = {
    "compare": (*COMPARE, "--out", "out"),
    "train": (*TRAIN, "--out", "out"),
    "predict": ("predict", "model", "a.npz", "--trust-code", "--out", "out/labels.csv"),
    "audit": ("audit", "model", "a.npz", "--trust-code", "--images", 3, "--out", "out"),
    "ratios": ("ratios", "runs.csv", "--baseline", "a", "--out", "out"),
}
FILES = {
    "compare": [
        "index.html",
        "results.csv",
        "metrics.json",
        "figures/curves.pdf",
        "tables/curves.tex",
    ],
    "train": ["model.json", "weights.safetensors", "code/net.py"],
    "predict": ["labels.csv"],
    "audit": ["index.html", "audit.csv"],
    "ratios": ["index.html", "results.csv"],
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_files_and_no_others(small, name):
    small.run(*TRAIN, "--out", "model")
    put(small.root / "runs.csv", "model,n_train,seed,test_error\na,1,0,0.5")
    command, out = COMMANDS[name], small.root / "out"
    for file in FILES[name]:
        put(out / file, "item,label\n0,cat\n" if file.endswith("csv") else '{"version": 1}')
        assert f"{file} was not written by" in small.refuses(*command)
        assert (out / file).read_text().endswith(("cat\n", "1}"))
        assert not list(out.rglob("store/*/*.json"))
        (out / file).unlink()

    bystanders = [
        put(out / each / "notes.txt") for each in (".", "code", ".training/store", "figures")
    ]
    said = small.run(*command)
    assert name == "ratios" or "cat (" in said
    shutil.move(out, small.root / "moved")
    shutil.copytree(small.root / "moved", out)
    small.run(*command)
    assert all(each.read_text() == "mine" for each in bystanders)

    edited = out / FILES[name][-1]
    edited.write_bytes(edited.read_bytes() + b"30,cat,1\n")
    before = contents(out)
    assert f"{FILES[name][-1]} has changed since" in small.refuses(*command)
    assert before.items() <= contents(out).items()


def test_one_command_does_not_replace_anothers_page(small):
    small.run(*COMMANDS["compare"])
    shutil.copy(small.root / "out/results.csv", small.root / "runs.csv")
    assert "was not written by" in small.refuses(
        "ratios", "runs.csv", "--baseline", "net", "--out", "out"
    )


@pytest.mark.parametrize("name", ["train", "compare"])
def test_a_command_that_was_stopped_as_it_wrote_runs_again(small, monkeypatch, name):
    small.run(*COMMANDS[name])
    (small.root / "net.py").write_text(
        (small.root / "net.py").read_text().replace("64, n_classes", "64, n_classes, False")
    )

    def write(path, content, real=outputs.write_atomically):
        if path.as_posix() in ("out/code/net.py", "out/ratios.csv"):
            raise KeyboardInterrupt
        real(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_atomically", write)
        assert small.exit(COMMANDS[name]) != 0
    if name == "train":
        assert "interrupted" in small.refuses("predict", "out", "a.npz", "--out", "p.csv")
    small.run(*COMMANDS[name])


def test_a_study_leaves_the_users_files_among_its_own(small):
    for file in ("results/tiny/results.csv", "results/tiny/models/net-12/model.json"):
        mine = put(small.root / file)
        assert f"{file} was not written" in small.refuses("search", "tiny")
        mine.unlink()
    small.run("search", "tiny")
    models = small.root / "results/tiny/models"
    small.run("train", "tiny", "--model", "net", "--out", models / "best-1")
    put(models / "net-12/notes.txt")
    small.edit("[12]", "[14]")
    small.run("search", "tiny")
    assert {path.parent.name for path in models.glob("*/model.json")} == {"best-1", "net-14"}
    assert [path.name for path in (models / "net-12").iterdir()] == ["notes.txt"]
    put(small.root / "reports/tiny/index.html")
    assert "index.html was not written" in small.refuses("report", "tiny")


def relabel(project, *names):
    """Keeping the file's size and date, as some tools that copy do."""
    path = project.root / "a.npz"
    status, images = path.stat(), np.load(path)["images"]
    np.savez(path, images=images, labels=np.repeat(names, 15))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


def test_search_train_and_plan_follow_the_images(small):
    assert "Classes: cat (15), dog (15)." in small.run("search", "tiny")
    assert "again" not in small.run("search", "tiny")
    relabel(small, "ant", "bee")
    before = contents(small.root / "data")
    said = small.run("plan", "tiny")
    assert all(words in said for words in ("a.npz has changed", "ant (15)", "0 stored"))
    assert contents(small.root / "data") == before
    assert "grid: 0 stored" in small.run("search", "tiny")
    relabel(small, "owl", "hen")
    small.run("train", "tiny", "--model", "net", "--out", "model")
    assert symnets.load(small.root / "model", trust_code=True).predict.classes == ("hen", "owl")
    assert "no longer holds the arrays that were searched on" in small.refuses("inspect", "tiny")


def test_no_trial_runs_on_other_arrays_than_its_key_names(small, monkeypatch):
    project = Study.open(small.root / "params.yaml", "tiny")
    plan, data = make_plan(project), prepared.read(project.layout.arrays)
    other = replace(data, train=data.train._replace(labels=1 - data.train.labels))
    task = Task((plan.grid_rows(plan.cells[0])[0].trial,))
    ((news,),) = work(task, replace(load_bench(project), data=other), gpu=False)
    assert "its arrays are not those" in news.crash

    def swap(*_, real=search.Progress):
        prepared.write(project.layout.arrays, other, project.design.dataset, plan.dataset)
        return real(*_)

    monkeypatch.setattr(search, "Progress", swap)
    assert "it was replaced" in small.refuses("search", "tiny")
    assert not small.stored()


@pytest.mark.slow
def test_a_second_command_waits_before_it_touches_the_arrays(small):
    small.run(*COMMANDS["compare"])
    relabel(small, "ant", "bee")
    with FileLock(small.root / "out/.work/symnets.lock"):
        before, second = contents(small.root / "out"), small.start("symnets", *COMMANDS["compare"])
        assert "Waiting for another command" in second.stdout.readline()
        assert contents(small.root / "out") == before
    assert "ant (15)" in second.communicate(timeout=300)[0]
    assert second.returncode == 0


def test_a_waiting_command_goes_on_when_the_first_has_cleared_its_folder(tmp_path):
    lock, waiting = tmp_path / "work/lock", threading.Event()

    def second():
        with locked(lock, waiting.set):
            return lock.exists()

    with ThreadPoolExecutor() as pool:
        with locked(lock, pytest.fail):
            result = pool.submit(second)
            assert waiting.wait(30)
            time.sleep(0.2)
            outputs.remove(tmp_path, ["work/lock"])
        assert result.result(30)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": ["cat"]}, "classes has 1 names, but n_classes is 2"),
        ({"n_classes": 10**12}, "n_classes"),
        ({"image_shape": [1, 10**6, 10**6]}, "more pixels than the limit"),
        ({"levels": {"black": [1], "white": [1]}}, "must lie above black"),
        ({"version": 5}, "has format 5; upgrade"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "does not describe a model"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_description_is_refused(small, change, message):
    small.run(*TRAIN, "--out", "model")
    path = small.root / "model/model.json"
    path.write_text(
        change if isinstance(change, str) else json.dumps(json.loads(path.read_text()) | change)
    )
    refusal = small.refuses(*COMMANDS["predict"])
    assert "model.json" in refusal
    assert message in refusal


def test_predict_refuses_images_on_another_scale(small):
    small.run(*TRAIN, "--out", "model")
    np.savez(small.root / "a.npz", images=np.load(small.root / "a.npz")["images"] * np.uint16(16))
    assert "to 4080, but the training images' levels are 0 to 255" in small.refuses(
        *COMMANDS["predict"]
    )
    assert not (small.root / "out").exists()


@pytest.mark.parametrize("has_ledger", [True, False])
def test_predictions_that_were_corrected_are_not_replaced(small, has_ledger):
    small.run("train", "tiny", "--model", "net", "--out", "model")
    command, file = ("predict", "model", "a.npz", "--trust-code", "--out"), small.root / "p.csv"
    for _ in range(2):
        small.run(*command, file)
        if not has_ledger:
            file.with_name(".p.csv.symnets").unlink()
    table = pd.read_csv(file)
    table.loc[3, "label"] = {"cat": "dog", "dog": "cat"}[table.label[3]]
    table.to_csv(file, index=False)
    assert "would be replaced" in small.refuses(*command, file)
    assert pd.read_csv(file).label.equals(table.label)


def test_noise_and_blank_frames_are_flagged_and_new_images_are_not():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(140, 16, 16)), (0, 2, 2))
    images = np.uint8((128 + 200 * noise).clip(0, 255))
    settings = {"steps": 1, "filters": 2, "hidden": 2}
    model = symnets.train(images[:40], [0, 1] * 20, model="convnet", set=settings)
    assert symnets.predict(model, images[40:]).out_of_distribution.mean() < 0.05
    strange = np.random.default_rng(0).integers(256, size=(3, 16, 16), dtype=np.uint8)
    strange[0] = 128
    assert symnets.predict(model, strange).out_of_distribution.all()
    with pytest.warns(UserWarning, match="out of distribution.*image 0, image 1, image 2"):
        model.predict(strange)


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_needs_no_cache(small, backbones):
    script = """
mkdir disk && mount -t tmpfs -o size=60k none disk || exit 77
symnets suggest b.npz --count 2 --backbone "$0" --out disk/next.csv >/dev/null 2>&1 || exit 1
cat /dev/zero >disk/filler 2>/dev/null
symnets train tiny --model net --out disk/model 2>&1 >/dev/null
"""
    np.savez(small.root / "b.npz", images=np.load(small.root / "a.npz")["images"])
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, backbones["resnet"]
    output, _ = (process := small.start(*command)).communicate(timeout=200)
    if process.returncode == 77 or output.startswith("unshare:"):
        pytest.skip("cannot mount a file system here")
    assert process.returncode == 1
    assert re.fullmatch(r"error: .*disk/model.*No space left on device", output.splitlines()[-1])
    assert "Traceback" not in output


@pytest.mark.parametrize("has_pictures", [True, False])
def test_compare_can_keep_the_images_out_of_its_report(small, has_pictures):
    options = "--models", "net.py:build", "--sizes", 12, "--seeds", 1, "--folds", 1
    flag = "--pictures" if has_pictures else "--no-pictures"
    small.run("compare", "a.npz", *options, "--set", "steps=1", "--set", "rotation=0", flag)
    files = [path for path in (small.root / "comparison").rglob("*") if path.is_file()]
    pixels = np.load(small.root / "a.npz")["images"][0].tobytes()
    for content in (pixels, b"data:image/png"):
        assert any(content in file.read_bytes() for file in files) == has_pictures


def test_a_report_says_when_its_trials_ran_under_two_versions_of_torch(small):
    small.run("search", "tiny")
    assert "versions of torch" not in small.run("report", "tiny")
    for file in small.stored():
        file.write_text(re.sub(r"torch [\d.]+", "torch 1.9", file.read_text()))
    small.edit("seeds: 1", "seeds: 2")
    small.run("search", "tiny")
    assert "different versions of torch (1.9, " in small.run("report", "tiny")
