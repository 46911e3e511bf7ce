"""`symnets symmetry`."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from symnets.backbones.sources import CONVNET
from symnets.pipeline.commands.workspace import Images
from symnets.pipeline.data.census import census
from symnets.pipeline.data.own import preparation
from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.notes import warn_of_notes
from symnets.pipeline.report import folder, symmetries, templates
from symnets.pipeline.report.result import SymmetryResult
from symnets.pipeline.stages.advising import symmetries_of
from symnets.pipeline.study import defaults
from symnets.pipeline.waiting import waiting
from symnets.threads import limit_threads

TABLE, MOST_LABELS = "symmetry.csv", 1_000


@limit_threads()
def symmetry(
    images: Images, backbone: str | None, out: Path | None, console: Console
) -> SymmetryResult:
    """On all the labels but those of a source's own test split."""
    if output := out and folder.output(out, folder.SYMMETRY):
        output.check([TABLE])
    with waiting("Reading the images", console):
        dataset, listing = images.dataset(), replace(images, unvalidated=True).listing().parted()[0]
        data, info = preparation.prepare(
            listing,
            dataset.size,
            (0, 0),
            whole=dataset.whole,
            intensity_range=dataset.intensity_range,
        )
    notes = [*info.notes, census(info.names, data.train.labels)]
    notes += [f"Left out, as the test split: {info.test:,} images."] * bool(info.test)
    console.print(*notes, sep="\n")
    warn_of_notes(info.notes)
    name = next(iter(defaults.backbones(backbone, [CONVNET], console)), None)
    with waiting("Looking for the symmetry", console):
        found = symmetries_of(data.train, data.clusters, info.names, name, MOST_LABELS)
    table, verdicts = symmetries.table(found), symmetries.verdicts(found)
    title, arguments = f"The symmetry of {images.name}", (found, symmetries.shown(found))
    page = templates.advice(title, notes, verdicts, "symmetry", *arguments)
    if output:
        output.write({TABLE: to_csv(table), folder.PAGE: page})
    confuses = {each.transform: each.confuses for each in found.effects if each.confuses}
    return SymmetryResult(
        table=table, group=symmetries.group(found), confuses=confuses, verdicts=verdicts, page=page
    )
