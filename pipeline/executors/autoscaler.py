"""Settle what a worker asks of a cluster. Its autoscaler cannot be asked what it could start, so
it is asked for a node, and its answer is read from `ray status`."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from symnets.pipeline.errors import UserError
from symnets.pipeline.executors.resources import Demand, Node, Request, in_words

_POLL_SECONDS = 5  # an autoscaler's round
_ANSWER_SECONDS = 20  # in which it has seen a request, and begun to meet it if it can
_RETRY_SECONDS = 120  # in which it tries again after a failed launch, if it is going to


def nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class Status:
    """The autoscaler's lines on `pending` nodes, and on `failures` to launch one. It lists a
    failure for up to 24 hours."""

    fixed: bool
    pending: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> "Status":
        pending = re.search(r"^Pending:\n((?: .*\n)*)", text, re.MULTILINE)
        lines = [
            line for line in (pending[1] if pending else "").splitlines() if "(no " not in line
        ]
        failures = [line for line in text.splitlines() if "(latest_attempt: " in line]
        # With no provider of nodes, Ray makes up each one's type from its id. Version 2 of the
        # autoscaler, which lists idle nodes, may do so with one too.
        fixed = bool(re.search(r"^ \d+ node_[0-9a-f]{56}$", text, re.MULTILINE))
        fixed = fixed and "\nIdle:" not in text
        return Status(fixed, tuple(map(str.strip, lines)), tuple(map(str.strip, failures)))

    @staticmethod
    def now() -> "Status":
        address = ray.get_runtime_context().gcs_address
        command = [sys.executable, "-m", "ray.scripts.scripts", "status", "--address", address]
        command.append("--verbose")  # which adds each failure's cause
        return Status.parse(subprocess.run(command, capture_output=True, text=True).stdout)


def _obtain(demand: Demand, request: Request, say: Callable[[str], None]) -> bool:
    """Return whether a node that fits has come. None does if the autoscaler has none to start.

    A failed launch counts as an attempt to meet this request only while it is recent.
    """
    asked, timeout = demand.request(request.devices), request.execution.node_seconds
    known_failures = set(Status.now().failures)
    wanted = placement_group([{name: amount for name, amount in asked.items() if amount}])
    start = last_attempt = time.monotonic()
    launches: tuple[str, ...] = ()
    try:
        while not demand.slots(nodes(), request.devices):
            now, status = time.monotonic(), Status.now()
            new_failures = [line for line in status.failures if line not in known_failures]
            known_failures.update(new_failures)
            if status.pending or new_failures:
                if not launches:
                    say(f"Waiting for the autoscaler to start a node with {in_words(asked)}.")
                launches, last_attempt = (*new_failures, *status.pending), now
            elif status.fixed or now - last_attempt > (
                _RETRY_SECONDS if launches else _ANSWER_SECONDS
            ):
                if launches:
                    say(f"The autoscaler stopped trying. It last said: {'; '.join(launches[:3])}")
                return bool(demand.slots(nodes(), request.devices))
            if launches and now - start > timeout:
                raise UserError(
                    f"execution.node_seconds: no node with {in_words(asked)} has come in "
                    f"{timeout:g} seconds. The autoscaler says: {'; '.join(launches[:3])}"
                )
            wanted.wait(_POLL_SECONDS)
        return True
    finally:
        remove_placement_group(wanted)


def settle(request: Request, say: Callable[[str], None]) -> tuple[Demand, bool]:
    """The demand, which some node now meets, and whether the cluster may grow.

    Unless `gpus` is set, it is for GPUs if the cluster has one or can start one.
    """
    execution, grows = request.execution, not Status.now().fixed
    first = Demand.of(execution, [{"GPU": 1}])
    refused = grows and not _obtain(first, request, say)
    if refused and (second := Demand.of(execution, nodes())) != first:
        _obtain(second, request, say)
    demand = Demand.of(execution, nodes())
    demand.check(nodes(), request.devices, "the cluster")
    return demand, grows
