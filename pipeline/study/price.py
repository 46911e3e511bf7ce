"""Count a study's trials, and price them by timing a few steps on this machine's CPU."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from symnets.backbones.encoder import Encoder
from symnets.backbones.network import Backbone
from symnets.backbones.sources import pinned
from symnets.layers.pooled import Pooled
from symnets.lightning_modules.augmentation import NOISE
from symnets.lightning_modules.recipe import Recipe, scoring_batch
from symnets.lightning_modules.step import Learner, Step
from symnets.models.modes import evaluating, isolated
from symnets.models.record import record_of
from symnets.models.registry import resolve
from symnets.pipeline.data.splits import CARVED
from symnets.pipeline.study.plan import Plan, Row
from symnets.pipeline.study.progress import Progress

_TIMED_SHAPES = 12  # of each model; a larger grid is priced by a sample
_SAMPLED = 48  # of the candidates of a search that adapts, which stand for those that it will try
_TIMED_SECONDS = 0.02  # at least, for a step and for scoring
_SET_UP_SECONDS = 0.03
_FITTED_IMAGES = 100
_RIDGE_SECONDS = 4e-7  # for a feature of an item, with its folds
_DOUBLED = 1.5  # how often training is doubled, on average, where it may be
_UPDATE_SECONDS = 5e-10  # for a weight. To time it, torch's optimizers take a second to import


@dataclass(frozen=True)
class Quote:
    """One model's trials. `seconds` is for those still to run, one after another.

    `encoding` has more, by backbone. Models on the same one share that work. `view` is for one
    image through its quickest backbone.
    """

    model: str
    configurations: int
    sizes: int
    grid: int
    final: int
    stored: int
    seconds: float
    encoding: dict[str, float]
    view: float = 0


class _Speed(NamedTuple):
    """Seconds for an image, in a step and in scoring."""

    trained: float
    scored: float


def _time(work: Callable[[], object]) -> float:
    """The first call warms up."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _TIMED_SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def _built(row: Row) -> Any:
    trial, code = row.trial, row.trial.code
    with pinned(code.backbones):
        builder = resolve(code.builder, code.home, code.digest)
        return builder(trial.image_shape, trial.n_classes, **trial.hyperparameters)


