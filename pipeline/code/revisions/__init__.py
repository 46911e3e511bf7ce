"""Names for what our code computes, which outlast the edits that leave its numbers alone.

`current.json` has two things for each module that a model may start from: the digest of its code,
with all that it imports, and the revision that this code is known to compute. Any other code, as
after an edit in a clone, is a revision of its own. Run this package to keep the file.
"""

import json
from functools import cache
from pathlib import Path

from symnets.own.home import SOURCE
from symnets.pipeline.code.fingerprint import code_digest

TRAINING = "symnets.pipeline.trials.running"
FILE = Path("symnets/pipeline/code/revisions/current.json")


@cache
def recorded(source: Path = SOURCE) -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = json.loads((source / FILE).read_bytes())
    return table


def revision(module: str, source: Path = SOURCE) -> str:
    digest, known = code_digest(module, source=source), recorded(source).get(module)
    return known["revision"] if known and known["code"] == digest else digest
