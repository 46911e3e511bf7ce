"""The number of CPU threads to use, and a wait policy under which idle threads do not spin."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

WAIT_POLICY = "OMP_WAIT_POLICY"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def get_cpu_budget() -> int:
    """Return the CPU count that the affinity mask, the cgroup quota and the environment allow."""
    from joblib import cpu_count

    # OMP_NUM_THREADS may list a count for each nesting level.
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return int(min([cpu_count(), *limits]))


def get_thread_count() -> int:
    """Return the CPU budget, or the value of `torch.set_num_threads` if that is smaller."""
    import torch

    return min(get_cpu_budget(), torch.get_num_threads())


@contextmanager
def _suppress_spin_waiting() -> Iterator[None]:
    """Make OpenMP threads sleep while they wait, after torch has been imported.

    libgomp reads `OMP_WAIT_POLICY` only when it is loaded. But it lowers its spin count from
    300,000 to 100 while it manages more threads than there are CPUs (see `GOMP_SPINCOUNT` in its
    manual). So a background thread keeps an idle team of that size.
    """
    import torch

    library = ctypes.CDLL(torch._C.__file__)  # symbols are looked up in its dependencies too
    is_started, is_finished = threading.Event(), threading.Event()

    def hold_idle_team() -> None:
        try:
            library.GOMP_parallel(library.getpid, None, (os.cpu_count() or 1) + 1, 0)
        finally:
            is_started.set()
        is_finished.wait()

    thread = threading.Thread(target=hold_idle_team, daemon=True)
    thread.start()
    is_started.wait()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()


@contextmanager
def limit_threads() -> Iterator[None]:
    """Run torch within the CPU budget and, unless the user has set a wait policy, without
    spinning. The previous settings are restored afterwards."""
    import torch

    with ExitStack() as stack:
        if (thread_count := get_thread_count()) < torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(thread_count)
        has_libgomp = sys.platform == "linux" and torch.backends.openmp.is_available()
        if thread_count > 1 and has_libgomp and WAIT_POLICY not in os.environ:
            stack.enter_context(_suppress_spin_waiting())
        yield
