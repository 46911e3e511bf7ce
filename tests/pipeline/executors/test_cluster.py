"""Searches on three real Ray nodes, as their driver and through the Jobs API."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from symnets.pipeline.executors import wire
from symnets.pipeline.trials.spec import Outcome

SEARCH = ("symnets", "search", "tiny")
SECRET = "hunter2-hunter2-hunter2"
slow = pytest.mark.slow


def on_both_stores(name, *values):
    """Each value with a folder for a store, and the first with a URL too."""
    cases = [*(("folder", value) for value in values), ("url", values[0])]
    return pytest.mark.parametrize(("search", name), cases, indirect=["search"])


def submitting(nodes, search, head_store="head"):
    store = search.signals.parent / head_store
    return "symnets", "submit", "tiny", "--address", nodes.url, "--head-store", store


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_submit_and_the_cluster_give_the_serial_table_and_ship_no_secret(search, nodes):
    project = search.project
    for name in (".env", "models/.env", "models/keys.py"):
        (project.root / name).write_text(f"KEY = {SECRET!r}")
    environment = nodes.environment | {"WANDB_API_KEY": SECRET}
    search.plan("{}", symnet=True)
    output = search.recovers(*submitting(nodes, search), **environment)
    assert "0 to run" in re.search("grid: .*", project.run("search", "tiny"))[0]
    assert "19/19" in output

    shutil.rmtree(project.root / "store")
    project.edit("execution: {}", f"execution: {{address: '{nodes.address}'}}")
    output += search.recovers(*SEARCH, **environment)
    assert all("runtime_resources" in each.read_text() for each in search.signals.glob("ran *"))

    project.run("report", "tiny")
    shipped = files(nodes.folder / "ray/session_latest/runtime_resources")
    assert {"mine.py", "shapes.py", "far.py", "epochs.txt", "part"} <= {
        path.name for path in shipped
    }
    logs = files(nodes.folder / "ray/session_latest/logs")
    written = [
        path for name in ("reports", "results", "store") for path in files(project.root / name)
    ]
    for secret in (SECRET, nodes.token):
        assert secret not in output
        assert not [
            path for path in shipped + logs + written if secret.encode() in path.read_bytes()
        ]


@slow
def test_submit_needs_the_token_and_an_address_that_answers(search, nodes):
    for environment, address, message in (
        ({"RAY_AUTH_TOKEN": "0" * 64}, nodes.url, "needs a valid token"),
        (nodes.environment, f"http://me:{SECRET}@127.0.0.1:9", "http://127.0.0.1:9: "),
    ):
        process = search.project.start(
            "symnets", "submit", "tiny", "--address", address, **environment
        )
        output, _ = process.communicate(timeout=100)
        assert (process.returncode, message in output, SECRET in output) == (1, True, False), output


@slow
def test_data_beyond_the_upload_cap_reaches_each_node_once(search, nodes):
    project = search.project
    images = np.random.default_rng(0).integers(256, size=(27_000, 64, 64), dtype=np.uint8)
    np.savez(project.root / "large.npz", images=images, labels=np.arange(27_000) % 2)
    project.edit("{name: digits}", "{path: large.npz, test: 0.01}")
    project.run("prepare", "tiny")
    assert (project.root / "data/prepared/tiny.safetensors").stat().st_size > 100 << 20
    search.plan("{}")
    before = set(nodes.folder.rglob("part"))
    process, pid, _ = search.hold(*submitting(nodes, search), **nodes.environment)
    assert "symnets_data" not in str(psutil.Process(pid).environ()) + str(
        psutil.Process(pid).cmdline()
    )
    assert "py_modules" not in psutil.Process(pid).environ().get("PYTHONPATH", "")
    mapped = [m for m in psutil.Process(pid).memory_maps() if "plasma" in m.path]
    assert mapped  # the worker reads its node's one shared copy
    parts = {path.resolve() for path in set(nodes.folder.rglob("part")) - before}
    assert sum(part.stat().st_size > 1 << 20 for part in parts) == 2  # the model's file is small
    search.release()
    search.ends_well(process)


@slow
def test_a_models_file_beyond_the_upload_cap_goes_along(search, nodes):
    (search.project.root / "weights.bin").write_bytes(os.urandom(110 << 20))
    with (search.project.root / "models/mine.py").open("a") as model:
        model.write("assert len(open('weights.bin', 'rb').read()) == 110 << 20")
    search.plan("{}")
    search.recovers(*submitting(nodes, search), **nodes.environment)


@slow
@on_both_stores("fault", "node removed", "worker killed")
def test_a_search_outlives(search, nodes, fault):
    search.plan(f"{{address: '{nodes.address}'}}")
    process, pid, node = search.hold(*SEARCH, **nodes.environment)
    kept, worker = search.project.stored(), psutil.Process(pid)
    if fault == "node removed":
        nodes.order("remove", node)
    with suppress(psutil.NoSuchProcess):  # or it outlives its node for long enough to finish
        worker.kill()
    search.release()
    assert 'crashed: mine at 20, seed 0, {"width": 7}: Its worker died' in search.ends_well(process)
    assert kept.items() <= search.project.stored().items()
    if fault == "node removed":
        nodes.order("add", {})


@slow
@on_both_stores("fault", signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
def test_a_driver_that_is_stopped_fails_and_resumes(search, nodes, fault):
    search.plan(f"{{address: '{nodes.address}'}}")
    process, _, _ = search.hold(*SEARCH, **nodes.environment)
    process.send_signal(fault)
    assert "Traceback" not in search.failed(process)
    search.recovers(*SEARCH, **nodes.environment)


@slow
def test_submit_reattaches_after_the_laptop_closes(search, nodes):
    search.plan("{}")
    process, _, _ = search.hold(*submitting(nodes, search), **nodes.environment)
    process.kill()
    job = re.search(r"Submitted (\S+)\.", process.communicate()[0])[1]
    again = search.project.start(*submitting(nodes, search), **nodes.environment)
    assert any(line.startswith(f"Reattached to {job}") for line in again.stdout)
    search.release()
    search.ends_well(again)

    # All that a job finished unheard is still on the head.
    on_head = {p: p.stat().st_mtime_ns for p in files(search.signals.parent / "head")}
    shutil.rmtree(search.project.root / "store")
    search.recovers(*submitting(nodes, search), **nodes.environment)
    assert on_head == {p: p.stat().st_mtime_ns for p in files(search.signals.parent / "head")}


@slow
@pytest.mark.parametrize("search", ["folder", "url"], indirect=True)
def test_a_stopped_job_fails_submit(search, nodes):
    search.plan("{}")
    process, _, _ = search.hold(*submitting(nodes, search), **nodes.environment)
    advice = next(line for line in process.stdout if "to stop it" in line)
    search.project.finish(*advice.partition("to stop it: ")[2].split(), **nodes.environment)
    assert "trials unfinished; the others are stored. It stopped" in search.failed(process)
    kept = {path.name for path in search.project.stored()}
    search.recovers(*submitting(nodes, search, "new head"), **nodes.environment)
    assert not kept & {path.name for path in files(search.signals.parent / "new head")}


@slow
def test_a_cluster_that_cannot_grow_refuses_what_no_node_meets(search, nodes):
    search.plan(f"{{address: '{nodes.address}', gpus: 0.5}}")
    output, _ = search.project.start(*SEARCH, **nodes.environment).communicate(timeout=100)
    assert "the most that the cluster has or can start is 1 CPUs and 0 GPUs" in output


@slow
def test_a_cluster_grows_from_no_worker_or_says_that_it_cannot(search, start_nodes):
    """Ray's own autoscaler, whose provider starts nodes on this machine. Their GPUs are made up."""
    nodes = start_nodes("autoscaled")
    search.plan("{gpus: 1, threads: 3}")
    process = search.project.start(*submitting(nodes, search), **nodes.environment)
    output, _ = process.communicate(timeout=200)
    assert "a trial needs 3 CPUs and 1 GPUs on one node" in output

    search.project.edit("{gpus: 1, threads: 3}", f"{{address: '{nodes.address}', workers: 1}}")
    output = search.ends_well(search.project.start(*SEARCH, **nodes.environment))
    assert {each.name.split()[2] for each in search.signals.glob("ran *")} == {"1"}
    assert output.count("trains on its CPU, not its GPU") == 1
    nodes.stop()


