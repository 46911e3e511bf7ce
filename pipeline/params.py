"""`params.yaml`: its schema, and refusals that name the key at fault."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from symnets.checks import naming
from symnets.models.registry import builder_path
from symnets.pipeline.catalogue import DATASETS, DatasetInfo
from symnets.pipeline.errors import UserError
from symnets.pipeline.files import yaml_input

MAX_TRIALS, MAX_FOLDS = 1_000_000, 20
TRIED, MAX_TRIED = 30, 2_000  # configurations, in a search that is not a grid
MAX_FILE_BYTES = 1_000_000
NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]*$"  # of a study or a model: it goes into paths and commands


def unknown(kind: str, given: str, allowed: Iterable[str]) -> str:
    """The words for a name that is not among `allowed`."""
    allowed = list(allowed)
    near = difflib.get_close_matches(given.lower(), allowed, n=1)
    hint = f" (did you mean {near[0]}?)" if near else ""
    return f"unknown {kind} {given!r}{hint}; allowed: {', '.join(allowed)}"


def _distinct(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("is empty; give at least one value")
    for value in values:
        if any(isinstance(each, list | dict) for each in _listed(value)):
            raise ValueError(f"{value} must be a number, a word, or a list of those")
    hashable = (tuple(each) if isinstance(each, list) else each for each in values)
    value, count = Counter(hashable).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{value} is listed twice")
    return values


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Range(NamedTuple):
    scale: str
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + ", on a log scale" * (self.scale == "log")


def range_of(values: list[Any]) -> Range | None:
    """In a grid, a range stands as its key's only value."""
    if not any(isinstance(each, dict) for each in values):
        return None
    if len(values) > 1 or len(values[0]) != 1:
        raise ValueError("give values, or one range such as {log: [1e-4, 1e-1]}")
    ((scale, ends),) = values[0].items()
    if scale not in ("log", "uniform"):
        raise ValueError(unknown("range", str(scale), ("log", "uniform")))
    numbers = all(type(end) in (int, float) and abs(end) < 1e18 for end in _listed(ends))
    if not numbers or len(_listed(ends)) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"{scale}: {ends!r} must be two numbers, the smaller one first")
    if scale == "log" and ends[0] <= 0:
        raise ValueError(f"log: {ends!r} must lie above 0; `uniform` can start at 0")
    return Range(scale, *ends)


def _values(values: list[Any]) -> list[Any]:
    return values if range_of(values) else _distinct(values)


def _check_intensity_range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(
            f"{ends} must be two numbers: the value for black, and a larger one for white"
        )
    return ends


Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, Field(pattern=NAME)]
Sizes = Annotated[list[Count], BeforeValidator(_listed), AfterValidator(_distinct)]
Values = Annotated[list[Any], BeforeValidator(_listed), AfterValidator(_values)]


class Section(BaseModel):
    """A mapping that takes no key but its own, and no text for a number."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return given


class Dataset(Section):
    """A data set of ours by `name`, or the user's own by `path`."""

    name: str | None = None
    mirrors: list[Annotated[str, Field(pattern=r"^https?://")]] = []
    path: str | None = None
    group: str | None = None
    size: Annotated[int, Field(ge=8, le=1024)] | None = None
    whole: bool = False
    intensity_range: Annotated[list[float], AfterValidator(_check_intensity_range)] | None = None
    validation: Annotated[float, Field(ge=0, le=0.45)] = 0.0
    test: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    folds: Annotated[int, Field(ge=1, le=MAX_FOLDS)] = 1

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either a name or a path")
        given = self.model_dump(exclude_defaults=True).keys()
        if other := given - {"name", "mirrors"} if self.name else given & {"mirrors"}:
            raise ValueError(f"{min(other)} does not go with {'name' if self.name else 'path'}")
        if "folds" in given and (other := given & {"validation", "test"}):
            raise ValueError(f"{min(other)} does not go with folds, which test every image")
        return self


