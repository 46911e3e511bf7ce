"""A study that suits a user's data, for the commands that take no `params.yaml`."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from symnets.backbones import sources
from symnets.backbones.hub import Unavailable
from symnets.checks import naming
from symnets.models import MODELS
from symnets.models.recipes import MOTIONS, searched
from symnets.models.record import record_of
from symnets.models.registry import builder_path
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.code.own import Entry
from symnets.pipeline.errors import UserError
from symnets.pipeline.notes import show_notes
from symnets.pipeline.params import (
    Contender,
    Dataset,
    Design,
    Search,
    check_study,
    unknown,
    validated,
)
from symnets.pipeline.study.grid import KEYS_WITHOUT_STEPS, TRAINING_KEYS, blaming, expand
from symnets.signatures import get_signature

PRETRAINED, FROM_SCRATCH = ("linear-probe", "auto"), ("augmented-cnn", "deep-symnet")
SEEDS, EFFORT = 3, 0.33
_SEEDS_WITH_FOLDS = 2  # as each is a run in every fold

Grid = dict[str, Any]

_STEP = 3  # between sizes
_LARGEST = 2_700
_ONE = Search(method="halving", trials=1)  # which takes any point of a range


def fetch_default_backbones(changes: Grid, option: str, from_scratch: Sequence[str]) -> None:
    """Download the default models' weights, unless `changes` name others.

    If they cannot be had, the error offers the models `from_scratch` as the value of `option`.
    """
    if any(key.rpartition(".")[2] == "backbone" for key in changes):
        return
    causes = []
    for name in (sources.DEFAULT, sources.CONVNET):
        try:
            sources.find(name)
        except Unavailable as error:
            causes.append(str(error).removeprefix("backbone: "))
    if causes:
        names = ",".join(from_scratch)
        raise UserError(
            f"the default model needs pretrained weights. {'. '.join(causes)}. Or train from "
            "scratch, "
            f'which needs more labels: pass `--{option} {names}`, or `{option}="{names}"` in Python'
        )


def backbones(given: str | None, usual: Sequence[str], console: Console) -> list[str]:
    """For advice: the one that is `given`, none for `none`, or those of the `usual` at hand."""
    if given is not None:
        return [] if given.casefold() == "none" else [given]
    found = []
    for name in usual:
        try:
            found.append(sources.find(name)[0].name)
        except Unavailable as error:
            show_notes(console, [f"Going on without {name}. {error}."])
    return found


def cross_validates(model: str) -> bool:
    with blaming(model, model):
        return (
            record_of(Entry.find(builder_path(model), Path()).load()).fitting == "cross-validation"
        )


def named(models: Sequence[str]) -> dict[str, str]:
    """Each by the name of its curve. A user's model is called after its file."""
    found: dict[str, str] = {}
    for model in models:
        with naming(kind=UserError):
            builder_path(model)
        if model in found.values():
            raise UserError(f"{model} is listed twice")
        place, _, name = model.rpartition(":")
        if place:
            name = f"{Path(place).stem}-{name}".removesuffix("-build")
            name = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-_") or "model"
            name += f"-{len(found) + 1}" * (name in found or name in models)
        found[name] = model
    if not found:
        raise UserError("models: give at least one")
    return found


def _first(values: Any) -> Any:
    return values[0] if isinstance(values, list) and values else values


def searching(method: str | None, trials: int | None) -> dict[str, Any]:
    """A study's key `search`, if either is given. A budget alone asks for halving."""
    given = {"method": "halving" if method is None else method, "trials": trials}
    return {} if method is None and trials is None else {"search": given}


def _parameters(entry: Entry) -> list[inspect.Parameter]:
    return list(get_signature(entry.load()).parameters.values())[2:]


def as_grid(changes: Grid, entry: Entry) -> Grid:
    """A list is of values to try, unless the builder may take a list there."""
    listed = re.compile(r"list|tuple|sequence|\bany\b|empty", re.I)
    whole = {p.name for p in _parameters(entry) if listed.search(str(p.annotation))}
    return {
        key: value
        if isinstance(value, list) and (key not in whole or isinstance(_first(value), list))
        else [value]
        for key, value in changes.items()
    }


def changed(model: str, changes: Grid, root: Path) -> Grid:
    with blaming(model, model):
        return as_grid(changes, Entry.find(builder_path(model), root))


