"""`symnets train`: one model, saved. It is a study of one cell, so it resumes like a search."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from symnets.backbones import sources
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.commands.predict import open_model
from symnets.pipeline.commands.start import start_of
from symnets.pipeline.commands.train_error import (
    MIN_CLASS_SIZE,
    Finals,
    describe_cross_validated_error,
    describe_test_error,
    format_no_error,
    has_small_classes,
)
from symnets.pipeline.commands.workspace import LOCK, Images, working
from symnets.pipeline.data import making, prepared
from symnets.pipeline.data.own.preparation import FOLDS
from symnets.pipeline.data.training_images import ImageRecorder
from symnets.pipeline.errors import UserError
from symnets.pipeline.executors.resources import load_bench
from symnets.pipeline.files.locks import locked
from symnets.pipeline.files.models import check_free, write_model
from symnets.pipeline.files.outputs import remove
from symnets.pipeline.notes import enable_warnings
from symnets.pipeline.params import NAME, Design, load, validated
from symnets.pipeline.stages import search
from symnets.pipeline.study import defaults
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.export import describe
from symnets.pipeline.study.grid import Start
from symnets.pipeline.study.plan import Plan, Row, make_plan
from symnets.pipeline.trials.spec import Task
from symnets.pipeline.trials.worker import work
from symnets.pipeline.waiting import waiting
from symnets.saved.description import Description
from symnets.threads import get_thread_count, limit_threads

HELD_OUT = 0.1  # of a user's images, for validation and again for the test
_MOST_THREADS = 8
_STORED = re.compile(
    r"[0-9a-f]{32}\.(json|safetensors|checkpoint|features)|[0-9a-f]{16}\.lock|\.[0-9a-f]{32}\.tmp"
)


@dataclass(frozen=True)
class Options:
    """`start` is a saved model to go on from. `trainer` has Lightning's callbacks and logger."""

    out: Path
    model: str | None = None
    size: int | None = None
    devices: int = 1
    changes: dict[str, Any] = field(default_factory=dict)
    start: Path | None = None
    trust_code: bool = False
    trainer: dict[str, Any] = field(default_factory=dict)
    self_contained: bool = False
    search: str | None = None
    trials: int | None = None


def _contender(
    options: Options, info: DatasetInfo, root: Path, listed: Design | None, saved: Any
) -> tuple[str, dict[str, Any]]:
    """The model's name, and its entry in a study: a saved model's, the study's, or the default."""
    name, changes = options.model or "", options.changes
    if saved:
        description, start = saved
        ((name, model),) = defaults.named([description.model]).items()
        grid = {"lr": defaults.rates(start.recipe["lr"], 0.1, 0.3, 1)} if start.recipe else {}
        grid |= {"layers": [start.options["layers"]]} if "layers" in start.options else {}
        return name, defaults.contender(model, grid | defaults.as_grid(changes, start.entry))
    if listed and name in listed.models:
        entry = listed.models[name].model_dump(exclude_defaults=True, exclude={"sizes"})
        entry["search"] = listed.search_of(name).model_dump(exclude_defaults=True)
        model, grid = listed.model_of(name), entry.get("grid", {})
    else:
        ((name, model),), entry = defaults.named([name]).items(), {}
        grid = defaults.grid_of(model, info, 1, changes, root)[0]
    return name, entry | defaults.contender(model, grid | defaults.changed(model, changes, root))


def _search(study: Study, plan: Plan, console: Console) -> Finals:
    with search.holding(study, plan, console) as progress:
        search.complete(study, progress, console, reported=False)
    return [(row, progress.outcomes[row.trial.key]) for row in progress.finals[plan.cells[0]]]


def _watched(study: Study, plan: Plan, row: Row, trainer: dict[str, Any]) -> Finals:
    """In this process, and never stored, since a callback may change the training."""
    bench = load_bench(study, plan.data_digest)
    bench = replace(bench, checkpoint_seconds=math.inf, trainer=trainer)
    row = replace(row, trial=replace(row.trial, final=True))
    task = Task((row.trial,))
    ((update,),) = work(task, bench, gpu=study.execution.gpus != 0)
    if not update.outcome:
        raise UserError(f"{row} failed:\n{update.crash}")
    return [(row, update.outcome)]