class Search(Section):
    """Which of a grid's configurations train. At the sizes in `whole`, all do, to the end."""

    method: Literal["grid", "halving", "optuna"] = "grid"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIED)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    whole: Sizes | None = None

    @model_validator(mode="after")
    def _a_grid_has_no_options(self) -> Self:
        if self.method == "grid" and (given := self.model_dump(exclude_defaults=True)):
            raise ValueError(f"{min(given)} needs the method halving or optuna; a grid tries all")
        return self

    def adapts(self, size: int) -> bool:
        return self.method != "grid" and size not in (self.whole or ())


Searching = Annotated[
    Search | None, BeforeValidator(lambda given: {"method": given} if type(given) is str else given)
]


class Contender(Section):
    """One curve. `model` defaults to its name, and `sizes` and `search` to the study's."""

    model: str | None = None
    sizes: Sizes | None = None
    skip_misfits: bool = False
    search: Searching = None
    grid: Annotated[dict[str, Values], Field(min_length=1)] = {}

    @property
    def configurations(self) -> int:
        return math.prod(len(values) for values in self.grid.values())

    def allows(self, key: str, value: Any) -> bool:
        if span := range_of(self.grid[key]):
            return type(value) in (int, float) and span.low <= value <= span.high
        return value in self.grid[key]


class Design(Section):
    """An entry of `studies`."""

    dataset: Dataset
    sizes: Sizes
    seeds: Count = 3
    baseline: str
    models: Annotated[dict[Name, Contender], Field(min_length=1, max_length=40)]
    search: Searching = None
    pictures: bool = True

    def model_of(self, contender: str) -> str:
        return self.models[contender].model or contender

    def sizes_of(self, contender: str) -> list[int]:
        return sorted(self.models[contender].sizes or self.sizes)

    def search_of(self, contender: str) -> Search:
        """One that states no budget gets the largest of the study, so that all have the same."""
        searches = {name: each.search or self.search for name, each in self.models.items()}
        own = searches[contender] or Search()
        stated = [each.trials for each in (self.search, *searches.values()) if each and each.trials]
        unset = own.method != "grid" and not own.trials
        return own.model_copy(update={"trials": max(stated, default=TRIED)}) if unset else own

    @property
    def trials(self) -> int:
        """At most, as results."""
        total = 0
        for name, contender in self.models.items():
            search = self.search_of(name)
            for size in self.sizes_of(name):
                total += (search.adapts(size) and search.trials) or contender.configurations
                total += self.seeds
        return self.dataset.folds * total


class Publishing(Section):
    """Where in W&B a study goes. With `follow`, `search` sends it there as it runs."""

    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] = "symnets"
    entity: str | None = None
    offline: bool = False
    follow: bool = False


class Execution(Section):
    """How trials are run. No stage depends on it."""

    executor: Literal["ray", "serial", "auto"] = "ray"
    workers: Count | None = None
    threads: Count = 1
    store: str = "store"
    address: str | None = None
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    cohort: Annotated[int, Field(ge=1, le=24)] = 8
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 300.0
    node_seconds: Annotated[float, Field(gt=0)] = 1800.0
    wandb: Publishing = Publishing()

    @model_validator(mode="after")
    def _address_needs_ray(self) -> Self:
        if self.address and self.executor == "serial":
            raise ValueError("address: a cluster needs the executor ray, not serial")
        if self.address and "://" in self.address:
            raise ValueError(
                "address: must be `auto` or the head's HOST:PORT, from a machine of the cluster. "
                "For a URL, use `symnets submit --address`"
            )
        return self


class Params(Section):
    run: Annotated[list[str], AfterValidator(_distinct)]
    studies: dict[Name, Design]
    execution: Annotated[Execution, BeforeValidator(lambda given: given or {})] = Execution()

    def study(self, name: str) -> Design:
        if name not in self.studies:
            raise UserError(unknown("study", name, self.studies))
        return self.studies[name]


