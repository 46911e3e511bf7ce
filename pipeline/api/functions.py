"""A model that is a function or class in a notebook or a script, as a file like any other model's.

It has no source that another process could import, so it is pickled, with all that it uses of the
user's own. The same code gives the same bytes, and so finds its stored trials. Its source is
written beside the pickle, for other versions of Python.
"""

import dis
import hashlib
import io
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

from symnets.own.home import is_users
from symnets.pipeline.api.function_source import ENTRY_POINT, write_source
from symnets.pipeline.code.fingerprint import is_ours
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import write_atomically
from symnets.saved.loading import FUNCTION_PICKLE
from symnets.signatures import get_annotations, get_signature

_FILE = '''"""Written by symnets, for a model that was defined in a notebook or a script."""

import functools, pathlib, pickle, sys

CONTENT = pathlib.Path(__file__).with_name("{pickle_name}").read_bytes()
SOURCE = pathlib.Path(__file__).with_name("{source_name}").read_bytes()


def imports():  # never called: they count as its code
    {imports}


if sys.version_info[:2] == {version}:

    @functools.wraps(pickle.loads(CONTENT)[0], assigned=("__name__", "__doc__"), updated=())
    def build(*arguments, **options):
        """From a new copy each time, so that no trial trains what another one uses."""
        return pickle.loads(CONTENT)[0](*arguments, **options)

    build.__signature__ = pickle.loads(CONTENT)[1]
else:  # a pickled function loads only under its own minor version of Python
    exec(compile(SOURCE, "{source_name}", "exec"), namespace := {{"__name__": __name__}})
    build = namespace["{entry_point}"]
'''
_SOURCE_NAME = "function.source.py"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between processes: addresses and random names."""

    imports: set[str]
    cleanup: ExitStack

    def _dynamic_function_reduce(self, function: Any) -> Any:
        """cloudpickle evaluates deferred annotations, which raises if one has an undefined name."""
        if annotate := getattr(function, "__annotate__", None):
            self.cleanup.callback(setattr, function, "__annotate__", annotate)
            function.__annotations__ = get_annotations(function)
        return super()._dynamic_function_reduce(function)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            names = (each for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME")
            self.imports |= {each.argval for each in names if each.argval}
        elif isinstance(value, ModuleType | FunctionType | type):  # so that our revisions count
            module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
            self.imports |= {module} if is_ours(module) else set()
        if isinstance(value, torch.storage.TypedStorage):  # which torch names by its address
            torch.save(value, content := io.BytesIO())
            return partial(torch.load, weights_only=False), (io.BytesIO(content.getvalue()),)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # With its tracking name, unpickling here would rewrite the user's own class.
            return reduced[0], (*reduced[1][:-2], None, reduced[1][-1]), *reduced[2:]
        return reduced


def as_file(function: Callable[..., Any], folder: Path) -> str:
    """Write it within `folder`, and give `file.py:build`. The file is called after the function."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    pickler = _Pickler(content := io.BytesIO())
    pickler.imports, registered = set(), cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        pickler.cleanup = stack
        for key, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if (
                file
                and key == module.__name__
                and key not in registered
                and is_users(str(Path(file).absolute()))
            ):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickler.dump((function, get_signature(function)))
        except Exception as error:
            raise UserError(
                f"models: {name} cannot be copied to where it trains ({error}); put it in a file, "
                "and give file.py:build"
            ) from None
    imports = "; ".join(f"import {each}" for each in sorted(pickler.imports)) or "pass"
    source = write_source(function)
    folder /= hashlib.sha256(content.getvalue() + source.encode()).hexdigest()[:16]
    file = folder / f"{re.sub(r'[^A-Za-z0-9_]+', '', name) or 'model'}.py"
    write_atomically(folder / FUNCTION_PICKLE, content.getvalue())
    write_atomically(folder / _SOURCE_NAME, source)
    names = {
        "pickle_name": FUNCTION_PICKLE,
        "source_name": _SOURCE_NAME,
        "entry_point": ENTRY_POINT,
    }
    write_atomically(file, _FILE.format(version=sys.version_info[:2], imports=imports, **names))
    return f"{file}:build"
