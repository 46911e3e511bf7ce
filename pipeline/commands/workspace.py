"""A user's images, prepared for a study that has no `params.yaml`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data import prepared
from symnets.pipeline.data.own import preparation
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.locks import locked
from symnets.pipeline.files.outputs import remove
from symnets.pipeline.layout import Layout
from symnets.pipeline.notes import show_notes
from symnets.pipeline.params import Dataset, Design, Execution, validated
from symnets.pipeline.study.definition import Study
from symnets.pipeline.waiting import waiting

if TYPE_CHECKING:
    from symnets.saved.predictor import Predictor

LOCK = "symnets.lock"


@dataclass(frozen=True)
class Images:
    """At a path, or already listed. Their trials go to `store`, or else beside their arrays."""

    source: Path | Listing
    group: str | None = None
    pixels: int | None = None
    store: Path | None = None
    whole: bool = False
    intensity_range: Sequence[float] | None = None
    unvalidated: bool = False  # so their own validation split trains too
    folds: int | None = 1  # with `None`, their number decides

    def dataset(self, **shares: Any) -> Dataset:
        path = self.source if isinstance(self.source, Path) else self.source.source
        values: dict[str, Any] = {
            "path": str(path),
            "group": self.group,
            "size": self.pixels,
            "whole": self.whole,
        }
        values |= {"intensity_range": self.intensity_range}
        folds = {} if self.folds is None else {"folds": self.folds}
        return validated(Dataset, values | folds | shares)

    def listing(self, labelled: bool | None = True) -> Listing:
        given = self.source
        found = list_source(given, labelled, self.group) if isinstance(given, Path) else given
        if self.unvalidated and "test" in found.splits:
            return replace(
                found, splits=[each.replace("validation", "train") for each in found.splits]
            )
        return found

    @property
    def name(self) -> str:
        return Path(str(self.dataset().path)).resolve().name

    def check_outside(self, out: Path) -> None:
        source = self.source
        is_folder = isinstance(source, Path) and source.is_dir()
        if is_folder and out.resolve().is_relative_to(Path(str(source)).resolve()):
            raise UserError(f"--out: {out} lies inside the images, {source}; choose another folder")


@contextmanager
def working(
    images: Images,
    dataset: Dataset,
    work: Path,
    console: Console,
    like: "Predictor | None" = None,
    needs_test: bool = True,
) -> Iterator[tuple[DatasetInfo, Callable[[Design, str], Study]]]:
    """Prepare them in `work`, a folder within the output, which one command at a time has.

    Gives their description, and a function from a design and a name to its study there.
    """
    images.check_outside(out := work.parent)
    layout = Layout(Path(), "study", out, work)
    execution = Execution(executor="auto", store=str(images.store or work / "store"))
    existing, lock = next(each for each in work.parents if each.exists()), work / LOCK
    with locked(lock, lambda: console.print(f"Waiting for another command that writes to {out}.")):
        try:
            with waiting("Reading the images", console):
                listing, shares = images.listing(), (dataset.validation, dataset.test)
                splits, info = preparation.prepare(
                    listing,
                    dataset.size,
                    shares,
                    like,
                    dataset.whole,
                    images.folds,
                    dataset.intensity_range,
                    needs_test,
                )
            dataset = dataset.model_copy(update={"folds": info.folds or 1})
            prepared.write(layout.arrays, splits, dataset, info)
            del splits, listing
            held = f"{info.validation:,} to validate, " if info.validation else ""
            counts = f"{info.train:,} to train, {held}{info.test:,} to test"
            if info.folds:
                counts = f"each is tested in one of {info.folds} folds"
            shape = "x".join(map(str, info.image_shape))
            show_notes(console, info.notes)
            console.print(f"{info.description} At {shape}: {counts}.")
            yield info, lambda design, where: Study(design, execution, layout, where)
        finally:
            remove(existing, [str(lock.relative_to(existing))])
