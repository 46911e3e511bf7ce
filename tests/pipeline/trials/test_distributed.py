"""Real processes over gloo."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from symnets.pipeline.data import prepared
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import Cell, make_plan
from symnets.pipeline.trials.spec import Task
from symnets.pipeline.trials.worker import work


@pytest.mark.parametrize(("model", "pause"), [("convnet", 1e-9), ("affine-symnet", 300)])
@pytest.mark.slow
def test_two_processes_match_one_at_the_same_global_batch(project, model, pause):
    """Neither the batch of 7 nor the 101 validation images divide by two."""
    opened = Study.open(project.root / "params.yaml", "tiny")
    plan, data = make_plan(opened), prepared.read(opened.layout.arrays)
    data = replace(data, validation=data.validation.take(slice(101)))
    bench = replace(load_bench(opened), data=data, checkpoint_seconds=pause)
    trial = replace(plan.grid_rows(Cell(model, 40))[0].trial, final=True, data_digest=data.digest)

    def run(devices):
        training = trial.training | {"devices": devices, "batch_size": 7, "epochs": 4, "shift": 0.1}
        task = Task((replace(trial, training=training),))
        *pauses, (last,) = work(task, bench, gpu=False)
        assert last.outcome, last.crash
        return len(pauses), last.outcome

    (_, one), (pauses, two) = run(1), run(2)
    assert pauses == (pause < 1)
    assert_close(*(safetensors.torch.load(each.weights) for each in (one, two)), rtol=0, atol=1e-5)
    curves = [torch.tensor(json.loads(each.epochs)) for each in (one, two)]
    assert_close(*curves, rtol=0, atol=1e-5)
    assert_close(101 * curves[1][:, 2], (101 * curves[1][:, 2]).round())


@pytest.mark.slow
def test_a_search_and_train_use_several_devices(project):
    project.run("train", "tiny", "--model", "convnet", "--out", "one")
    project.edit("{executor: serial}", "{}")
    project.finish("symnets", "train", "tiny", "--model", "convnet", "--devices", 2, "--out", "two")
    weights = (
        safetensors.torch.load_file(project.root / k / "weights.safetensors")
        for k in ("one", "two")
    )
    assert_close(*weights, rtol=0, atol=1e-5)
    assert '"devices": 2' in (project.root / "two/model.json").read_text()


@pytest.mark.slow
def test_two_processes_stop_between_points_and_go_on_to_the_same_end(project):
    opened = Study.open(project.root / "params.yaml", "tiny")
    whole = make_plan(opened).grid_rows(Cell("convnet", 40))[0].trial
    whole = replace(whole, training=whole.training | {"epochs": 3})

    def run(trial, devices, start=None):
        trial = replace(trial, training=trial.training | {"devices": devices})
        task = Task((trial,), {trial.key: start}, {trial.key: 1})
        ((last,),) = work(task, load_bench(opened), gpu=False)
        return torch.tensor(json.loads(last.outcome.epochs)), last.checkpoint

    (one, _), (two, paused) = (run(replace(whole, stop=6), devices) for devices in (1, 2))
    assert_close(one, two, rtol=0, atol=1e-5)
    assert_close(run(whole, 1, paused)[0], run(whole, 1)[0], rtol=0, atol=1e-5)
