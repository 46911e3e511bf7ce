"""The process that drives Ray for a search: it starts a private one, or joins a cluster."""

import logging
import os
import signal
import socket
import sys
import threading
from contextlib import chdir, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from symnets.backbones.sources import COPIES
from symnets.pipeline.errors import TOKEN_ADVICE, UserError
from symnets.pipeline.executors.resources import Demand, Refused, Request
from symnets.pipeline.garbage import collect_rarely
from symnets.pipeline.trials.spec import Bench

_PATIENCE = 20  # seconds
_OBJECT_STORE_BYTES = 400_000_000  # beyond the data: room for the weights on their way home


def _start(request: Request, bench: Bench) -> None:
    import ray

    size = sum(array.nbytes for array in bench.data.arrays().values())
    ray.init(
        address="local",
        num_cpus=int(request.machine["CPU"]),
        num_gpus=int(request.machine["GPU"]),
        object_store_memory=size + _OBJECT_STORE_BYTES,
        include_dashboard=False,
        logging_level=logging.ERROR,
    )


def _join(request: Request, address: str) -> None:
    import ray
    from ray.exceptions import AuthenticationError

    code: Any = request.code and {"working_dir": str(request.code)}
    try:
        host, _, port = address.rpartition(":")
        if port.isdecimal():  # Ray would try a dead address for many minutes, and say nothing
            socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()
        ray.init(address, runtime_env=code, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError:
        raise Refused(f"execution.address: the cluster refused us; {TOKEN_ADVICE}") from None
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"execution.address: cannot join {address}: {cause}") from None


def _search(scheduler: Connection) -> None:
    import ray

    from symnets.pipeline.executors import autoscaler, features, tune

    request: Request = scheduler.recv()
    with chdir(request.folder):
        bench = request.load()
    if request.code:
        bench = replace(bench, shipped=True, files=request.files)
    try:
        if request.address:
            _join(request, request.address)
            demand, grows = autoscaler.settle(request, lambda line: scheduler.send(("say", line)))
        else:
            _start(request, bench)
            demand, grows = Demand.of(request.execution, [request.machine]), False
        if bench.features and any(name.startswith(f"{COPIES}/") for name in bench.files):
            bench = replace(bench, features=features.Shared(bench.features))
        tune.run(scheduler, request, bench, demand, grows)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ray.shutdown()


def _stop_with_the_search() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGINT)


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes from the terminal, and then again
    raise KeyboardInterrupt


def main() -> None:
    collect_rarely()
    scheduler = Connection(int(sys.argv[1]))
    os.set_inheritable(scheduler.fileno(), False)
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        signal.signal(signal.SIGINT, _interrupt)
        threading.Thread(target=_stop_with_the_search, daemon=True).start()
        try:
            _search(scheduler)
        except (UserError, OSError, MemoryError) as error:
            scheduler.send(error)
    sys.stdout.flush()
    os._exit(0)  # the search waits, and an orderly exit with Ray loaded takes half a second


if __name__ == "__main__":
    main()
