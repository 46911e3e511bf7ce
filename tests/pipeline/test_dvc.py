"""The whole road through real DVC and Ray processes."""

import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from pandas.testing import assert_frame_equal

import symnets
from symnets.own.home import SOURCE


@pytest.fixture
def repository(project):
    """The project's DVC files around the tiny study, which now runs on Ray."""
    shutil.rmtree(project.root / "data")
    project.finish("git", "init", "--quiet")
    study = (project.root / "params.yaml").rename(project.root / "study")
    project.run("init", "--papers")
    study.replace(project.root / "params.yaml")
    project.edit("{executor: serial}", "{workers: 2}")
    return project


def commit(repository):
    for key, value in (("user.name", "t"), ("user.email", "t@example.com")):
        repository.finish("git", "config", key, value)
    repository.finish("git", "add", ".")
    repository.finish("git", "commit", "-m.")


def test_dvc_finds_no_stage_in_our_source():
    files = subprocess.check_output(
        ["git", "ls-files", "*dvc.yaml", "*.dvc"], cwd=SOURCE, text=True
    )
    assert files.split() == ["dvc.yaml"]


@pytest.fixture
def own(repository):
    """The study is of images that git ignores. It has run, and is committed."""
    images = np.random.default_rng(0).integers(256, size=(80, 12, 12), dtype=np.uint8)
    np.savez(repository.root / "a.npz", images=images, labels=np.arange(80) % 2)
    with (repository.root / ".gitignore").open("a") as ignore:
        ignore.write("a.npz\n")
    repository.edit("{name: digits}", "{path: a.npz}")
    repository.edit("{workers: 2}", "{executor: serial}")
    repository.finish(
        "dvc", "remote", "add", "--default", "shared", repository.root.parent / "remote"
    )
    repository.finish("dvc", "repro")
    commit(repository)
    return repository


@pytest.mark.slow
def test_a_colleague_who_pulls_has_all_of_it_even_without_the_images(own):
    assert "files pushed" in own.finish("dvc", "push")
    own.finish("git", "clone", "--quiet", ".", theirs := own.root.parent / "theirs")
    colleague = replace(own, root=theirs)
    colleague.finish("dvc", "pull")
    assert "14 trials, 14 stored, 0 to run" in colleague.run("plan", "tiny")
    assert not colleague.stored()
    assert symnets.load(theirs / "results/tiny/models/convnet-40").predict(np.ones((12, 12)))

    colleague.edit("[20, 40]", "[20, 30, 40]")
    said = colleague.finish("dvc", "repro")
    assert "grid: 6 stored, 3 to run" in said
    assert "final: 8 stored, 4 to run" in said
    assert_frame_equal(colleague.table().query("n_train != 30").reset_index(drop=True), own.table())
    for name in ("models/affine-symnet-40/weights.safetensors", "models/convnet-20/model.json"):
        assert (
            len({(root / "results/tiny" / name).read_bytes() for root in (theirs, own.root)}) == 1
        )


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--temp", "--queue"])
def test_an_experiment_reuses_and_fills_the_store(own, way):
    before = own.stored()
    own.finish("dvc", "exp", "run", way, "--name", "more", "--set-param", "studies.tiny.seeds=3")
    if way == "--queue":
        own.finish("dvc", "exp", "run", "--run-all")
    assert before.items() < own.stored().items()
    assert len(own.stored()) == len(before) + 4
    own.finish("dvc", "exp", "apply", "more")
    assert len(own.table()) == 18
    assert "To match" in own.run("report", "tiny")


def test_results_that_were_edited_on_their_way_give_no_trials(project):
    project.run("search", "tiny")
    shutil.rmtree(project.root / "store")
    assert "0 stored" in project.run("plan", "tiny")  # one's own are trained again
    (project.root / "results/.tiny.symnets").unlink()
    assert "14 stored" in project.run("plan", "tiny")
    table = project.root / "results/tiny/results.csv"
    table.write_text(table.read_text().replace(",0.", ",0.0"))
    assert "0 stored" in project.run("plan", "tiny")