@slow
def test_submit_goes_to_its_address_whatever_ray_is_told_and_needs_no_token(
    search, start_nodes, server
):
    nodes, project = start_nodes("single", tokens=False), search.project
    search.plan("{}")
    elsewhere = dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "http_proxy"), server.url)
    search.recovers(*submitting(nodes, search), **nodes.environment, **elsewhere, no_proxy="")
    assert not server.requests

    min(project.stored()).unlink()
    project.edit("execution: {}", f"execution: {{address: '{nodes.address}'}}")
    search.recovers(*SEARCH, **nodes.environment, RAY_AUTH_TOKEN="of another cluster")
    nodes.stop()


@slow
@on_both_stores("way", "submit", "driver")
def test_losing_the_head_fails_and_another_cluster_resumes(search, start_nodes, nodes, way):
    doomed = start_nodes()
    search.plan(f"{{address: '{doomed.address}'}}")
    command = SEARCH if way == "driver" else (*submitting(doomed, search), "--patience", 3)
    process, _, _ = search.hold(*command, **doomed.environment)
    doomed.stop()
    search.failed(process)
    search.project.edit(doomed.address, nodes.address)
    command = SEARCH if way == "driver" else submitting(nodes, search, "new head")
    search.recovers(*command, **nodes.environment)
    if search.url:  # nothing passed through the heads' disks or their logs
        assert not files(search.signals.parent / "new head")
        logs = (nodes.folder / "ray/session_latest/logs").glob("job-driver-*")
        newest = max(logs, key=lambda log: log.stat().st_mtime).read_text()
        messages = list(wire.Reader().feed(newest))
        assert any(each.key for each in messages)
        assert not any(each.outcome for each in messages)


