"""Training for any module from images to logits, on one device or several."""

import json
import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import safetensors.torch
import torch
from torch import Tensor, nn

from symnets.lightning_modules.data import Batch, Labelled
from symnets.lightning_modules.recipe import Recipe
from symnets.lightning_modules.step import Learner
from symnets.models.modes import copied, evaluating, weights_of
from symnets.models.record import Record, record_of

_GAIN = 0.05  # of the validation loss, for which training goes on as long again


@dataclass(frozen=True)
class Epoch:
    """A point of the training curve. Epochs count from 1. Not every point is validated."""

    epoch: int
    train_loss: float
    val_error: float | None


def find_mistakes(logits: Tensor, labels: Tensor) -> Tensor:
    """Logits that are not finite count as a mistake."""
    return (logits.argmax(-1) != labels) | ~logits.isfinite().all(-1)


class _Schedule(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer: torch.optim.Optimizer, recipe: Recipe, n_train: int, start: int):
        self.rates, self.start = partial(recipe.rates, n_train), start
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        step = self.start + self.last_epoch
        return [float(self.rates(step, step + 1)[0])]

    def state_dict(self) -> dict[str, Any]:
        """All plain, for a user's checkpoints."""
        return {key: value for key, value in super().state_dict().items() if key != "rates"}


