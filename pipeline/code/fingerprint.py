"""Digests of the code that decides a result, and of the files that it reads."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from symnets.own.home import SOURCE, is_users
from symnets.pipeline.code.essence import essence, statements
from symnets.pipeline.files.atomic import digest_of, digest_of_value, stamp

# What our code imports, but no number depends on.
_BYSTANDERS = re.compile(r"symnets\.(models|models\.pictures|pipeline\.api\..*)")


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "symnets"


def module_file(module: str, source: Path) -> Path | None:
    stem = source.joinpath(*module.split("."))
    files = (stem / "__init__.py", stem.parent / f"{stem.name}.py")
    return next((file for file in files if file.is_file()), None)


@lru_cache(512)
def _parse(text: bytes) -> tuple[str, tuple[tuple[int, str, str], ...]]:
    """The digest of the code's essence, and what it imports, as (level, module, name)."""
    imports = list[tuple[int, str, str]]()
    for node in statements(tree := ast.parse(text)):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.level, node.module or "", alias.name) for alias in node.names]
    return hashlib.sha256(essence(tree).encode()).hexdigest(), tuple(imports)


def _parsed(file: Path) -> tuple[str, tuple[tuple[int, str, str], ...]]:
    try:
        return _parse(file.read_bytes())
    except SyntaxError as error:
        raise ValueError(f"{file.name}: line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"{file.name}: it is nested too deeply") from None


@lru_cache(16_384)
def _stamped_digest(file: Path, _: object) -> str:
    return digest_of(file)


def file_digest(file: Path) -> str:
    """Of what Python code does, and of any other file's bytes."""
    if file.suffix == ".py":
        with suppress(ValueError):
            return _parsed(file)[0]
    small = file.stat().st_size < 1_000_000  # and so may be rewritten within a tick of the clock
    return digest_of(file) if small else _stamped_digest(file, stamp(file))


def _imported(file: Path, source: Path, members: bool) -> Iterator[str]:
    package = file.relative_to(source).parts[:-1]
    for level, module, name in _parsed(file)[1]:
        above = package[: max(0, len(package) - level + 1)] if level else ()
        whole = ".".join(filter(None, (*above, module)))
        child = ".".join(filter(None, (whole, name)))
        if module_file(child, source):
            yield child
        else:
            yield from (whole, child) if members else (whole,)


def _top(file: Path, source: Path) -> str:
    return file.relative_to(source).parts[0]


def closure(
    files: Iterable[Path], source: Path, ours: bool, members: bool = True
) -> tuple[list[Path], set[str]]:
    """`files` and what they import from `source`, at any depth, and the other modules named.

    Only `ours` may be in the project's packages. Their `__init__` files do nothing, and so do not
    count unless they are asked for, but a user's may do anything. With `members`, those
    names include `a.b` for `from a import b`, which may be a module too. From an installed
    package it does not go on to others.
    """
    seen, outside, waiting = set[Path](), set[str](), list(files)
    while waiting:
        if (file := waiting.pop()) in seen:
            continue
        seen.add(file)
        above = (
            source / folder / "__init__.py" for folder in file.relative_to(source).parents[:-1]
        )
        waiting += [] if ours else [each for each in above if each.is_file()]
        for module in filter(None, _imported(file, source, members)):
            followed = is_ours(module) == ours and not _BYSTANDERS.fullmatch(module)
            found = followed and module_file(module, source)
            if found and (
                ours or is_users(str(found)) or _top(found, source) == _top(file, source)
            ):
                waiting.append(found)
            else:
                outside.add(module)
    return sorted(seen), outside


@cache
def code_digest(*modules: str, source: Path = SOURCE) -> str:
    """Covers `modules` and all that they import from this project.

    So an edit to the alignment leaves a convnet's stored trials valid.
    """
    own = (module_file(m, source) for m in modules if is_ours(m))
    files = closure(filter(None, own), source, ours=True)[0]
    digests = [(file.relative_to(source).as_posix(), file_digest(file)) for file in files]
    return digest_of_value(digests)
