"""A store by URL, on a real server. The faults of a cluster are with the clusters' tests."""

import itertools
import shutil
import threading
import time

import pytest

from symnets.pipeline.files import leases
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import make_plan
from symnets.pipeline.study.sharing import grid_trials
from symnets.pipeline.trials import running
from symnets.pipeline.trials.spec import Checkpoint
from symnets.pipeline.trials.store import Store, locate

pytestmark = pytest.mark.parametrize("search", ["url"], indirect=True)


def opened(project):
    return Study.open(project.root / "params.yaml", "tiny")


@pytest.mark.slow
def test_another_project_trains_only_what_is_missing_or_cut_short(search, s3):
    search.plan("{executor: serial}")
    project = search.project
    other = shutil.copytree(project.root, project.root.with_name("other"))
    project.run("search", "tiny")
    assert not list(project.root.glob("store/*/*"))
    records = project.stored()
    weights = min(s3.glob(f"{search.url}/*/*.safetensors"))
    record = next(name for name in records if name.stem not in weights)
    for name in (weights, str(record)):
        s3.pipe_file(name, s3.cat_file(name)[:100])
    project.root = other
    assert "17 stored, 2 to run" in project.run("plan", "tiny")
    project.run("search", "tiny")
    assert project.table().equals(search.expected)
    assert len(records.items() - project.stored().items()) == 2


@pytest.mark.slow
def test_a_trial_that_raises_or_diverges_costs_the_others_nothing(search, monkeypatch):
    project, train = search.project, running.train
    project.edit("lr: [0.1, 0.2]", "lr: [0.1, 1.0e+38]")
    search.plan("{executor: serial}")

    def failing(trainings, *others):
        assert trainings[0].trial.hyperparameters.get("width") != 7
        train(trainings, *others)

    with monkeypatch.context() as patched:
        patched.setattr(running, "train", failing)
        assert "failed 3 times; the others are stored" in project.refuses("search", "tiny")
    kept = project.stored()
    assert "grid: 8 stored, 1 to run" in project.run("search", "tiny")
    assert kept.items() <= project.stored().items()
    assert project.table().equals(search.expected)
    assert project.table().diverged.any()


def test_a_checkpoint_reaches_another_machine_and_goes_when_its_trial_ends(search, s3):
    search.plan("{executor: serial}")
    study = opened(search.project)
    trial, checkpoint = next(grid_trials(make_plan(study))), Checkpoint(b"state", 2.5)
    Store(study.store).put_checkpoint(trial, checkpoint)
    other = Store(study.store)
    assert other.get_checkpoint(trial) == checkpoint
    other.put(trial, Store(search.project.root / "serial").get(trial))
    assert Store(study.store).get_checkpoint(trial) is None


@pytest.mark.slow
def test_a_store_that_stops_taking_files_fails_the_search_and_loses_nothing(
    search, s3, monkeypatch
):
    search.plan("{executor: serial}")
    project, write, count = search.project, type(s3)._pipe_file, itertools.count()

    async def filling(system, path, *others, **options):
        """To a key that is too long, which the server refuses."""
        full = path.endswith(".json") and next(count) >= 4
        return await write(system, path + "x" * 2000 * full, *others, **options)

    with monkeypatch.context() as patched:
        patched.setattr(type(s3), "_pipe_file", filling)
        type(s3).clear_instance_cache()
        assert f"execution.store: {search.url}: " in project.refuses("search", "tiny")
    type(s3).clear_instance_cache()
    assert "holds no finished search" in project.refuses("report", "tiny")
    assert "grid: 4 stored, 5 to run" in project.run("search", "tiny")
    assert project.table().equals(search.expected)


def test_two_machines_take_turns_and_one_that_is_gone_is_not_waited_for(
    search, s3, tmp_path, monkeypatch
):
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.3)
    first, second = (Store(locate(search.url, tmp_path, tmp_path / name)) for name in "ab")
    events = []

    def follow():
        with second.held("data", lambda: events.append("waits")):
            events.append("second")

    with first.held("data", pytest.fail):
        (follower := threading.Thread(target=follow)).start()
        time.sleep(4)  # longer than one that is gone is waited for
        events.append("first")
    follower.join()
    assert events == ["waits", "first", "second"]
    s3.pipe_file(f"{search.url}/data.lock/gone", b"its last beat")
    follow()
    assert events[3:] == ["waits", "second"]
    assert not first.files.names()


@pytest.mark.parametrize(
    ("url", "cause"),
    [("nosuch://me:hunter2@host/x", "nosuch://host/x: Protocol not known"), ("s3://a b/x", "s3:")],
)
def test_a_bad_url_is_named_without_its_password(search, url, cause):
    search.project.edit("{executor: serial}", f"{{executor: serial, store: '{url}'}}")
    message = search.project.refuses("search", "tiny")
    assert message.startswith(f"error: execution.store: {cause}")
    assert "hunter2" not in message
