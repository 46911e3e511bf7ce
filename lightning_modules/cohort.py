"""The quick way to train on one device: many steps to each of Lightning's, and many models at once.

A small model's step is shorter than the work that Lightning does around it, and on a GPU than the
launch of its kernels. So steps go in blocks, on data that stays on the device. On a GPU each model
has a stream of its own, and replays its step as a CUDA graph. A model's steps are the same as under
`Classifier` alone, whatever trains beside it.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from symnets.lightning_modules.classifier import Classifier
from symnets.lightning_modules.data import BLOCK, ArrayDataModule, Batch, Batches, Block
from symnets.lightning_modules.step import Step
from symnets.models.modes import evaluating
from symnets.sampling.warp import to_unit

_EAGER_STEPS = 3  # before capture: they make the optimizer's state and the libraries' workspaces
_CPU_BLOCK = 50  # steps between chances to stop


class _Member:
    """One classifier, with its data on the device."""

    def __init__(self, classifier: Classifier, data: ArrayDataModule, validation: Sequence[Batch]):
        self.classifier, self.validation = classifier, validation
        device = classifier.device
        self.images, self.labels = (torch.tensor(each, device=device) for each in data.train)
        self.optimizer = classifier.make_optimizer()
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.block: Block | None = None
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)
        self.eager_steps = 0
        if self.stream:
            self.stream.wait_stream(torch.cuda.current_stream(device))

    def on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()

    def _step(self, items: Tensor, noise: Tensor, rate: Tensor) -> None:
        (group,) = self.optimizer.param_groups  # a scheduler's rate could not be part of a graph
        group["lr"] = group["lr"].fill_(rate) if self.stream else float(rate)
        images, labels = (each.index_select(0, items) for each in (self.images, self.labels))
        self.classifier.training_step(Step(to_unit(images), labels, noise)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _step_at_cursor(self) -> None:
        assert self.block is not None
        self._step(*(each.index_select(0, self.cursor)[0] for each in self.block))
        self.cursor += 1

    def _load(self, block: Block) -> None:
        """Into the same memory each time, which is where a graph looks."""
        if self.block is None:
            shapes = (each.new_empty(BLOCK, *each.shape[1:]) for each in block)
            self.block = Block(*(each.to(self.cursor.device) for each in shapes))
        for target, source in zip(self.block, block, strict=True):
            if source.numel():
                target[: len(source)].copy_(source.pin_memory(), non_blocking=True)
        self.cursor.zero_()

    def _step_on_gpu(self) -> None:
        if not self.graph and self.eager_steps >= _EAGER_STEPS and self.classifier.record.static:
            self.graph = torch.cuda.CUDAGraph()
            self.graph.capture_begin()
            try:
                self._step_at_cursor()
            finally:  # or nothing more could run on this device
                self.graph.capture_end()
        if self.graph:
            self.graph.replay()
        else:
            self._step_at_cursor()
            self.eager_steps += 1

    def steps(self, block: Block) -> Iterator[None]:
        """Start them one at a time, so that each member's stream has work."""
        count = len(block.items)
        self.classifier.step += count
        if not self.stream:
            for step in zip(*block, strict=True):
                self._step(*step)
                yield
            return
        with self.on_stream():
            self._load(block)
        for _ in range(count):
            torch.cuda.set_stream(self.stream)  # a third of the cost of entering and leaving
            self._step_on_gpu()
            yield

    def score(self) -> Tensor | None:
        if not self.classifier.validates:
            return None
        with self.on_stream(), torch.no_grad(), evaluating(self.classifier):
            return self.classifier.tally((i.clone(), y) for i, y in self.validation)


class Cohort(pl.LightningModule):
    """Classifiers, each with its own data and optimizer. A batch is a block of each one's steps."""

    def __init__(self, classifiers: Sequence[Classifier], data: Sequence[ArrayDataModule]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.classifiers, self.data = nn.ModuleList(classifiers), data
        self.members: list[_Member] = []

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        sets = {id(data.validation): data.validation for data in self.data}  # often one for all
        held = {key: list(Batches(each, self.device)) for key, each in sets.items()}
        pairs: Any = zip(self.classifiers, self.data, strict=True)
        self.members = [_Member(each, data, held[id(data.validation)]) for each, data in pairs]
        return [member.optimizer for member in self.members]

    def train_dataloader(self) -> Iterator[tuple[Block, ...]]:
        most = BLOCK if self.device.type == "cuda" else _CPU_BLOCK
        pairs: Any = zip(self.classifiers, self.data, strict=True)
        return itertools.zip_longest(*(data.draws.blocks(most, c.pause) for c, data in pairs))

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # each member copies its block on its own stream

    def training_step(self, blocks: Sequence[Block]) -> None:
        pairs = zip(self.members, blocks, strict=True)
        active = {member: block for member, block in pairs if not member.classifier.halted}
        with next(iter(active)).on_stream():  # which undoes `set_stream`
            for _steps in itertools.zip_longest(*(m.steps(block) for m, block in active.items())):
                pass
        due = [member for member in active if member.classifier.at_point]
        for member, tally in zip(due, [member.score() for member in due], strict=True):
            with member.on_stream():
                member.classifier.add_point(member.classifier.loss_sum, tally)
        self.trainer.should_stop = all(member.classifier.halted for member in active)

    def on_train_end(self) -> None:
        for member in self.members:
            if member.stream:
                member.stream.synchronize()
        self.members.clear()
