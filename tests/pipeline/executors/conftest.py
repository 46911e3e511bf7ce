import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import psutil
import pytest
from pandas.testing import assert_frame_equal

# A user's model in several files and folders. At one width it waits, where a fault can find it,
# while told to.
MODEL = """
import os, pathlib, sys, time
from torch import nn
from shapes import pixels
sys.path.append("lib")
from far import STEPS

SIGNALS = pathlib.Path({signals!r})

class Net(nn.Sequential):
    recipe = dict(steps=STEPS, epochs=int(open("epochs.txt").read()))

    def forward(self, images):
        ray = sys.modules.get("ray")
        context = ray and ray.is_initialized() and ray.get_runtime_context()
        if context:
            gpus = len(context.get_accelerator_ids()["GPU"])
            (SIGNALS / f"ran {{context.get_node_id()}} {{gpus}}").write_text(__file__)
        while self[1].out_features == 7 and (SIGNALS / "hold").exists():
            (SIGNALS / f"held {{os.getpid()}} {{context and context.get_node_id()}}").touch()
            time.sleep(0.05)
        return super().forward(images)

def build(image_shape, n_classes, width=5):
    return Net(nn.Flatten(), nn.Linear(pixels(image_shape), width), nn.Linear(width, n_classes))
"""
STUDY = """\
      mine:
        model: models/mine.py:build
        sizes: [20]
        grid: {width: [5, 6, 7]}
execution:"""


def free_ports(count):
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


(S3_PORT,) = free_ports(1)  # known from the start, since a cluster may be up before the server
S3 = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Nodes:
    """`kind` is one that `nodes.py` knows."""

    def __init__(self, kind="fixed", tokens=True):
        port, agent, head = free_ports(3)
        self.folder = Path(tempfile.mkdtemp(prefix="r", dir="/tmp"))  # sockets' paths must be short
        self.token, self.url = secrets.token_hex(32), f"http://127.0.0.1:{port}"
        self.environment = {"RAY_AUTH_TOKEN": self.token, "RAY_TMPDIR": str(self.folder)}
        if not tokens:
            del self.environment["RAY_AUTH_TOKEN"]
        (self.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        own = S3 | {
            "RAY_AUTH_MODE": "token" if tokens else "disabled",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self.process = subprocess.Popen(
            [
                sys.executable,
                Path(__file__).with_name("nodes.py"),
                kind,
                *map(str, (port, agent, head)),
            ],
            cwd=self.folder,
            env=os.environ | self.environment | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._answer()["address"]

    def _answer(self):
        return json.loads(next(line for line in self.process.stdout if line.startswith("{")))

    def order(self, *order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return self._answer()

    def stop(self):
        if self.process.poll() is None:
            started = psutil.Process(self.process.pid).children(recursive=True)
            self.process.stdin.close()
            self.process.wait(60)
            for process in started:  # a killed node's agents and rows linger
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture(scope="module")
def start_nodes():
    started = []

    def start(*kind, **options):
        started.append(Nodes(*kind, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()
        shutil.rmtree(each.folder, ignore_errors=True)


@pytest.fixture(scope="module")
def nodes(start_nodes):
    return start_nodes()


class Search:
    """The tiny study with that model in it, and the table that the serial executor makes of it."""

    def __init__(self, project):
        self.project, self.signals = project, project.root.parent / "signals"
        self.signals.mkdir()
        self.url = None
        (project.root / "models").mkdir()
        (project.root / "models/mine.py").write_text(MODEL.format(signals=str(self.signals)))
        (project.root / "models/shapes.py").write_text("pixels = lambda s: s[0] * s[1] * s[2]")
        (project.root / "lib").mkdir()
        (project.root / "lib/far.py").write_text("STEPS = 20")
        (project.root / "epochs.txt").write_text("1")
        project.edit("execution:", STUDY)

    def share(self, s3):
        """Keep its trials under a URL."""
        self.url = f"s3://trials/{uuid.uuid4().hex}"

        def stored():
            s3.invalidate_cache()
            found = s3.find(self.url, detail=True).items()
            return {Path(name): each["ETag"] for name, each in found if name.endswith(".json")}

        self.project.stored = stored

    def plan(self, execution, symnet=False):
        """Compiling the symnet's kernel on each node is slow, so only one test has it."""
        if not symnet:
            self.project.edit("control_points: [4]", "control_points: [4], iterations: 0")
        self.project.edit("{executor: serial}", "{executor: serial, store: serial}")
        self.project.run("search", "tiny")
        self.expected = self.project.table()
        if self.url:
            execution = f"{{store: '{self.url}', {execution[1:]}"
        self.project.edit("{executor: serial, store: serial}", execution)

    def hold(self, *command, **environment):
        """Start it, and wait until a trial is under way. Gives that worker's process and node."""
        (self.signals / "hold").touch()
        process = self.project.start(*command, **environment)
        held = self.project.wait_until(lambda: list(self.signals.glob("held *")), process)
        self.project.wait_until(self.project.stored, process)
        _, pid, node = held[0].name.split()
        return process, int(pid), node

    def release(self):
        (self.signals / "hold").unlink()

    def failed(self, process):
        output, _ = process.communicate(timeout=120)
        assert process.returncode != 0, output
        assert "holds no finished search" in self.project.refuses("report", "tiny")
        self.release()
        return output

    def ends_well(self, process):
        output, _ = process.communicate(timeout=300)
        assert process.returncode == 0, output
        assert_frame_equal(self.project.table(), self.expected, check_exact=True)
        return output

    def recovers(self, *command, **environment):
        """A trial that ran again would be written again."""
        kept = self.project.stored()
        output = self.ends_well(self.project.start(*command, **environment))
        assert kept.items() <= self.project.stored().items()
        return output


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """SeaweedFS, which speaks S3's protocol."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    folder = tmp_path_factory.mktemp("s3")
    parts = [
        f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip([*parts, "s3.port.grpc"], free_ports(7), strict=True))
    options = ports | {"s3.port": S3_PORT, "s3.port.iceberg": 0, "master.telemetry": "false"}
    options |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.volumeSizeLimitMB": 64}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            ["weed", "server", "-s3", "-dir=.", *(f"-{k}={v}" for k, v in options.items())],
            cwd=folder,
            env=os.environ | S3,
            stdout=log,
            stderr=log,
        )
    try:
        keys = {"key": S3["AWS_ACCESS_KEY_ID"], "secret": S3["AWS_SECRET_ACCESS_KEY"]}
        system = fsspec.filesystem("s3", endpoint_url=S3["AWS_ENDPOINT_URL"], **keys)
        deadline = time.monotonic() + 90
        while socket.socket().connect_ex(("127.0.0.1", S3_PORT)):
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.2)
        system.mkdir("trials")
        system.pipe_file("trials/first", b"this one waits for the server to make its volumes")
        yield system
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in S3.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture
def search(project, request):
    """With the parameter `url`, its store is in a bucket."""
    made = Search(project)
    if getattr(request, "param", None) == "url":
        made.share(request.getfixturevalue("s3"))
    return made
