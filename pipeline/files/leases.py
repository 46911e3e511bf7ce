"""Wait for other machines that use the same files under a URL, where nothing can be locked.

A holder keeps rewriting a file of its own. One that has stopped changing was left by a machine that
is gone, so no two clocks need agree.
"""

import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import digest_of_value
from symnets.pipeline.files.remote import Remote

BEAT_SECONDS = 5.0
_MISSED_BEATS = 8


@contextmanager
def leased(remote: Remote, folder: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lock in `remote.beside` first. Then a file of our own name can only be a leftover."""
    own = f"{folder}/{digest_of_value((socket.gethostname(), remote.beside.absolute()))[:16]}"
    first_seen: dict[tuple[str, bytes], float] = {}

    def beat() -> None:
        remote.write(own, uuid.uuid4().hex.encode())

    def is_held(name: str) -> bool:
        with suppress(FileNotFoundError):
            since = first_seen.setdefault((name, remote.read(name)), time.monotonic())
            if time.monotonic() - since < _MISSED_BEATS * BEAT_SECONDS:
                return True
            remote.remove(name)
        return False

    def is_taken() -> bool:
        return sum(map(is_held, remote.names(folder) - {own})) > 0

    def keep() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(UserError):  # the holder learns of it when it next writes
                beat()

    beat()
    while is_taken():  # each writes before it looks, so of two that come at once, one sees both
        remote.remove(own)
        on_wait()
        time.sleep(random.uniform(0, BEAT_SECONDS))
        while is_taken():
            time.sleep(BEAT_SECONDS)
        beat()
    ended, keeper = threading.Event(), threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
        with suppress(UserError):  # it will lapse
            remote.remove(own)