def _measure(row: Row, model: Any, recipe: Recipe) -> _Speed:
    """On noise. A model that fails costs nothing here: its trial will say why."""
    trial = row.trial
    learner = Learner(model, recipe, trial.image_shape, np.ones(trial.n_classes, np.intp))
    batch = _FITTED_IMAGES if row.configuration.fitting == "itself" else recipe.batch_size
    images, labels = torch.rand(batch, *trial.image_shape), torch.arange(batch) % trial.n_classes
    step = Step(images, labels, 2 * torch.rand(batch, NOISE) - 1)
    scored = torch.rand(scoring_batch(trial.image_shape, "cpu") // 2, *trial.image_shape)
    with suppress(Exception):
        if row.configuration.fitting == "itself":
            seconds = _time(lambda: model.fit(images, labels))
        else:
            seconds = _time(lambda: (learner.training_step(step).backward(), model.zero_grad()))
            seconds += _UPDATE_SECONDS * sum(each.numel() for each in model.parameters())
        with torch.no_grad(), evaluating(model):
            return _Speed(seconds / batch, _time(lambda: learner(scored)) / len(scored))
    return _Speed(0, 0)


def _speeds(rows: Sequence[Row]) -> dict[str, _Speed]:
    """By configuration. One whose shape was not timed gets the mean of those with its batch."""
    shapes: dict[str, dict[str, Row]] = {}  # by what the time of a step depends on
    for text, row in {row.configuration.text: row for row in rows}.items():
        sizes = row.trial.code.builder, row.trial.hyperparameters, row.trial.training["batch_size"]
        shapes.setdefault(repr(sizes), {})[text] = row
    firsts = {shape: next(iter(own.values())) for shape, own in shapes.items()}
    batch = {shape: row.trial.training["batch_size"] for shape, row in firsts.items()}
    sample = random.Random(0).sample(sorted(shapes), min(len(shapes), _TIMED_SHAPES))
    rows_timed, found = {shape: firsts[shape] for shape in sample}, dict[str, _Speed]()
    timed = {s: _measure(r, _built(r), Recipe(**r.trial.training)) for s, r in rows_timed.items()}
    for shape, own in shapes.items():
        alike = [speed for other, speed in timed.items() if batch[other] == batch[shape]]
        mean = timed.get(shape) or _Speed(*np.mean(alike or [*timed.values()], 0).tolist())
        found |= dict.fromkeys(own, mean)
    return found


def _training(plan: Plan, recipe: Recipe, size: int, speed: _Speed) -> float:
    validation = plan.dataset.validation or round(CARVED * size)
    size -= 0 if plan.dataset.validation else validation
    length = recipe.first_cycle(size) * 2 ** min(recipe.doublings, _DOUBLED)
    steps = length * recipe.batch(size) * speed.trained
    return _SET_UP_SECONDS + steps + recipe.validations(size) * validation * speed.scored


def _on_features(
    plan: Plan, work: Sequence[tuple[Row, float, float]]
) -> tuple[float, dict[str, float], float]:
    """The seconds of cross-validated trials, of encoding the images that they may see, and of one
    view."""
    total, encoding, data = 0.0, dict[str, float](), plan.dataset
    images = min(data.train, plan.seeds * max(row.cell.n_train for row, _, _ in work))
    images = data.test + data.unlabelled + (0 if data.folds else images + data.validation)
    views = torch.rand(8, *data.image_shape)
    timed, pretrained = dict[str, float](), list[str]()
    for text, first in {row.configuration.text: row for row, _, _ in work}.items():
        model, features = _built(first), 0
        for pooled in (each for each in model.modules() if isinstance(each, Pooled)):
            for encoder in (each for each in pooled.modules() if isinstance(each, Encoder)):
                features += sum(block.size for block in encoder.blocks)
                own = encoder.backbone
                name = f"{own.source.revision} {own.side}" if isinstance(own, Backbone) else text
                pretrained += [name] * isinstance(own, Backbone)
                with torch.no_grad():
                    timed[name] = timed.get(name) or _time(partial(encoder, views)) / len(views)
                encoding[name] = max(
                    encoding.get(name, 0), images * len(pooled.kernel) * timed[name]
                )
        training, step = record_of(type(model), model).training, 0.0
        if training:
            network, recipe = training(model)
            step = _measure(first, network, recipe).trained
        for row, trained, _ in (each for each in work if each[0].configuration.text == text):
            size = row.cell.n_train
            steps = step and step * recipe.total_steps(size) * recipe.batch(size)
            total += trained * (_SET_UP_SECONDS + _RIDGE_SECONDS * features * size + steps)
    return total, encoding, min(map(timed.__getitem__, pretrained), default=0)


def quote(progress: Progress, model: str, threads: int) -> Quote:
    """Where a winner is not yet known, its final trials are priced at the grid's average. The one
    with the grid's seed is then only scored."""
    plan = progress.plan
    cells = [cell for cell in plan.cells if cell.model == model]
    tuners = [tuner for cell in cells for tuner in progress.tuners_of(cell)]
    work: list[tuple[Row, float, float]] = []  # how often each is trained, and scored
    grid = stored = 0
    for tuner in tuners:
        grid += len(tuner.rows) if tuner.decided else max(len(tuner.rows), tuner.expected)
        stored += (known := sum(row.trial.key in progress.outcomes for row in tuner.rows))
        rows = [row for row in tuner.rows if row.trial.key not in progress.outcomes]
        trained, decided = 0.0, tuner.contest[0] in progress.finals
        if plan.budget(tuner.contest[0]):
            trained = 0 if tuner.decided else tuner.trainings * max(0, 1 - known / tuner.expected)
            some = random.Random(0).sample(tuner.candidates, min(len(tuner.candidates), _SAMPLED))
            rows, typical = [], [plan.row(tuner.contest, each) for each in some]
        else:
            typical = tuner.rows
        shares = (trained + plan.seeds - 1) / len(typical), plan.seeds / len(typical)
        work += [(row, 1, 0) for row in rows] + [(row, *shares) for row in typical if not decided]
    for row in (row for cell in cells for row in progress.finals.get(cell, [])):
        stored += (known := row.trial.key in progress.outcomes)
        work += [] if known else [(row, 1, 1)]
    configurations = max(each.count for each in tuners)
    final = len(tuners) * plan.seeds
    counts = model, configurations, len(cells), grid, final, stored
    with isolated(threads, torch.device("cpu")):
        if work and plan.fittings[model] == ["cross-validation"]:
            seconds, encoding, view = _on_features(plan, work)
            left = 1 - stored / (grid + final)  # stored trials have left their features
            return Quote(*counts, seconds, {k: left * each for k, each in encoding.items()}, view)
        speeds = _speeds([row for row, _, _ in work])
    configured = {row.configuration.text: row.trial.training for row, _, _ in work}
    recipes, total = {text: Recipe(**each) for text, each in configured.items()}, 0.0
    for row, trained, scored in work:
        speed = speeds[text := row.configuration.text]
        total += trained * _training(plan, recipes[text], row.cell.n_train, speed)
        total += scored * (_SET_UP_SECONDS + plan.dataset.test / len(plan.folds) * speed.scored)
    return Quote(*counts, total, {})
