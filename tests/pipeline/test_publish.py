"""What the real W&B client writes, read back, and what it sends to a server."""

import json
import os
import runpy
import struct
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from symnets.pipeline.params import Publishing
from symnets.pipeline.report.wandb_client import Client

BLOCK, HEADER = 32_768, 7
PUBLISH = ("symnets", "publish", "tiny")
SECRET = "hunter2-hunter2-hunter2"


@pytest.fixture
def wandb_server():
    with runpy.run_path(Path(__file__).with_name("wandb_server.py"))["Server"]() as server:
        yield server
        server.shutdown()


def records(file):
    """After a header, blocks of pieces, each behind a checksum, a length and a kind."""
    content, place, pieces = file.read_bytes(), HEADER, b""
    while place + HEADER <= len(content):
        if (left := BLOCK - place % BLOCK) < HEADER:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pieces += content[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def runs(project):
    found = []
    for file in project.root.glob("wandb/offline-run-*/*.wandb"):
        run = {"history": [], "summary": {}, "artifacts": {}}
        for record in records(file):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                run |= {"run": record.run, "config": values(record.run.config.update)}
            elif kind == "history":
                run["history"].append(values(record.history.item))
            elif kind == "summary":
                run["summary"] |= values(record.summary.update)
            elif kind == "artifact":
                entries = record.artifact.manifest.contents
                run["artifacts"][record.artifact.name] = {entry.path for entry in entries}
        found.append(run)
    return found


def test_publish_sends_each_trial_and_a_summary_once_and_never_prompts(project):
    assert "holds no finished search" in project.refuses("publish", "tiny")
    project.run("search", "tiny")
    assert not (project.root / "wandb").exists()
    environment = {"WANDB_MODE": "online", "HOME": str(project.root), "DB_PASSWORD": SECRET}
    assert "Wrote 15 new runs offline" in project.finish(*PUBLISH, **environment)
    assert "Wrote 0 new runs" in project.finish(*PUBLISH, **environment)

    found, table = runs(project), project.table()
    curves = (project.root / "results/tiny/epochs.jsonl").read_text().splitlines()
    assert Counter(run["run"].job_type for run in found) == {"grid": 6, "final": 8, "summary": 1}
    for row, curve in zip(table.itertuples(), curves, strict=True):
        place = {"model": row.model, "n_train": row.n_train, "seed": row.seed, "wave": row.wave}
        wanted = (json.loads(row.config) | place).items()
        (run,) = (run for run in found if wanted <= run["config"].items())
        assert run["run"].run_group == f"tiny/{row.model}/{row.n_train}"
        logged = [[h["epoch"], h["train_loss"], h["val_error"]] for h in run["history"]]
        assert logged == json.loads(curve)
        assert run["summary"].get("test_error") == (
            None if pd.isna(row.test_error) else row.test_error
        )

    (summary,) = (run for run in found if run["run"].job_type == "summary")
    means = (
        table.query("wave == 'final' and model == 'convnet'").groupby("n_train").test_error.mean()
    )
    errors = {h["n_train"]: h["error/convnet"] for h in summary["history"] if "n_train" in h}
    assert errors == pytest.approx(means.to_dict())
    assert summary["artifacts"]["tiny-results"] == {"results.csv", "epochs.jsonl", "study.json"}
    for name, rows in (("results", 14), ("ratios", 2)):
        (file,) = project.root.glob(f"wandb/offline-run-*/files/media/table/{name}_*.json")
        assert len(json.loads(file.read_text())["data"]) == rows
    written = (path for path in (project.root / "wandb").rglob("*") if path.is_file())
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]

    project.edit("seeds: 2", "seeds: 3")
    project.run("search", "tiny")
    assert "Wrote 5 new runs" in project.finish(*PUBLISH, "--offline")


def follower_said(project):
    log, deadline = project.root / "wandb/follow-tiny.log", time.monotonic() + 200
    while not (said := log.read_text()).endswith(".\n") and "error: " not in said:
        assert time.monotonic() < deadline, said
        time.sleep(0.2)
    return said