@dataclass(frozen=True)
class _Summary:
    """`error` is `None` where it takes nested cross-validation to measure it."""

    model: str
    error: str | None
    note: str

    def __str__(self) -> str:
        return f"{self.model}: {self.error}" + (f" It {self.note}." if self.note else "")


def _describe_error(
    finals: Finals, plan: Plan, recorder: ImageRecorder, origin: Description | None
) -> str | None:
    name = plan.cells[0].model
    if plan.dataset.test or plan.fittings[name] != ["cross-validation"]:
        return describe_test_error(finals, recorder, plan.dataset, origin)
    if has_small_classes(recorder):
        return format_no_error(
            f"cross-validation overstates it for classes of under {MIN_CLASS_SIZE} images or groups"
        )
    if len(plan.configurations[name]) > 1:  # the winner's own error is the least of several
        return None
    return describe_cross_validated_error(*finals[0], recorder, plan.dataset)


def _train(
    study: Study, options: Options, saved_start: tuple[Description, Start] | None, console: Console
) -> _Summary:
    """The study has one model and one size. Its grid is searched plainly, so is often stored
    already. Only then is the winner trained on several devices, or watched."""
    origin, start = saved_start or (None, None)
    ((name, contender),) = study.design.models.items()
    with waiting("Checking the configurations", console):
        plan = make_plan(study, start=start)
    check_free(options.out, {name for code in plan.codes for name, _ in code.files})
    row, again = plan.grid_rows(plan.cells[0])[0], options.devices > 1 or options.trainer
    if options.devices > 1 and plan.fittings[name] != ["gradients"]:
        raise UserError(f"--devices: {name} is fitted in one step, on one device")
    if options.trainer and (options.devices > 1 or plan.fittings[name] != ["gradients"]):
        raise UserError("callbacks and a logger need one device, and a model with gradient steps")
    if options.trainer and plan.dataset.folds:
        raise UserError("callbacks and a logger need a study without folds")
    if not again or len(plan.configurations[name]) > 1:
        row = (finals := _search(study, plan, console))[0][0]
    if options.devices > 1:
        grid = {
            k: [v] for k, v in (row.configuration.chosen | {"devices": options.devices}).items()
        }
        models = {name: contender.model_copy(update={"grid": grid})}
        study = replace(study, design=study.design.model_copy(update={"models": models}))
        finals = _search(study, make_plan(study, start=start), console)
    elif options.trainer:
        with waiting("Training", console):
            finals = _watched(study, plan, row, options.trainer)
    row, outcome = finals[0]  # with folds, the first's model is saved
    if not outcome.weights:
        raise UserError(f"{row} diverged; set a smaller lr")
    recorder = ImageRecorder(prepared.read(study.layout.arrays, plan.data_digest))
    saved = describe(study.design.model_of(name), plan.dataset, row, recorder)
    if origin and saved.training_images:
        saved = replace(saved, training_images=saved.training_images.merge(origin.training_images))
    copies = sources.copies(saved.backbones, options.self_contained)
    write_model(options.out, saved, outcome.weights, row.trial.code.contents(), backbones=copies)
    model = f"{name}, {row.configuration.text}, on {row.cell.n_train:,} labels"
    return _Summary(model, _describe_error(finals, plan, recorder, origin), outcome.note)


def _one_cell(
    dataset: Any, name: str, contender: dict[str, Any], size: int, options: Options
) -> Design:
    contender = contender | defaults.searching(options.search, options.trials)
    values = {"dataset": dataset, "sizes": [size], "seeds": 1, "baseline": name}
    return validated(Design, values | {"models": {name: contender}})


def study_named(source: str, file: Path) -> Study | None:
    """If `source` stands for a study in `file`, and not for images."""
    a_name = re.fullmatch(NAME, source) and file.exists()
    is_study = a_name and (not Path(source).exists() or source in load(file).studies)
    return Study.open(file, source) if is_study else None


def _prepared(study: Study, saved: Description | None, console: Console) -> DatasetInfo:
    dataset, layout = study.design.dataset, study.layout
    try:
        prepared.header(layout.arrays, dataset)
        make = making.refresh
    except UserError:
        make = making.prepare
    for note in make(dataset, layout):
        console.print(note)
    info = prepared.header(layout.arrays, dataset).info
    comparable = info
    if saved and saved.levels and info.levels:  # the flag differs between formats, not between data
        comparable = replace(
            info, levels=replace(info.levels, raw_white_is_zero=saved.levels.raw_white_is_zero)
        )
    for key in ("image_shape", "n_classes", "classes", "levels", "framing") if saved else ():
        if getattr(saved, key) != getattr(comparable, key):
            raise UserError(f"--from: the model's {key} and the study's differ; name the images")
    return info


