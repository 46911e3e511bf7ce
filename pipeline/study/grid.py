"""A model's grid as configurations that are known to build."""

import json
import math
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model

from symnets.backbones.hub import Unavailable
from symnets.backbones.sources import Source, pinned
from symnets.checks import DoesNotFit
from symnets.lightning_modules.recipe import Recipe
from symnets.models import MODELS
from symnets.models.recipes import modern
from symnets.models.record import Fitting, Record, record_of
from symnets.models.registry import builder_path
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.code.own import Entry
from symnets.pipeline.code.record import Code
from symnets.pipeline.errors import UserError
from symnets.pipeline.params import Contender, Search, Section, explain, range_of, unknown
from symnets.pipeline.study import space
from symnets.pipeline.waiting import counting
from symnets.signatures import get_signature

TRAINING_KEYS = tuple(Recipe.__dataclass_fields__)
KEYS_WITHOUT_STEPS = ("balance", "effort")  # which a model that fits itself takes too
_PLAIN = (int, float, str, bool, type(None))
_CANDIDATES = 2_048  # of a search that does not try them all, at least
_BUILT = 3  # times the configurations that it tries: the models among those, since each is built


@dataclass(frozen=True)
class Configuration:
    """`chosen` is the grid's point. The others say what it builds, with defaults filled in."""

    chosen: dict[str, Any]
    code: Code
    hyperparameters: dict[str, Any]
    training: dict[str, Any]
    fitting: Fitting = "gradients"
    declared: tuple[str, ...] = ()  # the keys of the model's own recipe
    sight: tuple[int, ...] = ()  # the sides to which its networks resample the images

    @cached_property
    def text(self) -> str:
        return json.dumps(self.chosen, sort_keys=True)


@dataclass(frozen=True)
class Start:
    """A saved model to go on from. Its `options` and its `recipe` are the defaults of a grid."""

    entry: Entry
    options: dict[str, Any]
    recipe: dict[str, Any]
    weights: bytes = field(repr=False)
    backbones: tuple[Source, ...] = ()


def _schema(function: Any, skip: int, grid: dict[str, list[Any]]) -> type[Section]:
    """A function's parameters after the first `skip`, from its signature.

    A default that JSON cannot hold is left to the function. With `**options`, any key goes.
    """
    fields: dict[str, Any] = {}
    for p in list(get_signature(function).parameters.values())[skip:]:
        if p.kind is p.VAR_KEYWORD:
            taken = {*fields, *TRAINING_KEYS}
            fields |= {key: (Any, ...) for key in grid if key not in taken}
        elif p.kind is not p.VAR_POSITIONAL and (
            p.name in grid or p.default is p.empty or isinstance(p.default, _PLAIN)
        ):
            kind = Any if p.annotation is p.empty else p.annotation
            fields[p.name] = (kind, ... if p.default is p.empty or p.name in grid else p.default)
    return create_model("Hyperparameters", __base__=Section, **fields)


def _points(
    function: Any, section: type[Section], grid: dict[str, list[Any]], most: float, seed: str
) -> list[dict[str, Any]]:
    """Of the keys that `function` takes, with its defaults filled in."""
    grid = {key: values for key, values in grid.items() if key in section.model_fields}
    drawn = space.points(grid, most, space.whole_numbers(function, grid), seed)
    return [section(**point).model_dump() for point in drawn]


def _decides(key: str, points: list[dict[str, Any]], reasons: list[str]) -> bool:
    """Whether changing `key` alone ever changes why a point does not fit."""
    rests = [repr(point | {key: None}) for point in points]
    return len(set(zip(rests, reasons, strict=True))) > len(set(rests))


def _check_start(model: Any, record: Record, weights: bytes) -> None:
    import safetensors.torch

    from symnets.models.modes import evaluating

    if record.fitting != "gradients":
        raise UserError(
            "--from: this model is fitted in one step, so it cannot go on from there. Train a new "
            "one on all your labels, old and new"
        )
    try:
        with evaluating(model):
            model.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"--set: the saved weights do not fit this model: {cause}") from None


