"""A local search on the machines that people have: a batch system's, a laptop, an old GPU."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import symnets
from symnets.pipeline.errors import UserError
from symnets.pipeline.executors import autoscaler
from symnets.pipeline.executors.autoscaler import Status
from symnets.pipeline.executors.environment import private
from symnets.pipeline.executors.resources import Demand, Request, this_machine
from symnets.pipeline.params import Execution

SEARCH = ("symnets", "search", "tiny")


@pytest.mark.slow
def test_ray_copes_with_a_long_tmpdir_and_a_proxy_and_its_workers_are_not_nice(search, server):
    (folder := search.signals.parent / ("t" * 60)).mkdir()
    search.plan("{workers: 1}")
    proxy = {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}
    process, pid, _ = search.hold(*SEARCH, TMPDIR=str(folder), **proxy)
    assert psutil.Process(pid).nice() == psutil.Process().nice()
    search.release()
    search.ends_well(process)
    assert not server.requests


@pytest.mark.slow
def test_a_search_needs_to_write_neither_its_install_nor_its_home(project):
    (home := project.root.with_name("home")).mkdir()
    script = """
for each; do mount --bind "$each" "$each" && mount -o remount,bind,ro "$each" || exit 77; done
unset XDG_CACHE_HOME NUMBA_CACHE_DIR
symnets search tiny && symnets publish tiny --offline
"""
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"
    process = project.start(*command, home, Path(symnets.__file__).parent, HOME=str(home))
    output, _ = process.communicate(timeout=300)
    if process.returncode == 77 or output.startswith("unshare:"):
        pytest.skip("cannot mount a folder read-only here")
    assert process.returncode == 0, output
    assert len(project.table()) == 14


def test_macos_is_allowed_an_object_store_above_2_gib(tmp_path, monkeypatch):
    from ray._private.services import determine_plasma_store_config

    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ValueError, match="on Mac"):
        determine_plasma_store_config(2_200_000_000, str(tmp_path))
    monkeypatch.setattr(os, "environ", os.environ | private(str(tmp_path)))
    assert 2_200_000_000 in determine_plasma_store_config(2_200_000_000, str(tmp_path))


def test_a_gpu_whose_driver_is_too_old_is_named_and_not_counted(project, monkeypatch):
    """torch counts such a card, by NVML, but says that CUDA is not available."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Demand.of(Execution(), [this_machine(Execution())]).gpus == 0
    project.edit("control_points: [4]", "control_points: [4], iterations: 0")
    project.edit("{executor: serial}", "{executor: serial, gpus: 0.5}")
    assert "execution.gpus: torch cannot use the GPU" in project.refuses("search", "tiny")
    project.edit(", gpus: 0.5", "")
    assert "its driver is too old" in project.run("search", "tiny")


@pytest.mark.parametrize("state", ["idle", "starting", "failing"])
def test_rays_status_is_read_as_its_autoscaler_writes_it(state):
    from ray.autoscaler.v2.schema import ClusterStatus, LaunchRequest, NodeInfo, Stats
    from ray.autoscaler.v2.utils import ClusterStatusFormatter

    head = NodeInfo("", f"node_{'a' * 56}", "", "", node_id="a")
    status = ClusterStatus(active_nodes=[head], stats=Stats(request_ts_s=1))
    launch = LaunchRequest("g5", "gpu", 1, LaunchRequest.Status.PENDING, 1, 2, "no capacity")
    status.pending_launches += [launch] * (state == "starting")
    status.failed_launches += [launch] * (state == "failing")
    found = Status.parse(ClusterStatusFormatter.format(status))
    assert not found.fixed  # though its head was started by hand, and so has no type
    assert ["gpu" in line for line in found.pending] == [True] * (state == "starting")
    assert ["gpu" in line for line in found.failures] == [True] * (state == "failing")


@pytest.fixture
def simulated_cluster(monkeypatch):
    """A CPU node whose autoscaler's clock advances only while a search waits for it."""
    cluster = SimpleNamespace(seconds=0, requests=[], messages=[])

    def advance_clock(seconds):
        cluster.seconds += seconds

    def request_node(bundles):
        cluster.requests.extend(bundles)
        return SimpleNamespace(wait=advance_clock)

    monkeypatch.setattr(autoscaler, "time", SimpleNamespace(monotonic=lambda: cluster.seconds))
    monkeypatch.setattr(autoscaler, "nodes", lambda: [{"CPU": 4}])
    monkeypatch.setattr(autoscaler, "placement_group", request_node)
    monkeypatch.setattr(autoscaler, "remove_placement_group", lambda _: cluster.requests.append(0))
    return cluster


def format_failure(seconds):
    return Status(False, (), (f"gpu: InsufficientInstanceCapacity (latest_attempt: {seconds})",))


def test_a_node_that_never_comes_is_given_up_in_the_autoscalers_words(
    simulated_cluster, monkeypatch
):
    cluster = simulated_cluster
    monkeypatch.setattr(Status, "now", lambda: format_failure(cluster.seconds // 15))
    with pytest.raises(UserError, match=r"execution\.node_seconds: .*InsufficientInstanceCapacity"):
        autoscaler.settle(Request(Execution(), 1, None, "auto"), cluster.messages.append)
    assert cluster.requests == [{"CPU": 1, "GPU": 0.5}, 0]
    assert cluster.messages == [
        "Waiting for the autoscaler to start a node with 1 CPUs and 0.5 GPUs."
    ]


@pytest.mark.parametrize(("last_attempt", "max_seconds"), [(0, 30), (10, 150)])
def test_a_launch_that_is_not_tried_again_does_not_block_a_cpu_cluster(
    simulated_cluster, monkeypatch, last_attempt, max_seconds
):
    cluster = simulated_cluster
    monkeypatch.setattr(Status, "now", lambda: format_failure(min(cluster.seconds, last_attempt)))
    demand, _ = autoscaler.settle(Request(Execution(), 1, None, "auto"), cluster.messages.append)
    assert demand.gpus == 0
    assert cluster.seconds <= max_seconds
