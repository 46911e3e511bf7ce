"""The one training step, whatever runs it: Lightning's loop, a cohort, or the pricing of a plan."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from symnets.lightning_modules.augmentation import Augmentation
from symnets.lightning_modules.recipe import Recipe
from symnets.models.modes import wake
from symnets.processor import has_bfloat16


class Step(NamedTuple):
    """One process's part of a step. Its mean loss times `share`, averaged over all, is the loss."""

    images: Tensor
    labels: Tensor
    noise: Tensor
    share: float = 1


class Learner(nn.Module):
    """`model` under its recipe's augmentation, precision and loss. Any part of it that is in
    evaluation mode stays so."""

    class_weights: Tensor | None

    def __init__(
        self, model: nn.Module, recipe: Recipe, shape: tuple[int, ...], counts: NDArray[np.intp]
    ) -> None:
        """`counts` are those of each class among the training images, which have `shape`."""
        super().__init__()
        wake(model)
        self.model, self.recipe, self.n_classes = model, recipe, len(counts)
        self.augment = Augmentation(recipe, *shape[-2:]) if recipe.augments else None
        weights = torch.tensor(counts.sum() / np.count_nonzero(counts) / counts.clip(min=1))
        self.register_buffer("class_weights", weights.float() if recipe.balance else None, False)
        self.loss_sum = torch.zeros((), dtype=torch.float64)  # no buffer: DDP would overwrite it

    def forward(self, images: Tensor) -> Tensor:
        quick = self.training and images.is_cpu and has_bfloat16()
        if self.recipe.precision == "float32" or (self.recipe.precision == "auto" and not quick):
            logits: Tensor = self.model(images)
        else:
            with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
                logits = self.model(images).float()
        if logits.shape != (len(images), self.n_classes):
            raise ValueError(
                f"the model gave shape {tuple(logits.shape)} for {len(images)} images; it must "
                f"give (images, {self.n_classes} classes)"
            )
        return logits

    def training_step(self, step: Step) -> Tensor:
        """The loss, which is also added to `loss_sum`."""
        images, labels, noise, share = step
        logits = self(self.augment(images, noise) if self.augment else images)
        weights, smoothing = self.class_weights, self.recipe.label_smoothing
        reduction = "mean" if weights is None else "none"
        loss = functional.cross_entropy(
            logits, labels, reduction=reduction, label_smoothing=smoothing
        )
        loss = loss if weights is None else (loss * weights[labels]).mean()
        loss = loss if share == 1 else share * loss
        self.loss_sum += loss.detach()
        return loss