@pytest.mark.slow
def test_two_searches_on_one_store_take_turns(search):
    search.plan("{executor: serial}")
    first, _, _ = search.hold(*SEARCH)
    second = search.project.start(*SEARCH)
    assert any("Waiting for another search" in line for line in second.stdout)
    search.release()
    search.ends_well(first)
    assert "grid: 9 stored, 0 to run" in search.ends_well(second)


@slow
def test_a_full_disk_fails_the_search_and_loses_nothing(search):
    search.plan("{}")
    script = """
mkdir store kept && mount -t tmpfs -o size=24k none store || exit 77
symnets search tiny; status=$?
cp -pr store/. kept; exit $status
"""
    process = search.project.start("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    output, _ = process.communicate(timeout=200)
    if process.returncode == 77 or output.startswith("unshare:"):
        pytest.skip("cannot mount a small disk here")
    assert process.returncode == 1
    assert re.search(r"error: store/.*: No space left on device\n$", output), output
    assert "holds no finished search" in search.project.refuses("report", "tiny")
    (search.project.root / "kept").replace(search.project.root / "store")
    assert search.project.stored()
    search.recovers(*SEARCH)


@slow
def test_a_trial_that_is_killed_for_memory_is_named_and_fails_the_search(search):
    search.plan("{}")
    (search.signals / "hold").touch()
    process = search.project.start(*SEARCH)
    while process.poll() is None:
        for held in search.signals.glob("held *"):
            subprocess.run(["kill", "-KILL", held.name.split()[1]], capture_output=True)
            held.unlink()
        time.sleep(0.1)
    assert (
        'failed 3 times; the others are stored. The first is mine at 20, seed 0, {"width": 7}'
        in search.failed(process)
    )
    search.recovers(*SEARCH)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_stays_on_loopback(project):
    """In a namespace of its own, whose one route leads nowhere, and with nothing set for it."""
    shutil.rmtree(project.root / "data")
    study = (project.root / "params.yaml").rename(project.root / "study")
    project.run("init", "--papers")
    study.replace(project.root / "params.yaml")
    project.edit("{executor: serial}", "{}")
    script = """
ip link set lo up && ip link add out type veth peer name void && ip link set out up &&
ip link set void up && ip address add 192.0.2.2/24 dev out &&
ip route add default dev out || exit 77
strace -f --seccomp-bpf -qq -o trace -e trace=connect,bind,sendto,sendmsg,sendmmsg dvc repro
"""
    bare = (
        f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        f"HOME={project.root.parent}",
    )
    process = project.start(
        "env", "-i", *bare, "unshare", "--map-root-user", "--net", "sh", "-c", script
    )
    output, _ = process.communicate(timeout=400)
    if process.returncode == 77 or output.startswith("unshare:"):
        pytest.skip("cannot make a network namespace here")
    assert process.returncode == 0, output
    trace = (project.root / "trace").read_text()
    calls = re.findall(
        r'(\w+)\(\d+, .*?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]*)"', trace
    )
    assert sum(name == "bind" for name, _, _ in calls) > 5
    loopback = ("127.", "::ffff:127.", "::1")
    assert not {call for call in calls if not call[2].startswith(loopback)}


def test_records_survive_any_cutting_of_the_log_and_damage_loses_only_its_own():
    sent = [
        wire.Message(
            f"key {k}", Outcome(False, 0.5, 1, b"[]", 1, 1.0, "", 0.5, b"1", os.urandom(30_000))
        )
        for k in range(3)
    ]
    lines = [list(wire.lines(message)) for message in sent]
    lines[1][1] = lines[1][1][:500] + "a warning\n" + lines[1][1][500:]
    log, reader = "other output".join(line for each in lines for line in each), wire.Reader()
    got = [message for k in range(0, len(log), 777) for message in reader.feed(log[k : k + 777])]
    assert got == [sent[0], sent[2]]


def test_an_address_that_does_not_answer_is_refused_at_once(project):
    project.edit("{executor: serial}", "{address: '127.0.0.1:9'}")
    output, _ = project.start(*SEARCH).communicate(timeout=100)
    assert "error: execution.address: cannot join 127.0.0.1:9" in output


@slow
def test_nodes_get_the_backbone_and_share_one_cache_of_features(search, nodes, backbones):
    project, head = search.project, search.signals.parent / "head"
    shutil.copytree(backbones["dino"], project.root / "dino")
    project.edit("execution:", "      pretrained-symnet: {grid: {backbone: dino}}\nexecution:")
    search.plan("{}")
    expected = {path.name for path in project.root.glob("serial/features/*/*")}
    search.recovers(*submitting(nodes, search), **nodes.environment)
    assert {path.name for path in head.glob("features/*/*")} == expected != set()
    assert not list(nodes.folder.rglob("*.features"))
    assert list(nodes.folder.rglob("backbones/*/model.safetensors"))


@slow
@pytest.mark.parametrize("method", ["halving", "optuna"])
def test_a_search_that_adapts_gives_the_serial_table_on_ray_and_as_a_job(search, nodes, method):
    project = search.project
    project.edit("lr: [0.1, 0.2]", "lr: {log: [0.01, 1]}")
    project.edit("seeds: 2", f"seeds: 2\n    search: {{method: {method}, trials: 15}}")
    search.plan("{}")
    search.recovers(*submitting(nodes, search), **nodes.environment)
    shutil.rmtree(project.root / "store")
    process, pid, _ = search.hold(*SEARCH)
    os.kill(pid, signal.SIGKILL)
    search.release()
    search.ends_well(process)
    assert not list(project.root.glob("store/*/*.checkpoint"))
