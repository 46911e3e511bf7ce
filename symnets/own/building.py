"""The function that builds a user's model, from `file.py:build` or `module:name`."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from symnets.own import importing
from symnets.own.home import Home
from symnets.own.opening import leading

_MODULES: dict[str, tuple[ModuleType, list[str]]] = {}  # each with its `sys.path`
_ONE_AT_A_TIME = RLock()  # since importing and opening are changed for the whole process


def _execute(file: Path, name: str) -> ModuleType:
    loader = importing.SourceLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def resolve(builder: str, home: Home, revision: str | None = "") -> Callable[..., Any]:
    """Its code is run once for each `revision`, and always for `None`."""
    place, _, name = builder.rpartition(":")
    start = Path(home.folder, home.start).resolve()
    file = (start / place).resolve() if place.endswith(".py") else None

    @contextmanager
    def at_home(path: list[str]) -> Iterator[None]:
        beside = file.parent if file else start
        with _ONE_AT_A_TIME, importing.importing(home, beside, path), leading(home):
            yield

    identity = repr((start, place, revision, file and file.read_bytes()))
    key = "symnets_model_" + hashlib.sha256(identity.encode()).hexdigest()[:16]
    with _ONE_AT_A_TIME:
        if revision is None or key not in _MODULES:
            importing.forget()
            with at_home(path := list[str]()):
                module = _execute(file, key) if file else importlib.import_module(place)
            _MODULES[key] = module, path
        module, path = _MODULES[key]
    function = getattr(module, name)

    @wraps(function, updated=())
    def build(*arguments: Any, **options: Any) -> Any:
        with at_home(path):
            return function(*arguments, **options)

    return build
