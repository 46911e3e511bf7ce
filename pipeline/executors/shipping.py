"""Copy out what a cluster needs. Files are chosen by name, so nothing else can come along."""

from pathlib import Path

from symnets.backbones import sources
from symnets.own.home import FOLDERS, SOURCE
from symnets.pipeline.study.plan import Plan


def _write(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)


def stage_code(plan: Plan, target: Path) -> dict[str, bytes]:
    """This library's Python files, and those of the users' models.

    Gives the models' other files and their backbones, by their place in `target`. They go with
    the arrays, since weights may be more than Ray takes as code.
    """
    for folder in FOLDERS:
        for file in folder.rglob("*.py"):
            _write(target / file.relative_to(SOURCE), file.read_bytes())
    files = {f"{c.shipped}/{name}": each for c in plan.codes for name, each in c.contents().items()}
    for name in [name for name in files if name.endswith(".py")]:
        _write(target / name, files.pop(name))
    return files | sources.copies(each for code in plan.codes for each in code.backbones)
