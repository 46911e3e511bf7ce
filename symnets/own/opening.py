"""Notice the files that a user's model opens, and lead it to their copies as it is built."""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from symnets.own.home import Home, is_users, spellings, whole

# Functions that take a path first. These open it in Rust or C++, where no audit hook sees it.
_NATIVE = (
    *("safetensors:safe_open", "safetensors.torch:safe_open", "safetensors.numpy:safe_open"),
    "torch:load",
)
_PYTHONS = (
    *("builtins:open", "io:open", "io:open_code", "_io:open_code"),
    *("os:stat", "os:listdir", "os:scandir"),
)
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

_OPENED: ContextVar[dict[str, bool] | None] = ContextVar("opened", default=None)
_CALLER = ContextVar("caller", default=f"{__package__}.building")  # the module that runs the model
_LEAD: ContextVar[Callable[[str], str | None] | None] = ContextVar("lead", default=None)


def _is_the_models(frame: FrameType | None) -> bool:
    """Not a library reading its settings as it is imported, nor source read for a traceback."""
    while frame:
        file = frame.f_code.co_filename
        if frame.f_globals.get("__name__") == "linecache":
            return False
        if not file.startswith("<") and is_users(file):
            return True
        if frame.f_code.co_name == "<module>" or frame.f_globals.get("__name__") == _CALLER.get():
            return False
        frame = frame.f_back
    return False


def _note(path: str, writes: bool) -> None:
    if (opened := _OPENED.get()) is None:
        return
    token = _OPENED.set(None)  # looking may itself open something
    try:
        if Path(path).parent.name == "__pycache__" and path.endswith(".pyc"):
            path = str(Path(path).parents[1] / f"{Path(path).name.partition('.')[0]}.py")
        if is_users(str(whole(path))) and _is_the_models(sys._getframe(1)):
            opened[path] = opened.get(path, False) or writes
    finally:
        _OPENED.reset(token)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _OPENED.get() is not None and not isinstance(arguments[0], int):
        _note(os.fsdecode(arguments[0]), bool(arguments[2] & _WRITES))


def _intercepted(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """It does nothing outside a model's building, so a module may go on holding it."""

    @wraps(function)
    def intercepted(*arguments: Any, **options: Any) -> Any:
        key = next((key for key in ("file", "filename", "f", "path") if key in options), None)
        path = arguments[0] if arguments else options.get(key or "")
        mode = (*arguments[1:], options.get("mode", "r"))[0] if name.endswith(":open") else "r"
        if isinstance(path, str | os.PathLike) and (text := os.fsdecode(path)) and "r" in mode:
            if name in _NATIVE:
                _note(text, writes=False)
            if (lead := _LEAD.get()) and options.get("dir_fd") is None and (copy := lead(text)):
                if arguments:
                    return function(copy, *arguments[1:], **options)
                return function(**options | {str(key): copy})
        return function(*arguments, **options)

    return intercepted


@contextmanager
def _intercepting(names: Sequence[str], variable: ContextVar[Any], value: object) -> Iterator[None]:
    with ExitStack() as stack:
        for name in names:
            place, _, attribute = name.partition(":")
            function = getattr(module := pkgutil.resolve_name(place), attribute)
            stack.callback(setattr, module, attribute, function)
            setattr(module, attribute, _intercepted(function, name))
        stack.callback(variable.reset, variable.set(value))
        yield


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # which can never be removed


@contextmanager
def noticing(caller: str | None = None) -> Iterator[dict[str, bool]]:
    """Fills in each path that this thread opens for a user's code, and whether that wrote to it.

    `caller` names the module that runs that code, if not through its builder.
    """
    _listen()
    opened: dict[str, bool] = {}
    token = _CALLER.set(caller or _CALLER.get())
    try:
        with _intercepting(_NATIVE, _OPENED, opened):
            yield opened
    finally:
        _CALLER.reset(token)


@contextmanager
def leading(home: Home) -> Iterator[None]:
    """A path that named a file where the model was planned now opens that file in `home`."""
    root, reads = Path(home.folder).resolve(), dict(home.reads)

    def lead(path: str) -> str | None:
        if Path(path).is_relative_to(root) and os.path.lexists(path):  # as from `__file__`
            return None
        return next((str(root / reads[each]) for each in spellings(path) if each in reads), None)

    with _intercepting((*_NATIVE, *_PYTHONS) if reads else (), _LEAD, lead):
        yield
