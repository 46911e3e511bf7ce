import http.server
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pytest

from symnets.pipeline import cli, params
from symnets.pipeline.data import making
from symnets.pipeline.layout import Layout
from symnets.pipeline.stages import estimate

TINY = """\
run: [tiny]
studies:
  tiny:
    dataset: {name: digits}
    sizes: [20, 40]
    seeds: 2
    baseline: convnet
    models:
      convnet:
        grid: {lr: [0.1, 0.2], filters: [3], hidden: 20, epochs: 2}
      affine-symnet:
        grid: {filters: [2], filter_size: [12], control_points: [4], hidden: 20, epochs: 2}
execution: {executor: serial}
"""


@dataclass
class Project:
    """A folder with `params.yaml`, and the command line run in it."""

    root: Path
    monkeypatch: pytest.MonkeyPatch
    capsys: pytest.CaptureFixture
    started: list = field(default_factory=list)

    def edit(self, old, new):
        file = self.root / "params.yaml"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))

    def exit(self, args):
        self.monkeypatch.chdir(self.root)
        self.monkeypatch.setattr(sys, "argv", ["symnets", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    def run(self, *args):
        self.capsys.readouterr()
        assert self.exit(args) == 0
        return self.capsys.readouterr().out

    def refuses(self, *args):
        message = self.exit(args)
        assert str(message).startswith("error: ")
        return message

    def start(self, *command, **environment):
        """A real process, in a session of its own as in a terminal. It ends with the test."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.root,
            env=os.environ | {"PATH": path} | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started.append(process)
        return process

    def finish(self, *command, **environment):
        process = self.start(*command, **environment)
        output, _ = process.communicate(timeout=400)
        assert process.returncode == 0, output
        return output

    def wait_until(self, condition, process):
        deadline = time.monotonic() + 200
        while not (found := condition()):
            assert process.poll() is None, process.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found

    def stored(self):
        """When each stored trial was written."""
        return {path: path.stat().st_mtime_ns for path in self.root.glob("store/*/*.json")}

    def table(self):
        return pd.read_csv(self.root / "results/tiny/results.csv").drop(columns="seconds")


@pytest.fixture(scope="session")
def prepared_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("prepared")
    (root / "params.yaml").write_text(TINY)
    making.prepare(params.Dataset(name="digits"), Layout(root, "tiny"))
    return root


@pytest.fixture(autouse=True)
def _without_ray_unless_asked(monkeypatch):
    """On a slow machine, `auto` would take it for a small job too."""
    monkeypatch.setitem(estimate._START_SECONDS, "ray", math.inf)


@pytest.fixture
def project(prepared_folder, tmp_path, monkeypatch, capsys):
    made = Project(shutil.copytree(prepared_folder, tmp_path / "project"), monkeypatch, capsys)
    yield made
    for process in made.started:
        process.kill()


@dataclass
class Server:
    """Each path has a list of replies; the last one repeats. A reply is a status or a body."""

    url: str = ""
    replies: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    state = Server()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            queue = state.replies.get(self.path, [404])
            reply = queue.pop(0) if len(queue) > 1 else queue[0]
            if isinstance(reply, int):
                self.send_error(reply)
                return
            body, promised = reply if isinstance(reply, tuple) else (reply, len(reply))
            self.send_response(200)
            self.send_header("Content-Length", str(promised))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_CONNECT = do_GET

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        state.url = f"http://127.0.0.1:{listening.server_port}"
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        listening.shutdown()
