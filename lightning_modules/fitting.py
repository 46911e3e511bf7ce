"""Fit classifiers, each in the way that its record says."""

import logging
import math
import signal
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.nn import functional

from symnets.lightning_modules.classifier import Classifier, find_mistakes
from symnets.lightning_modules.cohort import Cohort
from symnets.lightning_modules.data import ArrayDataModule, Batches
from symnets.signatures import get_signature


class _Pause(pl.Callback):
    """Stops at `deadline`. All processes must agree on it, so it looks only at `every`th batch."""

    def __init__(self, deadline: float, every: int) -> None:
        self.deadline, self.every, self.batches = deadline, every, 0

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self.batches += 1
        if isinstance(module, Classifier):  # which has yet to count this step
            trainer.should_stop |= module.step + 1 >= module.pause
        if self.batches % self.every == 0:
            late = time.monotonic() > self.deadline
            trainer.should_stop |= trainer.strategy.reduce_boolean_decision(late, all=False)


def _run(module: Any, data: Any, device: torch.device, options: dict[str, Any]) -> None:
    """Lightning's extras are off, and it leaves the process as it found it."""
    watched = "logger" in options
    own = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    saves = any(isinstance(each, pl.callbacks.Checkpoint) for each in options["callbacks"])
    options = {
        "accelerator": device.type,
        "devices": [device.index or 0] if device.type == "cuda" else 1,
        # Or under SLURM it takes itself for a rank.
        "plugins": [] if "strategy" in options else [LightningEnvironment()],
        **(own | {"enable_checkpointing": saves} if watched else {"barebones": True}),
    } | options
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"pytorch_lightning\..*")  # advice, once a trial
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        trainer = pl.Trainer(
            max_epochs=-1,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            inference_mode=False,
            **options,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(module, datamodule=data)
        except SIGTERMException:  # Lightning would exit with 0, and DVC would lock the stage
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:  # into which it turns Ctrl-C, and then ignores any other
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_interrupt)
            raise stop.__context__ from None


@torch.no_grad()
def end(classifier: Classifier, data: ArrayDataModule, device: torch.device) -> None:
    """Make the model as it stands the last point, with the loss of some training images."""
    classifier.to(device).eval()
    images, labels = next(iter(Batches(data.train, device)))
    classifier.last_step = classifier.step = max(1, classifier.step)
    loss = classifier.steps_since_point * functional.cross_entropy(classifier(images), labels)
    classifier.add_point(loss, classifier.tally(Batches(data.validation, device)))


@torch.no_grad()
def _cross_validate(classifier: Classifier, data: ArrayDataModule, device: torch.device) -> None:
    """Without a validation set, its validation error is the cross-validated one."""
    images, labels = map(torch.as_tensor, data.train)
    groups = None if data.groups is None else torch.as_tensor(data.groups)
    model: Any = classifier.to(device).eval().model
    more = {}
    if data.unlabelled is not None and "unlabelled" in get_signature(model.fit).parameters:
        more["unlabelled"] = torch.as_tensor(data.unlabelled)
    logits = model.fit(images, labels, groups, classifier.recipe.balance, **more)
    labels = labels.to(device)
    classifier.step = classifier.last_step
    classifier.held_out_mistakes = find_mistakes(logits, labels).cpu()
    loss = classifier.steps_since_point * functional.cross_entropy(logits, labels)
    tally = classifier.tally(Batches(data.validation, device))
    classifier.add_point(loss, tally if tally.any() else classifier.counted(logits, labels))


def fit(
    classifiers: Sequence[Classifier],
    data: Sequence[ArrayDataModule],
    device: torch.device,
    deadline: float = math.inf,
    **options: Any,
) -> None:
    """Until they are halted or, by `time.monotonic`, `deadline`.

    With `options` for the trainer, such as a strategy, a logger or callbacks, Lightning's own loop
    trains one classifier. Without, a `Cohort` gives each the same training, only quicker.
    """
    first = classifiers[0]
    if first.record.fitting == "cross-validation":
        _cross_validate(first, data[0], device)
    elif first.record.fitting == "itself":
        with torch.no_grad():
            whole = map(torch.cat, zip(*Batches(data[0].train, device), strict=True))
            first.to(device).model.fit(*whole)  # type: ignore[operator]
        first.step = first.last_step
        end(first, data[0], device)
    elif not options:
        _run(Cohort(classifiers, data), None, device, {"callbacks": [_Pause(deadline, 1)]})
    else:
        callbacks = [_Pause(deadline, 20), *options.get("callbacks", ())]
        _run(first, data[0], device, options | {"callbacks": callbacks})
        if not first.halted and deadline == math.inf:  # so a user's callback stopped it
            end(first, data[0], device)
