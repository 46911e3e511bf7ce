"""What a file of Python does, as text that is the same under every version of Python.

Comments, docstrings, layout and the wording of errors, warnings and logs are left out.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_SPEAKS = re.compile(r"print|(warnings\.)?warn|_?log(ger|ging)?\.(debug|info|warning|error)", re.I)


def statements(node: ast.AST) -> Iterator[ast.AST]:
    """`ast.walk` without the expressions, which are most of a tree."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from statements(child)


def drop_docstrings(tree: ast.AST) -> None:
    for node in statements(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]


def _reads(node: ast.AST) -> Counter[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Load))


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str)
    )


def _effects(node: ast.AST) -> list[ast.expr]:
    """The calls and assignments within a message, which may do more than word it."""
    if isinstance(node, ast.Call | ast.NamedExpr):
        return [node]
    return [found for child in ast.iter_child_nodes(node) for found in _effects(child)]


def _drop_message_variables(function: ast.FunctionDef) -> None:
    """Text that is given a name only to be raised."""
    own = list(statements(function))
    for node in own:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if _is_text(node.value):
                raised = sum(_reads(each)[name] for each in own if isinstance(each, ast.Raise))
                if raised and raised == _reads(function)[name]:
                    node.value = ast.Constant("")


def _drop_messages(tree: ast.AST) -> None:
    for node in statements(tree):
        match node:
            case ast.FunctionDef():
                _drop_message_variables(node)
            case ast.Raise(exc=ast.Call() as error):
                error.args, error.keywords = [], []
            case ast.Assert():
                node.msg = None
            case ast.Expr(
                value=ast.Call(func=ast.Name() | ast.Attribute(value=ast.Name())) as call
            ):
                if _SPEAKS.fullmatch(ast.unparse(call.func)):
                    call.args = [found for each in call.args for found in _effects(each)]


def _text(node: Any) -> str:
    """Fields that are empty or unset are left out, since new versions of Python add some."""
    if isinstance(node, list):
        return f"[{','.join(map(_text, node))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # whose literal parts each version cuts up differently
        runs = groupby(node.values, lambda part: isinstance(part, ast.Constant))
        parts: Any = ((plain, list(run)) for plain, run in runs)
        texts = ("".join(p.value for p in run) if plain else run for plain, run in parts)
        return "f" + _text([each for each in texts if each])
    if isinstance(node, ast.AST):
        fields = (
            (name, value)
            for name, value in sorted(ast.iter_fields(node))
            if value is not None and value != [] and (value or name != "is_lazy")
        )
        return f"{type(node).__name__}({','.join(f'{k}={_text(v)}' for k, v in fields)})"
    return ascii(node)


def essence(tree: ast.AST) -> str:
    """The tree is changed."""
    drop_docstrings(tree)
    _drop_messages(tree)
    return _text(tree)