@pytest.mark.slow
def test_a_search_is_followed_live(project):
    project.edit("{executor: serial}", "{executor: serial, wandb: {follow: true, offline: true}}")
    project.finish("symnets", "search", "tiny")
    assert "Wrote 15 new runs" in follower_said(project)
    assert "Wrote 0 new runs" in project.finish(*PUBLISH)
    assert len({run["run"].run_id for run in runs(project)}) == 15


@pytest.mark.slow
def test_a_server_that_is_down_neither_fails_nor_holds_the_search(project):
    project.edit("{executor: serial}", "{executor: serial, wandb: {follow: true}}")
    down = {
        "WANDB_MODE": "online",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "WANDB_API_KEY": "a" * 40,
    }
    project.finish("symnets", "search", "tiny", **down)
    assert "error: " not in (project.root / "wandb/follow-tiny.log").read_text()  # still waiting
    assert len(project.table()) == 14
    assert "use --offline" in (said := follower_said(project))
    assert "a" * 40 not in said


@pytest.mark.slow
def test_the_workspace_is_saved_once(project, wandb_server):
    """Runs that were written offline are not sent again."""
    project.run("search", "tiny")
    project.finish(*PUBLISH, "--offline", **wandb_server.environment)
    said = [project.finish(*PUBLISH, **wandb_server.environment).splitlines()[-1] for _ in range(2)]
    assert said[0] == said[1]
    assert f"Sent 0 new runs. Workspace: {wandb_server.url}/lab/symnets?nw=" in said[0]
    (view,) = wandb_server.views
    assert all(key in view["spec"] for key in ("error/convnet", "ratio/affine-symnet", "val_error"))


@pytest.fixture
def searched(project):
    """Of four trials, and so five runs."""
    text = (project.root / "params.yaml").read_text()
    project.edit(text[text.index("      affine-symnet:") : text.index("execution:")], "")
    project.edit("[20, 40]", "[20]")
    project.run("search", "tiny")
    return project


def failure(project, server, **environment):
    process = project.start(*PUBLISH, **server.environment | environment)
    output, _ = process.communicate(timeout=100)
    assert (process.returncode, "Traceback" in output) == (1, False), output
    return output


def test_what_the_server_refused_is_sent_again_and_a_deleted_run_stops_nothing(
    searched, wandb_server
):
    server = wandb_server
    server.refuses = lambda kind, run: 400 * (kind == "history" and run in list(server.runs)[:2])
    assert "took 3 new runs, but refused part of 2" in failure(searched, server)
    refused, deleted = list(server.runs)[:2]
    server.delete(deleted)
    server.refuses = lambda kind, run: 0
    said = searched.finish(*PUBLISH, **server.environment, WANDB_INIT_TIMEOUT="4")
    assert "Sent 2 new runs" in said
    assert {refused, f"{deleted}-1"} <= server.runs.keys()
    assert [len(history) for history in server.runs.values()] == [2] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refused", "status"),
    [("history", 429), ("CommitArtifact", 400), ("UpsertView2", 429)],
)
def test_publish_ends_under_a_rate_limit_or_a_refusal_and_then_goes_on(
    searched, wandb_server, refused, status
):
    wandb_server.refuses = lambda kind, run: status * (kind == refused)
    soon = {"WANDB_FINISH_TIMEOUT": "8", "WANDB_HTTP_TIMEOUT": "3"}
    assert "error: W&B" in failure(searched, wandb_server, **soon)
    wandb_server.refuses = lambda kind, run: 0
    assert "Workspace: " in searched.finish(*PUBLISH, **wandb_server.environment)
    assert len(wandb_server.runs) == 5
    assert all(wandb_server.runs.values())
    assert "tiny-results" in wandb_server.committed


def test_a_run_has_only_so_long_to_finish(tmp_path, monkeypatch):
    """The client's own default is for ever."""
    monkeypatch.setattr(os, "environ", os.environ.copy())
    client = Client(Publishing(), tmp_path / "wandb", offline=True)
    with client._run("run") as run:
        assert (run.settings.finish_timeout, run.settings.finish_timeout_raises) == (60, True)
    wandb.teardown()
