"""Work through a scheduler's tasks: in a loop in this process, or on Ray, through a driver."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from symnets.own.home import SOURCE, is_users
from symnets.pipeline.errors import UserError
from symnets.pipeline.executors import shipping
from symnets.pipeline.executors.availability import (
    describe_missing_ray,
    is_ray_installed,
    require_ray,
)
from symnets.pipeline.executors.environment import AUTH_MODE, auth_modes, private, without_proxy
from symnets.pipeline.executors.resources import Demand, Refused, Request, this_machine
from symnets.pipeline.params import Execution
from symnets.pipeline.study.scheduler import Scheduler
from symnets.pipeline.trials import gpus
from symnets.pipeline.trials.spec import Bench
from symnets.pipeline.trials.worker import work
from symnets.threads import WAIT_POLICY

_DRIVER = "symnets.pipeline.executors.driver"
_STOPPING_SECONDS = 60


def _python_path() -> str:
    """This process's, but for the user's folders: a model brings its own."""
    given = {str(SOURCE), *os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    folders = (str(Path(each).absolute()) for each in sys.path if each not in ("", "."))
    named = {str(Path(each).absolute()) for each in given if each}
    return os.pathsep.join(each for each in folders if each in named or not is_users(f"{each}/x"))


def _drive(scheduler: Scheduler, request: Request, scratch: str, settings: dict[str, str]) -> None:
    ours, theirs = Pipe()
    with theirs:
        driver = subprocess.Popen(
            [sys.executable, "-m", _DRIVER, str(theirs.fileno())],
            cwd=scratch,
            env={WAIT_POLICY: "PASSIVE", **os.environ, "PYTHONPATH": _python_path(), **settings},
            stdin=subprocess.PIPE,  # whose end tells it to stop, also if this process is killed
            pass_fds=[theirs.fileno()],
        )
    try:
        with suppress(EOFError, ConnectionError):  # the scheduler knows if it ended too soon
            ours.send(request)
            while isinstance(call := ours.recv(), tuple):
                answer = getattr(scheduler, call[0])(*call[1:])
                if call[0] == "take":
                    ours.send((answer, scheduler.idle))
                elif call[0] in ("claim", "prospects"):
                    ours.send(answer)
            raise call
    finally:
        ours.close()
        with suppress(subprocess.TimeoutExpired):
            driver.communicate(timeout=_STOPPING_SECONDS)
        driver.kill()


def drive(scheduler: Scheduler, request: Request, scratch: str) -> None:
    """Answer a driver's calls to the scheduler until it ends. It is a process of its own, so that
    this one, which may be a notebook with a Ray of its own, never imports Ray."""
    if not request.address:
        return _drive(scheduler, request, scratch, private(scratch))
    *first, last = (without_proxy() | {AUTH_MODE: mode} for mode in auth_modes())
    for settings in first:
        with suppress(Refused):
            return _drive(scheduler, request, scratch, settings)
    return _drive(scheduler, request, scratch, last)


def execute(scheduler: Scheduler, execution: Execution, load: Callable[[], Bench]) -> None:
    """Whether all went well is for the scheduler to say. `load` must pickle."""
    plan = scheduler.progress.plan
    if execution.address:
        require_ray("execution.address: a cluster")
    elif execution.executor != "serial" and not is_ray_installed():
        scheduler.say(f"Running the trials in the serial executor. {describe_missing_ray()}.")
        execution = execution.model_copy(update={"executor": "serial"})
    machine = this_machine(execution, plan.most_devices)
    demand = Demand.of(execution, [machine])
    if not execution.address:
        if execution.gpus != 0 and (fault := gpus.fault()):
            if execution.gpus:
                raise UserError(f"execution.gpus: {fault}")
            scheduler.say(f"Training on the CPU: {fault}.")
        demand.check([machine], plan.most_devices, "this machine")
    if execution.executor == "serial":
        bench = load()
        while task := scheduler.take(1, demand.cohort):
            for updates in work(task, bench, gpu=bool(demand.gpus)):
                for update in updates:
                    scheduler.hear(update)
        return
    with tempfile.TemporaryDirectory() as scratch:
        code = Path(scratch, "code") if execution.address else None
        files = shipping.stage_code(plan, code) if code else {}
        request = Request(
            execution, plan.most_devices, load, execution.address, machine, code, files
        )
        drive(scheduler, request, scratch)