def explain(error: ValidationError) -> str:
    """The first fault, as `key.path: cause`."""
    fault = error.errors()[0]
    where = ".".join(part for part in fault["loc"] if isinstance(part, str) and part != "[key]")
    match fault["type"]:
        case "value_error":
            cause = str(fault["ctx"]["error"])
        case "missing":
            cause = "is missing"
        case "list_type" if isinstance(fault["input"], int | float):
            cause = (
                f"{fault['input']!r} must be a list. In a grid, one list of values is written "
                "within another, as [[5, 13, 28]]"
            )
        case "too_short":
            cause = "is empty"
        case "model_type" | "dict_type":
            empty = fault["input"] is None
            cause = "is empty" if empty else f"{fault['input']!r} must be a mapping, {{key: value}}"
        case _:
            cause = f"{fault['input']!r} {fault['msg'].partition(' ')[2]}"
    return f"{where}: {cause}" if where else cause


def validated[SectionT: BaseModel](section: type[SectionT], values: dict[str, Any]) -> SectionT:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise UserError(explain(error)) from None


def check_sizes(key: str, design: Design, dataset: DatasetInfo) -> None:
    for name, contender in design.models.items():
        sizes = design.sizes_of(name)
        where = f"{key}.models.{name}.sizes" if contender.sizes else f"{key}.sizes"
        if sizes[-1] > dataset.train:
            raise UserError(
                f"{where}: {sizes[-1]} is more than the {dataset.train} training images"
            )
        if sizes[0] < dataset.n_classes:
            raise UserError(f"{where}: {sizes[0]} is fewer than the {dataset.n_classes} classes")
        if sizes[0] < min(2 * dataset.n_classes, dataset.train) and not dataset.validation:
            raise UserError(
                f"{where}: {sizes[0]} is fewer than two for each of the {dataset.n_classes} "
                "classes, and some must be held out to validate"
            )


def check_search(key: str, grid: Mapping[str, list[Any]], search: Search) -> None:
    """`key` names the contender."""
    for name in (name for name, values in grid.items() if range_of(values)):
        if search.method == "grid" or search.whole:
            raise UserError(
                f"{key}.grid.{name}: a whole grid cannot try a range; list its values, or search "
                "by halving or optuna at every size"
            )


def check_study(key: str, design: Design) -> None:
    """All that can be told without the data or a model."""
    if (data := design.dataset.name) is not None:
        if data not in DATASETS:
            raise UserError(f"{key}.dataset.name: {unknown('data set', data, DATASETS)}")
        check_sizes(key, design, DATASETS[data])
    for name in design.models:
        with naming(f"{key}.models.{name}", UserError):
            builder_path(design.model_of(name))
        search, sizes = design.search_of(name), map(design.sizes_of, design.models)
        check_search(f"{key}.models.{name}", design.models[name].grid, search)
        if strange := {*(search.whole or ())}.difference(*sizes):
            where = f"{key}.models.{name}" if design.models[name].search else key
            raise UserError(f"{where}.search.whole: {min(strange)} is not a size of the study")
    if design.baseline not in design.models:
        raise UserError(f"{key}.baseline: {unknown('model', design.baseline, design.models)}")
    if design.trials > MAX_TRIALS:
        raise UserError(
            f"{key}: {design.trials:,} trials are more than the limit of {MAX_TRIALS:,}"
        )


def _parse(path: Path) -> Any:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return yaml_input.parse(path.read_bytes())


def parse_setting(setting: str) -> tuple[str, Any]:
    """`key=value`, with the value as it would be written in the file."""
    key, equals, value = setting.partition("=")
    if not equals:
        raise UserError(f"--set: {setting!r} must be KEY=VALUE, such as lr=0.1")
    try:
        return key.strip(), yaml_input.parse(value)
    except UserError as error:
        raise UserError(f"--set {key}: {error}") from None


def load(path: Path) -> Params:
    """Read and check the whole file. What needs a model built is left to `study.plan`."""
    try:
        params = validated(Params, _parse(path))
        for name in params.run:
            if name not in params.studies:
                raise UserError(f"run: {unknown('study', name, params.studies)}")
        for name, study in params.studies.items():
            check_study(f"studies.{name}", study)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return params
