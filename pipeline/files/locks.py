"""Wait for other commands that use the same files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Whoever holds the lock may remove it, and its folder."""
    lock, waiting = FileLock(path), False
    while not lock.is_locked:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=waiting)
        except Timeout:
            on_wait()
            waiting = True
        except FileNotFoundError:
            if not waiting:
                raise
    try:
        yield
    finally:
        lock.release()
