"""`symnets compare`: a whole study of a user's images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from symnets.pipeline.commands.workspace import Images, working
from symnets.pipeline.report import folder
from symnets.pipeline.report.result import Result
from symnets.pipeline.stages.run import run
from symnets.pipeline.study import defaults
from symnets.pipeline.waiting import waiting
from symnets.threads import limit_threads

WORK = ".work"


@limit_threads()
def compare(
    images: Images, models: Mapping[str, str] | None, out: Path, console: Console, **options: Any
) -> Result:
    """`options` are those of `defaults.comparison`. Run again, it trains only what is new."""
    folder.output(out, folder.STUDY).check(folder.FILES)
    with working(images, dataset := images.dataset(), out / WORK, console) as (info, study_of):
        if models is None:
            defaults.fetch_default_backbones(options["changes"], "models", defaults.FROM_SCRATCH)
            models = defaults.named(defaults.PRETRAINED)
        with waiting("Building the models", console):
            design = defaults.comparison(dataset, info, models, **options)
        console.print(f"Sizes {', '.join(map(str, design.sizes))}, with {design.seeds} seeds.")
        study = study_of(design, "compare")
        try:
            return run(study, console, images.name)
        finally:
            if not design.pictures:  # the arrays are the images, and lie within the report's folder
                study.layout.arrays.unlink(missing_ok=True)
