"""The code digests under which symnets 0.1 stored trials, for code that still gives its numbers.

They hashed `ast.unparse` of the source, so there is one for each way that Pythons have done that.
`released.json` has those of the built-in `models`, and of the `libraries` that a user's model saw:
the training, with any of the documented modules that are not `within` another of them.
"""

import ast
import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from symnets.pipeline.code.essence import drop_docstrings

REVISION = "0.1.0"


@cache
def _table() -> Any:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def models() -> dict[str, list[str]]:
    """The digests of each built-in model's module."""
    digests: dict[str, list[str]] = _table()["models"]
    return digests


def of_users_model(files: Sequence[Path], folder: Path, imported: set[str]) -> list[str]:
    """For the `files` in `folder`, which have `imported` those of our modules."""
    within = _table()["within"]
    outermost = imported - {inner for module in imported for inner in within.get(module, ())}
    texts = []
    for file in files:
        drop_docstrings(tree := ast.parse(file.read_bytes()))
        texts.append((file.relative_to(folder).as_posix(), ast.unparse(tree)))
    own = hashlib.sha256(repr(texts).encode()).hexdigest()
    libraries = _table()["libraries"].get(" ".join(sorted(outermost)), ())
    return [hashlib.sha256((library + own).encode()).hexdigest() for library in libraries]
