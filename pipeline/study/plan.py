"""Which trials a study needs: the grid on validation, then its winners over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

from symnets.models.record import Fitting
from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.code.record import Code
from symnets.pipeline.data import prepared
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import digest_of_value
from symnets.pipeline.params import Search, check_search, check_sizes
from symnets.pipeline.results import Recipes
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.grid import Configuration, Start, expand
from symnets.pipeline.trials.spec import Outcome, Trial

GRID_SEED = 0
_MOST_LISTED = 12


class Cell(NamedTuple):
    """One point of a learning curve."""

    model: str
    n_train: int


Contest = tuple[Cell, int | None]  # with a fold: the trials of a grid that have one winner


@dataclass(frozen=True, slots=True)
class Row:
    """A trial in its place in a study. One that stops early may go on as the rows `onward`, each of
    which takes the last one's place in the results."""

    cell: Cell
    configuration: Configuration
    trial: Trial
    onward: tuple["Row", ...] = ()

    @property
    def wave(self) -> str:
        return "final" if self.trial.final else "stopped" if self.trial.stop else "grid"

    @property
    def contest(self) -> Contest:
        return self.cell, self.trial.fold

    def __str__(self) -> str:
        where = f"{self.cell.model} at {self.cell.n_train}, seed {self.trial.seed}"
        fold = "" if self.trial.fold is None else f", fold {self.trial.fold}"
        stop = f", to step {self.trial.stop:,}" if self.trial.stop else ""
        return f"{where}{fold}{stop}, {self.configuration.text}"


@dataclass(frozen=True)
class Budget:
    """Of a search that adapts at some `sizes`. `library` is the version of any that it needs."""

    method: str
    trials: int
    seed: int
    sizes: tuple[int, ...]
    library: str = ""

    @staticmethod
    def of(search: Search, sizes: Sequence[int]) -> "Budget":
        adapting = tuple(filter(search.adapts, sizes))
        library = version("optuna") if search.method == "optuna" else ""
        return Budget(search.method, search.trials or 0, search.seed, adapting, library)


def _brief(values: set[Any]) -> list[Any]:
    listed = sorted(values, key=lambda value: (value is None, value))
    return listed if len(listed) <= _MOST_LISTED else [f"{listed[0]} to {listed[-1]}"]


def _get_variant_key(image_shape: tuple[int, ...], model: str, configuration: Configuration) -> str:
    return f"{image_shape} {model} {configuration.text}"