def _check_batches(model: Any, dataset: DatasetInfo, trainings: list[Any]) -> None:
    """Batch normalisation of single values needs two images in each process."""
    import torch

    if single := [each for each in trainings if each["batch_size"] // each["devices"] < 2]:
        try:
            with torch.no_grad():
                model(torch.zeros(1, *dataset.image_shape))
        except Exception as error:  # any other is for a trial to report
            if "more than 1 value per channel" in str(error):
                raise ValueError(
                    f"batch_size: {single[0]['batch_size']} is too small for this model's batch "
                    f"normalisation; it must be at least {2 * single[0]['devices']}"
                ) from None


def _sight(model: Any, record: Record) -> tuple[int, ...]:
    from symnets.backbones.network import Backbone
    from symnets.models.frame import Frame

    within = record.training(model)[0].modules() if record.training else ()
    return tuple(
        {each.side for each in (*model.modules(), *within) if isinstance(each, Frame | Backbone)}
    )


def _trainings(record: Record, own: dict[str, Any], given: list[Any]) -> list[dict[str, Any]]:
    if record.fitting != "gradients" and (keys := given[0].keys() - KEYS_WITHOUT_STEPS):
        raise ValueError(f"{min(keys)}: this model is fitted in one step, and takes no such key")
    defaults: dict[str, Any] = own if record.fitting == "gradients" else {"epochs": 1}
    if strange := defaults.keys() - TRAINING_KEYS:
        raise ValueError(f"recipe: {unknown('key', min(strange), TRAINING_KEYS)}")
    # A grid that sets the length either way replaces the model's own, in both.
    length: dict[str, Any] = (
        {"epochs": 1, "steps": 0, "doublings": 0} if given[0].keys() & {"epochs", "steps"} else {}
    )
    return [vars(Recipe(**defaults | length | point)) for point in given]


def _expand(
    entry: Entry,
    contender: Contender,
    dataset: DatasetInfo,
    fixed: dict[str, Any],
    where: str,
    start: Start | None,
    search: Search,
) -> tuple[list[Configuration], Counter[str]]:
    saved = {key: [value] for key, value in start.options.items()} if start else {}
    grid = {key: values for key, values in (saved | contender.grid).items() if key not in fixed}
    schema = _schema(builder := entry.load(), 2, grid)
    settle = None if start else record_of(builder).settle
    allowed = [*TRAINING_KEYS, *fixed, *schema.model_fields]
    for key in grid:
        if key not in allowed:
            raise UserError(f"{where}: {unknown('key', key, allowed)}")
    keys = [key for key in grid if key not in schema.model_fields]  # the model's own come first
    training_grid = {key: grid[key] for key in keys}
    recipe = _schema(Recipe, 0, training_grid)
    most = _BUILT * search.trials if search.trials and not search.whole else math.inf
    points = _points(builder, schema, grid, most, str(search.seed))
    most = most if most == math.inf else math.ceil(max(most, _CANDIDATES) / len(points))
    reasons, configurations = [], []
    for asked in counting(points):
        seed = f"{search.seed} {sorted((key, asked[key]) for key in grid if key in asked)}"
        given = _points(Recipe, recipe, training_grid, most, seed)
        given = [{key: point[key] for key in keys} for point in given]
        options = settle(dataset.image_shape, asked) if settle else asked
        try:
            model, record, code = entry.build(dataset.image_shape, dataset.n_classes, **options)
        except DoesNotFit as error:
            if not contender.skip_misfits:
                raise
            reasons.append(str(error))
            continue
        reasons.append("")
        if start:
            _check_start(model, record, start.weights)
        own = (modern() if code.home else {}) | {**record.recipe} | (start.recipe if start else {})
        trainings = _trainings(record, own, given)
        _check_batches(model, dataset, trainings if record.fitting == "gradients" else [])
        sight = _sight(model, record)
        for point, training in zip(given, trainings, strict=True):
            values = asked | point | fixed
            chosen = {key: values[key] for key in contender.grid}
            configurations.append(
                Configuration(
                    chosen, code, options, training, record.fitting, (*record.recipe,), sight
                )
            )
    misfits = Counter[str]()
    deciding = [key for key in grid if key in points[0] and _decides(key, points, reasons)]
    for options, reason in zip(points, reasons, strict=True):
        if reason:
            settings = ", ".join(f"{key} {options[key]}" for key in deciding)
            misfits[f"{settings or 'any setting'} ({reason})"] += len(given)
    return configurations, misfits


@contextmanager
def blaming(model: str, where: str) -> Iterator[None]:
    """A fault in finding or building a model becomes one message."""
    ours = model in MODELS
    try:
        yield
    except ValidationError as error:
        raise UserError(f"{where}.grid.{explain(error)}") from None
    except Unavailable as error:
        raise UserError(f"{where}: {error}") from None
    except ValueError as error:
        raise UserError(f"{where}.grid.{error}" if ours else f"{where}: {error}") from None
    except Exception as error:
        if ours or isinstance(error, UserError):
            raise
        last = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"{where}: {model} failed at {last.filename}, line {last.lineno}: {error!r}"
        ) from None


def expand(
    model: str,
    contender: Contender,
    dataset: DatasetInfo,
    root: Path,
    where: str,
    start: Start | None = None,
    search: Search = Search(),  # noqa: B008
) -> tuple[list[Configuration], Counter[str]]:
    """The grid's points, or the candidates that `search` draws from it, in an order that does not
    depend on how it was written.

    With them, how many were left out because their shapes do not fit, by combination.
    """
    import torch

    from symnets.models.modes import isolated

    configurations, misfits, ours = list[Configuration](), Counter[str](), model in MODELS
    alone = isolated(1, torch.device("cpu"))  # on a busy machine, threads wait for each other
    with blaming(model, where), pinned(start.backbones if start else (), root), alone:
        if ours and range_of(contender.grid.get("layers", [])):
            raise ValueError("layers: takes no range; list its values")
        for layers in contender.grid.get("layers", [1]) if ours else [1]:
            entry = start.entry if start else Entry.find(builder_path(model, layers), root)
            fixed = {"layers": layers} if ours else {}
            found, left_out = _expand(
                entry, contender, dataset, fixed, f"{where}.grid", start, search
            )
            configurations, misfits = configurations + found, misfits + left_out
    if not configurations:
        raise UserError(f"{where}.grid: nothing fits, as with {next(iter(misfits))}")
    return sorted(configurations, key=lambda configuration: configuration.text), misfits