@pytest.mark.parametrize("data", [False, True])
def test_init_writes_a_short_study_that_is_ready_to_run(project, data):
    images = np.random.default_rng(0).integers(256, size=(200, 12, 12), dtype=np.uint8)
    np.savez(project.root / "my: images.npz", images=images, labels=np.arange(200) % 2)
    options = "--data", "my: images.npz", "--models", "augmented-cnn,deep-symnet"
    project.run("init", "new", *(options if data else ()))
    assert len((project.root / "new/params.yaml").read_text().splitlines()) < 25
    options = "mine", "--params", "new/params.yaml"
    assert ("0 (100), 1 (100)" in project.run("prepare", *options)) == data
    assert ("42 trials" if data else "24 trials") in project.run("plan", *options)
    assert "is there already" in project.refuses("init", "new")
    assert "absent: no such file" in project.refuses("init", "other", "--data", "absent")
    assert not (project.root / "other").exists()


@pytest.mark.slow
def test_repro_runs_each_trial_once_and_agrees_with_the_serial_executor(repository):
    (repository.root / "symnets.pipeline.py").write_text("raise ImportError('shadowed')")
    assert "To match affine-symnet" in repository.finish("dvc", "repro")
    shown = repository.finish("dvc", "metrics", "show")
    assert ("convnet.error" in shown, "failed" in shown) == (True, False)
    before = repository.stored()

    repository.edit("{workers: 2}", "{workers: 1}")
    assert re.findall("Running stage '(.*)@", repository.finish("dvc", "repro")) == ["digest"]
    commit(repository)

    repository.edit("[20, 40]", "[20, 30, 40]")
    repository.finish("dvc", "repro")
    assert before.items() < repository.stored().items()
    assert len(repository.stored()) == len(before) + 7

    assert "convnet.error.30" in repository.finish("dvc", "metrics", "diff")
    plots = repository.finish("dvc", "plots", "diff", "--json")
    assert all(word in plots for word in ('"field": "model"', '"model": "affine-symnet"', "HEAD"))

    table = repository.table()
    repository.edit("{workers: 1}", "{executor: serial, store: other}")
    assert "grid: 0 stored" in repository.run("search", "tiny")
    assert_frame_equal(repository.table(), table, check_exact=True)


@pytest.mark.slow
def test_an_interrupted_search_has_not_passed_and_resumes(repository):
    repository.edit("lr: [0.1, 0.2]", f"lr: {[n / 100 for n in range(1, 31)]}")
    kept = {}
    for interruption in (signal.SIGINT, signal.SIGKILL):
        process = repository.start("dvc", "repro")
        repository.wait_until(lambda known=kept: len(repository.stored()) > len(known), process)
        started = psutil.Process(process.pid).children(recursive=True)
        if interruption == signal.SIGINT:
            os.killpg(process.pid, interruption)  # Ctrl-C reaches the whole foreground group
        else:
            next(p for p in started if "search" in p.cmdline() and p.name() == "symnets").kill()
        output, _ = process.communicate(timeout=120)
        assert process.returncode != 0
        assert "Traceback" not in output
        assert "search@tiny" not in (repository.root / "dvc.lock").read_text()
        _, alive = psutil.wait_procs(started, timeout=90)  # Ray's agents take a while to notice
        assert not [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE]
        assert kept.items() < repository.stored().items()
        kept = repository.stored()

    grid = sum('"final":false' in path.read_text() for path in kept)
    assert f"grid: {grid} stored, {62 - grid} to run" in repository.finish("dvc", "repro")
    assert kept.items() < repository.stored().items()
    assert len(repository.table()) == 70


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_serial_search_fails_when_stopped_inside_lightning(project, interruption):
    project.edit("hidden: 20, epochs: 2}", "hidden: 20, epochs: 500}")
    process = project.start("symnets", "search", "tiny")
    project.wait_until(project.stored, process)
    time.sleep(0.3)
    process.send_signal(interruption)
    process.communicate(timeout=60)
    assert process.returncode != 0
    assert not (project.root / "results").exists()