@dataclass(frozen=True)
class Plan:
    """Plain data, so that it can go to a cluster as JSON. `where` names the study in errors.

    A search that has one of the `budgets` chooses among its `configurations`.
    """

    where: str
    dataset: DatasetInfo
    data_digest: str
    seeds: int
    cells: list[Cell]
    configurations: dict[str, list[Configuration]]
    misfits: dict[str, dict[str, int]]
    initial: bytes = b""  # the weights that every trial goes on from
    budgets: dict[str, Budget] = field(default_factory=dict)
    # For folds with an image shape of their own: the configurations, by `_get_variant_key`.
    variants: dict[str, Configuration] = field(default_factory=dict)

    def budget(self, cell: Cell) -> Budget | None:
        """`None` where the whole grid runs."""
        found = self.budgets.get(cell.model)
        return found if found and cell.n_train in found.sizes else None

    @property
    def codes(self) -> set[Code]:
        grids = *self.configurations.values(), self.variants.values()
        return {each.code for grid in grids for each in grid}

    @property
    def folds(self) -> Sequence[int | None]:
        """Each is searched by itself, so that no test image has a say in its own model."""
        return range(self.dataset.folds) or [None]

    @property
    def most_devices(self) -> int:
        return int(
            max(c.training["devices"] for grid in self.configurations.values() for c in grid)
        )

    @property
    def recipes(self) -> Recipes:
        """Of the models that are trained by gradients."""
        return {
            model: {key: _brief({c.training[key] for c in grid}) for key in grid[0].training}
            for model, grid in self.configurations.items()
            if grid[0].fitting == "gradients"
        }

    @property
    def fittings(self) -> dict[str, list[Fitting]]:
        return {m: sorted({c.fitting for c in grid}) for m, grid in self.configurations.items()}

    @property
    def sights(self) -> dict[str, str]:
        """For each model, the pixels that it sees, and any backbone."""
        found, own = {}, "x".join(map(str, self.dataset.image_shape[1:]))
        for model, grid in self.configurations.items():
            sides = sorted({side for each in grid for side in each.sight})
            names = {
                f"{b.name} (revision {b.revision[:8]})" for c in grid for b in c.code.backbones
            }
            found[model] = " and ".join(f"{side}x{side}" for side in sides) or own
            found[model] += " pixels" + f", through {' and '.join(sorted(names))}" * bool(names)
        return found

    @property
    def code_digests(self) -> dict[str, str]:
        """For each model, one for the code of all its configurations."""
        found = {}
        for model, grid in sorted(self.configurations.items()):
            digests = sorted({each.code.digest for each in grid})
            found[model] = digests[0] if len(digests) == 1 else digest_of_value(digests)
        return found

    def row(self, contest: Contest, configuration: Configuration, seed: int | None = None) -> Row:
        """A final one, if it has a `seed`."""
        cell, fold = contest
        image_shape = self.dataset.select_fold(fold).image_shape
        if image_shape != self.dataset.image_shape:
            configuration = self.variants[_get_variant_key(image_shape, cell.model, configuration)]
        trial = Trial(
            code=configuration.code,
            hyperparameters=configuration.hyperparameters,
            training=configuration.training,
            image_shape=image_shape,
            n_classes=self.dataset.n_classes,
            n_train=cell.n_train,
            seed=GRID_SEED if seed is None else seed,
            final=seed is not None,
            data_digest=self.data_digest,
            initial=self.initial,
            fold=fold,
        )
        return Row(cell, configuration, trial)

    def grid_rows(self, cell: Cell) -> list[Row]:
        grid = self.configurations[cell.model]
        return [self.row((cell, k), each) for k in self.folds for each in grid]

    def final_rows(self, cell: Cell, grid: Sequence[tuple[Row, Outcome]]) -> list[Row]:
        """The winner of one cell's grid in each fold, at every seed."""
        rows = []
        for fold in self.folds:
            finished = [(r, each) for r, each in grid if r.trial.fold == fold and not each.diverged]
            if not finished:
                raise UserError(
                    f"{self.where}.models.{cell.model}.grid: every configuration diverged at size "
                    f"{cell.n_train}; add a smaller lr"
                )
            best = min(finished, key=lambda done: rank(*done))[0].configuration
            rows += [self.row((cell, fold), best, seed) for seed in range(self.seeds)]
        return rows


def rank(row: Row, outcome: Outcome) -> tuple[float, int, str]:
    """The lowest score on validation wins. Ties go to fewer parameters, then to the configuration
    whose JSON sorts first. A diverged trial never wins."""
    return outcome.score, outcome.parameters, row.configuration.text


def make_plan(
    study: Study, data: tuple[DatasetInfo, str] | None = None, start: Start | None = None
) -> Plan:
    """For the data as it is prepared, or else that with this description and digest.

    It builds every configuration, so that a bad one is refused before any trial.
    """
    design, root, where = study.design, study.layout.root, study.where
    if data is None:
        header = prepared.header(study.layout.arrays, design.dataset)
        data = header.info, header.digest
    check_sizes(where, design, data[0])
    grids, budgets, variants = {}, {}, dict[str, Configuration]()
    datasets = {each.image_shape: data[0].select_fold(each.fold) for each in data[0].fold_variants}
    datasets.pop(data[0].image_shape, None)
    for name, each in design.models.items():
        search, key = design.search_of(name), f"{where}.models.{name}"
        check_search(key, each.grid, search)
        grids[name] = expand(design.model_of(name), each, data[0], root, key, start, search)
        for shape, dataset in datasets.items():
            others = expand(design.model_of(name), each, dataset, root, key, start, search)[0]
            if [other.text for other in others] != [first.text for first in grids[name][0]]:
                raise UserError(
                    f"{key}.grid: the folds' images differ in shape, and other configurations fit "
                    "each; set the data set's `size`"
                )
            variants |= {_get_variant_key(shape, name, other): other for other in others}
        if search.method != "grid":
            budgets[name] = Budget.of(search, design.sizes_of(name))
    return Plan(
        where,
        *data,
        design.seeds,
        cells=[Cell(name, n) for name in sorted(design.models) for n in design.sizes_of(name)],
        configurations={name: grid[0] for name, grid in grids.items()},
        misfits={name: dict(grid[1]) for name, grid in grids.items()},
        initial=start.weights if start else b"",
        budgets=budgets,
        variants=variants,
    )
