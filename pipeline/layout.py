"""Where a study's files lie, relative to the folder of `params.yaml`. `dvc.yaml` names the same."""

import filecmp
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path
    study: str
    out: Path | None = None  # for the report, in place of `reports/<study>`
    work: Path | None = None  # for the arrays and the results, in place of `root`

    @property
    def made(self) -> Path:
        return self.work or self.root

    @property
    def workspace(self) -> Path:
        """`root`, unless that is in the copy that `dvc exp run --temp` or `--queue` makes. The copy
        lacks what git ignores, and is deleted afterwards."""
        main, here = os.environ.get("DVC_ROOT"), self.root.resolve()
        if not main or not here.is_relative_to(Path(main, ".dvc").resolve()):
            return self.root
        copy = next(folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir())
        return main / here.relative_to(copy)

    @property
    def raw(self) -> Path:
        """Downloads. No DVC output, since DVC would delete files that were placed by hand."""
        return self.workspace / "data" / "raw"

    @property
    def sources(self) -> Path:
        return self.made / "data" / "sources" / f"{self.study}.json"

    @property
    def arrays(self) -> Path:
        return self.made / "data" / "prepared" / f"{self.study}.safetensors"

    @property
    def results(self) -> Path:
        return self.made / "results" / self.study

    @property
    def inspection(self) -> Path:
        return self.made / "results" / f"{self.study}.inspection.json"

    @property
    def report(self) -> Path:
        return self.out or self.root / "reports" / self.study

    @property
    def digests(self) -> Path:
        return self.made / "data" / "digests" / self.study

    @property
    def wandb(self) -> Path:
        return self.root / "wandb"

    def images(self, path: str) -> Path:
        """An experiment's own copy of them, if it has one that is not just their listing again."""
        own, main = (folder / Path(path).expanduser() for folder in (self.root, self.workspace))
        same = own != main and own.is_file() and main.is_file() and filecmp.cmp(own, main, False)
        return own if own.exists() and not same else main