class Classifier(Learner, pl.LightningModule):
    """Once `finished`, `model` is at its best epoch on validation.

    The earliest epoch wins a tie. With `doublings`, only the cycles' ends are validated, and their
    `briers` decide, since a few labels give a coarse error. A loss or weight that is not finite
    ends the fit and sets `diverged`. Each point of the curve goes into `history`. Unless the
    trainer is `barebones`, it is also validated and logged, as `train_loss` and `val_error`.
    A fit is `halted` at the step `pause`, and can go on from there as if it had not been.
    """

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        train: Labelled,
        n_classes: int,
        record: Record | None = None,
    ) -> None:
        super().__init__(model, recipe, train[0].shape, np.bincount(train[1], minlength=n_classes))
        self.record, self.n_train = record or record_of(type(model), model), len(train[1])
        self.history: list[Epoch] = []
        self.briers: list[float] = []  # halved, so that a model which is sure gets its error
        self.step, self.last_step, self.diverged = 0, recipe.total_steps(self.n_train), False
        self.pause = self.last_step
        self._best_weights: dict[str, Tensor] = {}
        self._optimizer: torch.optim.Optimizer | None = None
        self._moments: dict[int, dict[str, Tensor]] = {}
        self._tally = torch.zeros(0)
        self.held_out_mistakes: Tensor | None = None  # of its training items, if it cross-validates

    @property
    def best(self) -> Epoch | None:
        scored = [epoch for epoch in self.history if epoch.val_error is not None]
        losses = self.briers or [epoch.val_error or 0 for epoch in scored]
        return scored[losses.index(min(losses))] if scored else None

    @property
    def gaining(self) -> bool:
        return len(self.briers) < 2 or self.briers[-1] < (1 - _GAIN) * self.briers[-2]

    @property
    def finished(self) -> bool:
        return self.diverged or self.step == self.last_step

    @property
    def halted(self) -> bool:
        return self.finished or self.step >= self.pause

    @property
    def steps_since_point(self) -> int:
        return (self.step - 1) % self.recipe.period(self.n_train) + 1

    @property
    def at_point(self) -> bool:
        return self.finished or self.step % self.recipe.period(self.n_train) == 0

    @property
    def validates(self) -> bool:
        if self.recipe.doublings:
            return self.finished or self.step in self.recipe.cycle_ends(self.n_train)
        return self.finished or (self.at_point and self.recipe.validate_every is not None)

    def make_optimizer(self) -> torch.optim.Optimizer:
        """On a GPU the rate is a tensor, which a captured step can read anew."""
        recipe, on_gpu = self.recipe, self.device.type == "cuda"
        rate: Any = torch.tensor(recipe.lr, device=self.device) if on_gpu else recipe.lr
        learned = [p for p in self.model.parameters() if p.requires_grad]
        if recipe.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(
                learned, rate, recipe.momentum, weight_decay=recipe.weight_decay, fused=True
            )
        else:
            betas, decay = (recipe.momentum, 0.99), recipe.weight_decay
            self._optimizer = torch.optim.AdamW(
                learned, rate, betas, weight_decay=decay, fused=True, capturable=on_gpu
            )
        for number, moments in self._moments.items():
            parameter = learned[number]
            self._optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(value)
                if value.ndim
                else value.to(self.device)
                for key, value in moments.items()
            }
        self.loss_sum = self.loss_sum.to(self.device)
        return self._optimizer

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer()
        schedule = _Schedule(optimizer, self.recipe, self.n_train, self.step)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def mistakes(self, batch: Batch) -> Tensor:
        return find_mistakes(self(batch[0]), batch[1])

    def counted(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each class's mistakes, Brier scores and items, summed, as (3, classes)."""
        members = labels[:, None] == torch.arange(self.n_classes, device=labels.device)
        briers = (logits.softmax(-1) - members.float()).square().sum(1).nan_to_num(2) / 2
        rows = torch.stack([find_mistakes(logits, labels), briers, torch.ones_like(briers)])
        return (rows.double()[..., None] * members).sum(1)

    def tally(self, batches: Iterable[Batch]) -> Tensor:
        """`counted`, for all of them."""
        total = torch.zeros(3, self.n_classes, dtype=torch.float64, device=self.device)
        for images, labels in batches:
            total += self.counted(self(images), labels) if len(labels) else 0
        return total

    def _error(self, tally: Tensor, row: int = 0) -> float:
        wrong, items = tally.cpu()[[row, -1]]
        return float(
            (wrong / items).nanmean() if self.recipe.balance else wrong.sum() / items.sum()
        )

    def add_point(self, loss_sum: Tensor, tally: Tensor | None) -> None:
        """The one that training has reached. `tally` is of the validation set, if that counts."""
        loss = float(loss_sum) / self.steps_since_point
        norm = nn.utils.get_total_norm(list(self.parameters()))
        self.loss_sum.zero_()
        self.diverged = not (math.isfinite(loss) and norm.isfinite())
        if not self.diverged:
            error = None if tally is None else self._error(tally)
            epoch = max(1, round(self.step / self.recipe.epoch_steps(self.n_train)))
            self.history.append(Epoch(epoch, loss, error))
            if tally is not None and (
                self.recipe.doublings or self.record.fitting == "cross-validation"
            ):
                self.briers.append(self._error(tally, 1))
                self.last_step = self.last_step if self.gaining else self.step
            if error is not None and self.best is self.history[-1]:
                self._best_weights = weights_of(self.model)
        if self.finished and self.best is not None:
            self.load_weights(self._best_weights)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        with evaluating(self.model):
            self.model.load_state_dict(weights)

    def on_train_batch_end(self, *_: Any) -> None:
        self.step += 1

    def on_validation_epoch_start(self) -> None:
        self._tally = self.tally([])

    def validation_step(self, batch: Batch) -> None:
        if self.validates or not self.trainer.barebones:
            self._tally += self.tally([batch])

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking or self.trainer.state.fn != "fit":
            return  # nothing was trained
        strategy = self.trainer.strategy
        self.loss_sum.copy_(strategy.reduce(self.loss_sum.clone(), reduce_op="mean"))
        if self.at_point:
            tally = strategy.reduce(self._tally, reduce_op="sum")
            self.add_point(self.loss_sum, tally if self.validates else None)
            if not self.trainer.barebones:
                loss = math.nan if self.diverged else self.history[-1].train_loss
                self.log_dict({"train_loss": loss, "val_error": self._error(tally)})
        self.trainer.should_stop |= self.finished

    def checkpoint(self) -> bytes:
        """All that `restore` needs to go on as if training had never stopped, as safetensors.

        Lightning's own checkpoints are pickles, which a store that others fill must not hold.
        """
        parts = {"model": weights_of(self.model)}
        if not self.finished:
            moments = self._optimizer.state_dict()["state"] if self._optimizer else self._moments
            parts |= {"best": self._best_weights} | {f"moments/{k}": v for k, v in moments.items()}
        history = [astuple(epoch) for epoch in self.history]
        notes = json.dumps([self.step, self.diverged, history, *self.briers]).encode()
        parts["own"] = {
            "notes": torch.frombuffer(bytearray(notes), dtype=torch.uint8),
            "loss_sum": self.loss_sum,
            "random": torch.get_rng_state(),
        }
        if self.held_out_mistakes is not None:
            parts["own"]["held_out_mistakes"] = self.held_out_mistakes
        if self.loss_sum.is_cuda:
            parts["own"]["gpu"] = torch.cuda.get_rng_state(self.loss_sum.device)
        flat = {
            f"{p}:{k}": v for p, part in parts.items() for k, v in part.items() if v is not None
        }
        return safetensors.torch.save(copied(flat))

    def restore(self, checkpoint: bytes) -> None:
        """Before fitting."""
        parts: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, value in safetensors.torch.load(checkpoint).items():
            part, _, name = key.partition(":")
            parts.setdefault(part, {})[name] = value
        self.load_weights(parts.pop("model", {}))
        self._best_weights, own = parts.pop("best"), parts.pop("own")
        self._moments = {int(k.removeprefix("moments/")): v for k, v in parts.items()}
        self.step, self.diverged, history, *self.briers = json.loads(own["notes"].numpy().tobytes())
        self.history, self.loss_sum = [Epoch(*row) for row in history], own["loss_sum"]
        self.last_step = self.last_step if self.gaining else self.step
        self.held_out_mistakes = own.get("held_out_mistakes")
        torch.set_rng_state(own["random"])
        if "gpu" in own and torch.cuda.is_available():
            torch.cuda.set_rng_state(own["gpu"])