def grid_of(
    model: str, dataset: DatasetInfo, effort: float, changes: Grid, root: Path = Path()
) -> tuple[Grid, Grid]:
    """The model's own search, and those of `changes` that it takes, as grids.

    Without a search it gets four configurations too: the CNN's motions, or else four rates.
    """
    with blaming(model, model):
        entry = Entry.find(builder_path(model, _first(changes.get("layers", 1))), root)
        search = record_of(Entry.find(builder_path(model), root).load()).search
        grid, changes = (
            search(dataset.image_shape, effort) if search else {},
            as_grid(changes, entry),
        )
        own = {p.name for p in _parameters(entry)} | ({"layers"} if model in MODELS else set())
        if any(p.kind is p.VAR_KEYWORD for p in _parameters(entry)):
            own |= changes.keys() - TRAINING_KEYS
    one = {key: [_first(values)] for key, values in (grid | changes).items() if key in own}
    contender = validated(Contender, {"grid": one} if one else {})
    plain = expand(model, contender, dataset, root, model, search=_ONE)[0][0]
    own |= {*(TRAINING_KEYS if plain.fitting == "gradients" else KEYS_WITHOUT_STEPS)}
    if not search:
        grid = {"effort": effort} if effort != 1 else {}
        free = own - {*plain.declared, *plain.hyperparameters, "precision"}
        if "doublings" in own:
            grid |= {
                key: value for key, value in searched(effort).items() if key in free - {"effort"}
            }
        if "rotation" in free:
            grid |= {key: values for key, values in MOTIONS.items() if key in free}
        elif "lr" in own and "lr" not in plain.hyperparameters:
            grid["lr"] = rates(plain.training["lr"], 0.1, 0.3, 1, 3)
    if dataset.has_rare_class and "balance" not in {*plain.declared, *plain.hyperparameters}:
        grid["balance"] = True
    if changes.keys() & {"steps", "epochs"}:  # which then fix the length
        grid.pop("doublings", None)
    return grid, {key: values for key, values in changes.items() if key in own}


def rates(rate: float, *factors: float) -> list[float]:
    return [float(f"{rate * factor:.3g}") for factor in factors]


def contender(model: str, grid: Grid) -> dict[str, Any]:
    return {"model": model} | ({"grid": grid} if grid else {})


def comparison(
    dataset: Dataset,
    info: DatasetInfo,
    models: Mapping[str, str],
    sizes: Sequence[int] = (),
    seeds: int | None = None,
    effort: float = EFFORT,
    changes: Grid = {},  # noqa: B006
    search: str | None = None,
    trials: int | None = None,
    pictures: bool = True,
) -> Design:
    """The first model is the baseline. Each gets those `changes` that it takes, or that name it.

    There are three sizes, or fewer for little data. The largest is all of it, within reason.
    """
    contenders, unused = {}, set(changes)
    for name, model in models.items():
        keys = {
            key.removeprefix(f"{name}."): key for key in sorted(changes, key=lambda k: "." in k)
        }
        given = {short: changes[key] for short, key in keys.items() if "." not in short}
        grid, taken = grid_of(model, info, effort, given)
        contenders[name] = contender(model, grid | taken)
        unused -= {*taken, *(keys[key] for key in taken)}
    if unused:
        name, _, key = min(unused).rpartition(".")
        cause = unknown("model", name, models) if name and name not in models else ""
        raise UserError(f"--set {min(unused)}: {cause or f'no model here takes the key {key!r}'}")
    baseline, largest = next(iter(models)), max(_LARGEST, 5 * _STEP**2 * info.n_classes)
    if not sizes:
        step = 2 if 2**2 <= info.train / (4 * info.n_classes) < _STEP**2 else _STEP
        smaller = (round(min(info.train, largest) / step**k) for k in (2, 1))
        sizes = [*(n for n in smaller if n >= 4 * info.n_classes), min(info.train, largest)]
        if largest < info.train:  # so that the last ratio is more than a bound
            contenders[baseline]["sizes"] = [*sizes, min(info.train, _STEP * largest)]
    seeds = (_SEEDS_WITH_FOLDS if info.folds else SEEDS) if seeds is None else seeds
    dataset = dataset.model_copy(update={"folds": info.folds or 1})
    values = {"sizes": sorted(sizes), "seeds": seeds, "baseline": baseline, "models": contenders}
    values |= searching(search, trials) | {"pictures": pictures}
    check_study("compare", design := validated(Design, values | {"dataset": dataset}))
    return design