def _with_default(options: Options, console: Console) -> Options:
    if options.devices > 1 or options.trainer:
        console.print("Training deep-symnet, as auto has no single run to share out or to watch.")
        return replace(options, model="deep-symnet")
    defaults.fetch_default_backbones(options.changes, "model", defaults.FROM_SCRATCH[-1:])
    return replace(options, model="auto")


def _use_all_threads(study: Study) -> Study:
    """For a model that is fitted in one step, beside which no other trial runs."""
    execution = study.execution.model_copy(
        update={"threads": min(get_thread_count(), _MOST_THREADS)}
    )
    return replace(study, execution=execution)


def _remove_work(study: Study, folder: Path) -> None:
    """The arrays are the images, which should not travel with the model."""
    stored = (file for file in folder.rglob("*") if _STORED.fullmatch(file.name))
    remove(folder, [str(file.relative_to(folder)) for file in (study.layout.arrays, *stored)])


def _measure_nested_error(source: Images, trained: Study, folder: Path, console: Console) -> str:
    """Repeat the search of the `trained` study within each fold, on the features that it has
    cached."""
    source, ((name, contender),) = replace(source, folds=FOLDS), trained.design.models.items()
    quiet = Console(quiet=True)
    with waiting("Cross-validating the search", console), enable_warnings(False):
        try:
            with working(source, dataset := source.dataset(), folder, quiet) as (info, study_of):
                values = {"dataset": dataset, "sizes": [info.train], "models": {name: contender}}
                study = _use_all_threads(
                    study_of(trained.design.model_copy(update=values), "train")
                )
                finals = _search(study, plan := make_plan(study), quiet)
                recorder = ImageRecorder(prepared.read(study.layout.arrays, plan.data_digest))
                return describe_test_error(finals, recorder, info)
        except UserError as error:  # the model is saved already
            return format_no_error(f"its search could not be cross-validated ({error})")


@limit_threads()
def train(source: Study | Images, options: Options, console: Console) -> str:
    """Save the model, and give its error in words."""
    like = saved = None
    if options.start:
        if options.model or (
            isinstance(source, Images) and (source.pixels or source.whole or source.intensity_range)
        ):
            raise UserError(
                "--from: the saved model settles --model, --pixels, --whole and "
                "--intensity-range; leave them out"
            )
        saved = start_of(options.start, like := open_model(options.start, options.trust_code))
    elif options.model and (
        isinstance(source, Images) or options.model not in source.design.models
    ):
        defaults.named([options.model])  # before the images are read
    check_free(options.out)
    if not options.start and not options.model:
        options = _with_default(options, console)
    if isinstance(source, Study):
        listed, info = source.design, _prepared(source, saved[0] if saved else None, console)
        name, contender = _contender(options, info, source.layout.root, listed, saved)
        size = options.size or max(listed.sizes_of(name) if name in listed.models else listed.sizes)
        study = replace(source, design=_one_cell(listed.dataset, name, contender, size, options))
        return str(_train(study, options, saved, console))
    dataset, folder = source.dataset(validation=HELD_OUT, test=HELD_OUT), options.out / ".training"
    if one_fit := options.model and defaults.cross_validates(options.model):
        dataset = dataset.model_copy(
            update={"validation": 0, "test": HELD_OUT * bool(options.size)}
        )
        source = replace(source, unvalidated=True)
    with working(source, dataset, folder, console, like, needs_test=False) as (info, study_of):
        name, contender = _contender(options, info, Path(), None, saved)
        size = options.size or info.train
        study = study_of(_one_cell(dataset, name, contender, size, options), "train")
        summary = _train(_use_all_threads(study) if one_fit else study, options, saved, console)
        if summary.error is not None:
            _remove_work(study, folder)
            return str(summary)
    summary = replace(summary, error=_measure_nested_error(source, study, folder, console))
    with locked(lock := folder / LOCK, lambda: None):
        _remove_work(study, folder)
        remove(options.out, [str(lock.relative_to(options.out))])
    return str(summary)
