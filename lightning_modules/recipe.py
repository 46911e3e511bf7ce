"""How a model is trained. The defaults are those of Gens & Domingos, section 6.1."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from symnets import checks

Optimizer = Literal["sgd", "adamw"]
Schedule = Literal["constant", "one-cycle"]
Precision = Literal["float32", "bfloat16", "auto"]

MAX_STEPS = 100_000_000
LATER_KEYS = ("doublings", "spared")  # which a stored trial's key has only if they are set
_REPORTS = 10  # points of the training curve, when only the end is validated
_WARM_UP = 0.15
_SCORED_PIXELS = {"cpu": 80_000, "cuda": 800_000}  # on a CPU, more would leave the cache


def scoring_batch(shape: tuple[int, ...], device: str) -> int:
    return max(8, _SCORED_PIXELS.get(device, 80_000) // (shape[-2] * shape[-1]))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The first cycle lasts for `epochs` or `steps`, whichever is longer, times `effort`.

    Up to `doublings` more follow, each as long as all before it, until validation stops gaining.
    """

    optimizer: Optimizer = "sgd"
    lr: float = 0.1
    momentum: float = 0.5
    weight_decay: float = 0.0
    schedule: Schedule = "constant"
    batch_size: int = 10
    epochs: int = 50
    steps: int = 0
    effort: float = 1.0
    doublings: int = 0
    validate_every: int | None = 1
    label_smoothing: float = 0.0
    balance: bool = False
    rotation: float = 0.0
    reflection: bool = False
    shift: float = 0.0
    distortion: float = 0.0
    elastic: float = 0.0
    gamma: float = 0.0
    spared: float = 0.0
    precision: Precision = "float32"
    devices: int = 1

    def __post_init__(self) -> None:
        checks.one_of(Optimizer, optimizer=self.optimizer)
        checks.one_of(Schedule, schedule=self.schedule)
        checks.one_of(Precision, precision=self.precision)
        checks.positive(lr=self.lr, effort=self.effort, validate_every=self.validate_every)
        checks.at_least(1, batch_size=self.batch_size, epochs=self.epochs, devices=self.devices)
        checks.at_least(0, steps=self.steps, weight_decay=self.weight_decay)
        limits = {"momentum": 0.999, "label_smoothing": 0.9, "shift": 1, "distortion": 0.5}
        limits |= {"elastic": 1, "gamma": 3, "rotation": 180, "spared": 1, "doublings": 20}
        for key, most in limits.items():
            checks.at_most(most, **{key: getattr(self, key)})
        checks.at_most(MAX_STEPS, steps=self.steps)
        if self.devices > self.batch_size:
            raise ValueError(f"devices: {self.devices} is more than batch_size, {self.batch_size}")

    @property
    def augments(self) -> bool:
        return any(
            (self.rotation, self.reflection, self.shift, self.distortion, self.elastic, self.gamma)
        )

    def batch(self, n_train: int) -> int:
        return min(self.batch_size, max(n_train, self.devices))

    def epoch_steps(self, n_train: int) -> int:
        return math.ceil(n_train / self.batch(n_train))

    def first_cycle(self, n_train: int) -> int:
        return max(1, round(self.effort * max(self.steps, self.epochs * self.epoch_steps(n_train))))

    def total_steps(self, n_train: int) -> int:
        """At most."""
        return self.first_cycle(n_train) << self.doublings

    def cycle_ends(self, n_train: int) -> list[int]:
        return [self.first_cycle(n_train) << times for times in range(self.doublings + 1)]

    def period(self, n_train: int) -> int:
        """Steps between the points of the training curve. The last step is always one."""
        if self.doublings:
            return self.first_cycle(n_train)
        if self.validate_every is None:
            return math.ceil(self.total_steps(n_train) / _REPORTS)
        return self.validate_every * self.epoch_steps(n_train)

    def steps_to_point(self, n_train: int, step: int) -> int:
        """From `step` to the next point of the training curve."""
        period = self.period(n_train)
        return min(period - step % period, self.total_steps(n_train) - step)

    def validations(self, n_train: int) -> int:
        points = math.ceil(self.total_steps(n_train) / self.period(n_train))
        return 1 + self.doublings if self.validate_every is None or self.doublings else points

    def rates(self, n_train: int, start: int, stop: int) -> NDArray[np.float32]:
        """The learning rate of those steps. One cycle rises in a line, then falls as a cosine."""
        steps, ends = np.arange(start, stop), np.array([0, *self.cycle_ends(n_train)])
        number = np.searchsorted(ends[1:-1], steps, side="right")
        shares = (steps - ends[number] + 0.5) / np.diff(ends)[number]
        fallen = (shares - _WARM_UP).clip(min=0) / (1 - _WARM_UP)
        cycle = np.minimum(shares / _WARM_UP, (1 + np.cos(np.pi * fallen)) / 2)
        factors = np.ones_like(cycle) if self.schedule == "constant" else cycle
        return np.array(self.lr * factors, np.float32)
