"""Python's collector walks the objects of large libraries again and again, and finds nothing."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 50_000  # between collections


def _skip_final_collection() -> None:
    """It takes over a second. Without it Triton's bindings print a leak report as the process
    ends, so by then the standard error stream leads nowhere."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def collect_rarely() -> None:
    """For a process that is ours. It saves a quarter of the time to import torch and Lightning."""
    gc.set_threshold(_ALLOCATIONS)
    atexit.register(_skip_final_collection)


@contextmanager
def uncollected() -> Iterator[None]:
    restore = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        restore()
