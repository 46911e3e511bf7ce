import io
import re
import time

import pytest
from rich.console import Console

from symnets.pipeline import waiting as module
from symnets.pipeline.waiting import counting, waiting


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(module, "_TICK", 0.005)
    monkeypatch.setattr(module, "_FIRST_SILENCE", 0.02)


@pytest.mark.parametrize(
    ("interactive", "shown"),
    [(False, r"Reading: 1 of 3, \d+ s so far"), (True, r"Reading: .* 1/3")],
)
def test_a_long_wait_shows_how_far_it_has_got(interactive, shown):
    console = Console(file=(log := io.StringIO()), force_interactive=interactive)
    deadline = time.monotonic() + 30
    with waiting("Reading", console):
        for item in counting("abc"):
            while item == "b" and not re.search(shown, log.getvalue()):
                assert time.monotonic() < deadline, log.getvalue()
                time.sleep(0.005)
    assert ("\r" in log.getvalue()) == interactive


def test_quick_or_quiet_work_shows_nothing(monkeypatch):
    log = io.StringIO()
    with waiting("Reading", Console(file=log, quiet=True, force_interactive=True)):
        time.sleep(0.1)
    monkeypatch.setattr(module, "_FIRST_SILENCE", 60)
    with waiting("Reading", Console(file=log)):
        time.sleep(0.05)
    assert not log.getvalue()
