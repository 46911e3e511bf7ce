"""Show that a long piece of work is getting on."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

from rich.console import Console
from tqdm import tqdm

_TICK, _FIRST_SILENCE, _LONGEST_SILENCE = 0.5, 2.0, 60.0  # seconds
_UNCOUNTED = "{desc}: {elapsed}"


class Wait:
    """A bar in a terminal or a notebook. A log gets a line after each silence, and those grow, so
    that it stays short. Quick work shows nothing. Close it afterwards."""

    def __init__(self, what: str, console: Console, unit: str = "it") -> None:
        self.what, self.console, self.unit = what, console, unit
        self.done, self.total = 0, 0
        self._start = self._spoke = time.monotonic()
        self._silence, self._ended, self._lock = _FIRST_SILENCE, threading.Event(), threading.Lock()
        self._bar: tqdm | None = None
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self.console.quiet and not self._ended.wait(_TICK):
            with self._lock:
                if self.console.is_interactive:
                    self._draw()
                elif (now := time.monotonic()) > self._spoke + self._silence:
                    count = f"{self.done:,} of {self.total:,}, " * bool(self.total)
                    self.console.out(f"{self.what}: {count}{now - self._start:.0f} s so far")
                    self._spoke, self._silence = now, min(2 * self._silence, _LONGEST_SILENCE)

    def _draw(self) -> None:
        if self._bar is None and time.monotonic() > self._start + _FIRST_SILENCE:
            look = {"desc": self.what, "unit": self.unit, "leave": False, "smoothing": 0}
            self._bar = tqdm(file=self.console.file, initial=self.done, **look)
            self._bar.start_t -= _FIRST_SILENCE
        if self._bar is not None:
            self._bar.n, self._bar.total = self.done, self.total or None
            self._bar.bar_format = None if self.total else _UNCOUNTED
            self._bar.refresh()

    def say(self, line: str) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.clear()
            self.console.out(line)
            self._spoke = time.monotonic()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
        if self._bar is not None:
            self._bar.close()


_CURRENT = ContextVar[Wait | None]("wait", default=None)


@contextmanager
def waiting(what: str, console: Console) -> Iterator[None]:
    with closing(Wait(what, console)) as wait:
        token = _CURRENT.set(wait)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def counting[Item](items: Collection[Item]) -> Iterator[Item]:
    """Whoever is `waiting` is shown how many of them are done."""
    wait = _CURRENT.get()
    for done, item in enumerate(items):
        if wait:
            wait.done, wait.total = done, len(items)
        yield item
    if wait:
        wait.done = wait.total = 0
