"""`symnets init`. Most files here are links to the project's own, and a wheel has their content."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from string import Template

from symnets.models import MODELS
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import write_atomically

_HERE, _EXAMPLE = Path(__file__).parent, "example.npz"
_IGNORED = ("/data/digests/", "/data/prepared/", "/data/raw/", "/data/sources/")
_IGNORED_TOO = ("/results/", "/store/", "/wandb/", "__pycache__/", ".env")
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def _own_study(folder: Path, data: Path | None, names: Sequence[str]) -> dict[str, bytes]:
    """The one that `compare` would run. Without `data`, a quick one of some rotated digits."""
    import numpy as np

    from symnets.pipeline.catalogue import DATASETS
    from symnets.pipeline.data import digits, making
    from symnets.pipeline.layout import Layout
    from symnets.pipeline.params import Dataset
    from symnets.pipeline.study import defaults

    files = {}
    if data:
        info = making.make(dataset := Dataset(path=str(data)), Layout(Path(), "mine"))[1]
        if not names:
            defaults.fetch_default_backbones({}, "models", defaults.FROM_SCRATCH)
        design = defaults.comparison(dataset, info, defaults.named(names or defaults.PRETRAINED))
    else:
        images, labels = digits.read_digits((), info := DATASETS["digits"]).test.take(slice(500))
        np.savez_compressed(content := io.BytesIO(), images=images, labels=labels)
        files[_EXAMPLE] = content.getvalue()
        models = defaults.named(names or defaults.FROM_SCRATCH)  # which need no download
        design = defaults.comparison(Dataset(path=_EXAMPLE), info, models, [100, 300], 2, 0.1)
    path = _EXAMPLE if not data else data if data.is_absolute() else os.path.relpath(data, folder)
    lines = []
    for name, each in design.models.items():
        grid = {key: values if values[1:] else values[0] for key, values in each.grid.items()}
        lines += [f"      {name}:", *[f"        sizes: {each.sizes}"] * bool(each.sizes)]
        lines.append(f"        grid: {json.dumps(grid)}".replace('"', ""))
    quoted, template = json.dumps(str(path), ensure_ascii=False), (_HERE / "study.txt").read_text()
    text = Template(template).substitute(vars(design), path=quoted, models="\n".join(lines))
    return files | {"params.yaml": text.encode()}


def init(
    folder: Path, data: Path | None = None, papers: bool = False, models: Sequence[str] = ()
) -> str:
    """Overwrites nothing. `dvc init` would send its analytics before they could be turned off."""
    if data and papers:
        raise UserError("give --data or --papers, not both")
    if unknown := [name for name in models if name not in MODELS or papers]:
        raise UserError(
            f"--models: {unknown[0]} must be one of {', '.join(MODELS)}, without --papers"
        )
    links = {"params.yaml": "papers.txt", "examples/e2cnn_model.py": "e2cnn_model.txt"}
    links = {"dvc.yaml": "stages.txt"} | (links if papers else {})
    for name in (*links, "params.yaml", *([] if data or papers else [_EXAMPLE])):
        if (folder / name).exists():
            raise UserError(f"{folder / name} is there already; choose another folder")
    files = {name: (_HERE / link).read_bytes() for name, link in links.items()}
    for name, content in (files | ({} if papers else _own_study(folder, data, models))).items():
        write_atomically(folder / name, content)
    if not (folder / ".dvc").exists():
        above = (folder.resolve(), *folder.resolve().parents)
        in_git = any((each / ".git").exists() for each in above)
        write_atomically(folder / ".dvc/config", _DVC_CONFIG + "    no_scm = true\n" * (not in_git))
        write_atomically(folder / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    with (folder / ".gitignore").open("a") as ignore:
        ignore.write("\n".join(["", *_IGNORED, *_IGNORED_TOO, ""]))
    own = "" if data or papers else f" To use your own images, name them in place of {_EXAMPLE}."
    return f"Ready. In {folder}, run `dvc repro`. The study is in params.yaml.{own}"
