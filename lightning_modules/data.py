"""Batches from arrays in memory. A DataLoader would cost as much as a small model's step."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnets.lightning_modules.augmentation import NOISE
from symnets.lightning_modules.recipe import Recipe, scoring_batch
from symnets.lightning_modules.step import Step
from symnets.sampling.warp import to_unit

Labelled = tuple[NDArray[Any], NDArray[np.int64]]  # images, as uint8 or floats in 0..1, and labels
Batch = tuple[Tensor, Tensor]

BLOCK = 250  # steps that are drawn at once


class Batches:
    """All of `data` in order, or one process's share of it: no item twice, and none left out.

    Each batch is a copy, so a model that works in place cannot spoil arrays that trials share.
    """

    def __init__(self, data: Labelled, device: torch.device, rank: int = 0, world: int = 1):
        self.images, self.labels = data[0][rank::world], data[1][rank::world]
        self.size, self.device = scoring_batch(data[0].shape, device.type), device

    def __len__(self) -> int:
        return max(1, math.ceil(len(self.labels) / self.size))

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self) * self.size, self.size):
            images, labels = (
                torch.tensor(each[start : start + self.size], device=self.device)
                for each in (self.images, self.labels)
            )
            yield to_unit(images), labels


class Block(NamedTuple):
    """What some steps train on: each one's items, their random numbers, and its learning rate."""

    items: Tensor
    noise: Tensor
    rates: Tensor


class Draws:
    """The steps of one training, fixed by the seed. They do not depend on how many are asked for.

    Batches are cut from one shuffle of the items after another, so all have the same size.
    """

    def __init__(self, n_train: int, recipe: Recipe, seed: int, start: int = 0) -> None:
        self.n_train, self.recipe, self.step = n_train, recipe, 0
        self._order, self._noise = np.random.default_rng(seed), np.random.default_rng([seed, 1])
        self._waiting = np.empty(0, np.int64)
        while self.step < start:
            self.take(min(BLOCK, start - self.step))

    def take(self, steps: int) -> Block:
        recipe, batch = self.recipe, self.recipe.batch(self.n_train)
        shuffles = max(0, math.ceil((steps * batch - len(self._waiting)) / self.n_train))
        if shuffles:
            fresh = (self._order.permutation(self.n_train) for _ in range(shuffles))
            self._waiting = np.concatenate([self._waiting, *fresh])
        items, self._waiting = np.split(self._waiting, [steps * batch])
        noise = 2 * self._noise.random((steps, batch, NOISE * recipe.augments), np.float32) - 1
        rates = recipe.rates(self.n_train, self.step, self.step + steps).astype(np.float64)
        self.step += steps
        return Block(*map(torch.from_numpy, (items.reshape(steps, batch), noise, rates)))

    def blocks(self, most: int, stop: float = math.inf) -> Iterator[Block]:
        """The rest of the training, up to step `stop`. None goes past a point of the curve."""
        to_point = partial(self.recipe.steps_to_point, self.n_train)
        while steps := int(min(most, stop - self.step, to_point(self.step))):
            yield self.take(steps)


class _Period:
    """The steps from where training stands to the next point of its curve."""

    def __init__(self, data: "ArrayDataModule", rank: int, world: int) -> None:
        self.data, self.part, self.world = data, slice(rank, None, world), world
        self.steps = data.recipe.steps_to_point(data.n_train, data.draws.step)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Step]:
        for start in range(0, self.steps, BLOCK):
            block = self.data.draws.take(min(BLOCK, self.steps - start))
            for items, noise, _ in zip(*block, strict=True):
                own = items[self.part].numpy()
                images, labels = (torch.from_numpy(each[own]) for each in self.data.train)
                share = len(own) * self.world / len(items)
                yield Step(to_unit(images), labels, noise[self.part], share)


class ArrayDataModule(pl.LightningDataModule):
    """Training and validation sets, shared out among however many processes there are.

    An epoch of Lightning's is one period of the recipe, from step `start` on. So the trainer needs
    `reload_dataloaders_every_n_epochs=1`. Training items with the same one of `groups` belong
    together in any cross-validation, where a model may also learn from `unlabelled` images.
    """

    def __init__(
        self,
        train: Labelled,
        validation: Labelled,
        recipe: Recipe,
        seed: int,
        start: int = 0,
        groups: NDArray[np.int64] | None = None,
        unlabelled: NDArray[Any] | None = None,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.recipe = train, validation, recipe
        self.n_train, self.groups, self.unlabelled = len(train[1]), groups, unlabelled
        self.draws = Draws(self.n_train, recipe, seed, start)

    def train_dataloader(self) -> _Period:
        assert self.trainer is not None
        return _Period(self, self.trainer.global_rank, self.trainer.world_size)

    def val_dataloader(self) -> Batches:
        assert self.trainer is not None
        place = self.trainer.global_rank, self.trainer.world_size
        return Batches(self.validation, self.trainer.strategy.root_device, *place)
