"""What a worker asks for, and whether any node can give it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from joblib import cpu_count

from symnets.pipeline.data import prepared
from symnets.pipeline.errors import UserError
from symnets.pipeline.params import Execution
from symnets.pipeline.study.definition import Study
from symnets.pipeline.trials import gpus
from symnets.pipeline.trials.spec import Bench
from symnets.pipeline.trials.store import Store

Node = Mapping[str, float]  # Ray's resources, of which `CPU` and `GPU` count

_GPU_SHARE = 0.5  # one worker sets up and scores while the other trains


def load_bench(study: Study, digest: str | None = None) -> Bench:
    data, execution = prepared.read(study.layout.arrays, digest), study.execution
    return Bench(
        data, execution.threads, execution.checkpoint_seconds, features=Store(study.store).features
    )


def this_machine(execution: Execution, devices: int = 1) -> Node:
    """Processes may outnumber the cores, if `workers` or a trial's devices ask for that."""
    cpus = max(cpu_count(), max(devices, execution.workers or 1) * execution.threads)
    return {"CPU": cpus, "GPU": gpus.usable()}


def in_words(resources: Node) -> str:
    return f"{resources['CPU']:g} CPUs and {resources['GPU']:g} GPUs"


class Refused(UserError):
    """A cluster did not take our token, or our lack of one."""


@dataclass(frozen=True)
class Request:
    """What a driver is asked. With no `address` it starts a Ray on this `machine`. To a cluster go
    the folder of `code`, and the models' other `files`."""

    execution: Execution
    devices: int  # the most that a trial takes
    load: Callable[[], Bench]
    address: str | None
    machine: Node = field(default_factory=dict)
    code: Path | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)  # from which paths count
    home: Path = field(default_factory=Path.home)


@dataclass(frozen=True)
class Demand:
    """A worker's CPUs and share of a GPU. It trains `cohort` trials at once."""

    cpus: int
    gpus: float
    cohort: int

    @staticmethod
    def of(execution: Execution, nodes: Sequence[Node]) -> "Demand":
        """Unless told otherwise, use GPUs if there are any."""
        share = execution.gpus
        if share is None:
            share = _GPU_SHARE if any(node.get("GPU") for node in nodes) else 0
        return Demand(execution.threads, share, execution.cohort if share else 1)

    def request(self, devices: int = 1, alone: bool = False) -> dict[str, float]:
        whole = devices > 1 or alone
        return {
            "CPU": self.cpus * devices,
            "GPU": math.ceil(self.gpus) * devices if whole else self.gpus,
        }

    def slots(self, nodes: Sequence[Node], devices: int = 1) -> int:
        """How many such workers fit."""
        asked = {name: amount for name, amount in self.request(devices).items() if amount}
        return sum(min(int(node.get(k, 0) / asked[k] + 1e-9) for k in asked) for node in nodes)

    def check(self, nodes: Sequence[Node], devices: int, where: str) -> None:
        """`nodes` are all that `where` has or can start. Ray would wait for ever for another."""
        if not self.slots(nodes, devices):
            asked = self.request(devices)
            most = {name: max((node.get(name, 0) for node in nodes), default=0) for name in asked}
            raise UserError(
                f"execution: a trial needs {in_words(asked)} on one node (threads {self.cpus}, "
                f"gpus {self.gpus:g}, devices {devices}), but the most that {where} has or can "
                f"start is {in_words(most)}"
            )
