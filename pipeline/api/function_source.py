"""Reconstruct a module's source for a function or class that was defined in a notebook or script.

Unlike a pickle, the source runs under any version of Python.
"""

import ast
import dis
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from symnets.own.home import is_users

ENTRY_POINT = "symnets_builder"
_HEADER = '"""The source of a model\'s builder, written by symnets."""'
_MAX_LITERAL_LENGTH = 100_000

_Definition = ast.FunctionDef | ast.ClassDef | ast.Lambda


def _is_user_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return (
        name == "__main__"
        or name not in sys.modules
        or bool(file and is_users(str(Path(file).absolute())))
    )


def _list_functions(value: FunctionType | type) -> list[FunctionType]:
    """Return the function itself, or the methods that are written in the class's body."""
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = (
        inspect.unwrap(getattr(member, "fget", member))
        for member in members
        if callable(getattr(member, "fget", member))
    )
    return [
        function
        for function in functions
        if isinstance(function, FunctionType)
        and function.__module__ == value.__module__
        and function.__name__ not in ("__annotate__", "__annotate_func__")
        and linecache.getlines(function.__code__.co_filename)
    ]


def _find_definition(value: FunctionType | type, function: FunctionType) -> _Definition:
    """Return the node that defines `value`. `inspect.getsource` finds no class in a notebook, so a
    class is located by `function`, one of its methods."""
    code = function.__code__
    nodes: list[_Definition] = []
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, _Definition) and getattr(node, "name", "<lambda>") == (
            value.__name__ if isinstance(value, type) else code.co_name
        ):
            first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if first_line <= code.co_firstlineno <= (node.end_lineno or 0):
                nodes.append(node)
    if len(nodes) != 1:
        raise ValueError("its source was not found")
    return nodes[0]


def _list_free_names(node: ast.AST) -> list[str]:
    """Return the names that `node` reads from outside itself."""

    def walk_code(code: Any) -> Iterator[str]:
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield instruction.argval
        for constant in filter(inspect.iscode, code.co_consts):
            yield from walk_code(constant)

    return list(dict.fromkeys(walk_code(compile(ast.unparse(node), "<model>", "exec"))))


def _get_namespace(functions: list[FunctionType]) -> dict[str, Any]:
    namespace = dict(functions[0].__globals__)
    for function in functions:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the cell is empty
                namespace[name] = cell.cell_contents
    return namespace


class _SourceWriter:
    """Collects statements that bind names to values, each after those that it depends on."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.statements: list[str] = []
        self.omissions: list[str] = []

    def bind_name(self, name: str, value: Any) -> None:
        if name in self.values:
            if self.values[name] is not value:
                self.omissions.append(f"{name} (two values have that name)")
            return
        self.values[name] = value
        try:
            self.statements.append(self._write_statement(name, value))
        except (ValueError, SyntaxError) as error:
            self.omissions.append(f"{name} ({error})")

    def _write_statement(self, name: str, value: Any) -> str:
        if isinstance(value, ModuleType):
            if _is_user_module(value.__name__):
                raise ValueError("a module that is not installed")
            return f"import {value.__name__} as {name}"
        if isinstance(value, partial):
            self.bind_name("functools", sys.modules["functools"])
            parts = {"function": value.func, "args": value.args, "keywords": value.keywords}
            for suffix, part in parts.items():
                self.bind_name(f"{name}_{suffix}", part)
            return f"{name} = functools.partial({name}_function, *{name}_args, **{name}_keywords)"
        module, attribute = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        if isinstance(value, FunctionType | type) and _is_user_module(module):
            return self._write_definition(name, value)
        if (
            isinstance(attribute, str)
            and getattr(sys.modules.get(module), attribute, self) is value
        ):
            return f"from {module} import {attribute} as {name}"
        with suppress(ValueError, SyntaxError):
            text = repr(value) if type(value).__module__ == "builtins" else ""
            if len(text) <= _MAX_LITERAL_LENGTH and ast.literal_eval(text) == value:
                return f"{name} = {text}"
        raise ValueError(f"a {type(value).__name__}, which has no source")

    def _write_definition(self, name: str, value: FunctionType | type) -> str:
        if not (functions := _list_functions(value)):
            raise ValueError("its source was not found")
        node = _find_definition(value, functions[0])
        defined_name = getattr(node, "name", name)
        if defined_name != name:
            self.bind_name(defined_name, value)
            return f"{name} = {defined_name}"
        if isinstance(value, FunctionType):
            self._freeze_defaults(name, node, functions[0])
        namespace = _get_namespace(functions)
        for free_name in _list_free_names(node):
            if free_name in namespace and not free_name.startswith("__"):
                self.bind_name(free_name, namespace[free_name])
        return (
            f"{name} = {ast.unparse(node)}" if isinstance(node, ast.Lambda) else ast.unparse(node)
        )

    def _freeze_defaults(self, name: str, node: Any, function: FunctionType) -> None:
        """Replace each default's expression by its value: a variable in it may have changed."""

        def freeze_default(parameter: str, expression: ast.expr, value: Any) -> ast.expr:
            if isinstance(expression, ast.Constant):
                return expression
            self.bind_name(default_name := f"_{name}_{parameter}", value)
            return ast.Name(default_name)

        arguments, defaults = node.args, function.__defaults__ or ()
        positional = [*arguments.posonlyargs, *arguments.args][-len(defaults) :]
        arguments.defaults = [
            freeze_default(parameter.arg, expression, value)
            for parameter, expression, value in zip(
                positional, arguments.defaults, defaults, strict=False
            )
        ]
        arguments.kw_defaults = [
            expression
            and freeze_default(
                parameter.arg, expression, (function.__kwdefaults__ or {})[parameter.arg]
            )
            for parameter, expression in zip(
                arguments.kwonlyargs, arguments.kw_defaults, strict=True
            )
        ]


def write_source(builder: Any) -> str:
    """Return a module that defines `builder` as `ENTRY_POINT`, with all that it refers to.

    If it refers to a value that cannot be written as source, such as a tensor, the module is only
    for reading: it begins by raising an `ImportError` that names the value.
    """
    writer = _SourceWriter()
    writer.bind_name(ENTRY_POINT, builder)
    cause = f"its source lacks {', '.join(writer.omissions)}"
    guard = [f"raise ImportError({cause!r})"] if writer.omissions else []
    return "\n\n".join([_HEADER, *guard, *writer.statements]) + "\n"
