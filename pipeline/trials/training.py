"""One trial's model and data, from its building to its outcome."""

import json
import platform
from dataclasses import astuple

import numpy as np
import pytorch_lightning
import safetensors.torch
import torch

from symnets.backbones.sources import pinned
from symnets.lightning_modules.classifier import Classifier
from symnets.lightning_modules.data import ArrayDataModule, Batches
from symnets.lightning_modules.recipe import Recipe
from symnets.models.modes import weights_of
from symnets.models.record import Record, record_of
from symnets.models.registry import resolve
from symnets.pipeline.data.splits import Split, Splits
from symnets.pipeline.trials.spec import Checkpoint, Outcome, Trial
from symnets.saved import calibration

_HELD = 1_000  # validation images, at most, that calibrate a model


def describe_machine(threads: int, device: torch.device) -> str:
    """The hardware and libraries that a figure was measured with."""
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    hardware = f"{processor} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread"
    hardware += "s" * (threads > 1)
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    return (
        f"{hardware}; Python {platform.python_version()}, "
        f"torch {torch.__version__}, Lightning {pytorch_lightning.__version__}"
    )


def built(trial: Trial) -> tuple[torch.nn.Module, Record]:
    """Its model, with the weights that its seed gives."""
    builder = resolve(trial.code.builder, trial.code.home, trial.code.digest)
    torch.manual_seed(trial.seed)
    with pinned(trial.code.backbones):
        model = builder(trial.image_shape, trial.n_classes, **trial.hyperparameters)
    return model, record_of(builder, model)


class Training:
    """`seconds` are those that the trial has taken so far."""

    def __init__(
        self, trial: Trial, data: Splits | tuple[Split, Split], start: Checkpoint | None
    ) -> None:
        """`data` is the study's, or what the trial trains and validates on."""
        self.trial, self.seconds, self.groups = trial, start.seconds if start else 0.0, None
        model, record = built(trial)
        self.unlabelled = None
        if isinstance(data, Splits):
            data = data.fold(trial.fold)
            self.test = data.test
        if isinstance(data, Splits) and record.fitting == "cross-validation":
            self.train, self.groups = data.drawn(trial.n_train, trial.seed)
            self.validation = data.validation
            self.unlabelled = data.unlabelled.images if data.unlabelled else None
        else:
            given = data.subset(trial.n_train, trial.seed) if isinstance(data, Splits) else data
            self.train, self.validation = given
        recipe = Recipe(**trial.training)
        self.classifier = Classifier(model, recipe, self.train, trial.n_classes, record)
        self.classifier.pause = trial.stop or self.classifier.pause
        if trial.initial:
            self.classifier.load_weights(safetensors.torch.load(trial.initial))
        if start:
            self.classifier.restore(start.state)

    def data(self) -> ArrayDataModule:
        recipe, step = self.classifier.recipe, self.classifier.step
        return ArrayDataModule(
            self.train, self.validation, recipe, self.trial.seed, step, self.groups, self.unlabelled
        )

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.classifier.checkpoint(), self.seconds)

    @torch.no_grad()
    def mistakes(self, device: torch.device) -> np.typing.NDArray[np.bool_]:
        """Of the test items. Without any, those of a model's own cross-validation."""
        classifier, test = self.classifier, self.test
        if not len(test.labels) and classifier.held_out_mistakes is not None:
            return classifier.held_out_mistakes.numpy()
        if classifier.best is None or not len(test.labels):  # no model, if it diverged at once
            return np.ones(len(test.labels), bool)
        classifier.to(device).eval()
        wrong = torch.cat([classifier.mistakes(batch) for batch in Batches(test, device)])
        classifier.cpu()  # as Lightning leaves it: some libraries share buffers between models
        return wrong.cpu().numpy()

    @torch.no_grad()
    def weights(self, device: torch.device) -> bytes:
        """With the factor that calibrates its logits. One that cross-validates does that itself."""
        classifier, factor = self.classifier, 1.0
        if classifier.record.fitting != "cross-validation":
            some = self.validation.take(slice(0, None, -(-len(self.validation.labels) // _HELD)))
            classifier.to(device).eval()
            logits = torch.cat([classifier(images) for images, _ in Batches(some, device)])
            factor = calibration.factor(logits.float().cpu(), torch.tensor(some.labels))
            classifier.cpu()
        return calibration.save(weights_of(classifier.model), factor)

    def note(self) -> str:
        classifier = self.classifier
        notes = [classifier.record.note(classifier.model)] if classifier.record.note else []
        if classifier.recipe.doublings and not classifier.diverged:
            ending = (
                "was still gaining at its limit of" if classifier.gaining else "stopped gaining by"
            )
            notes.append(f"{ending} {classifier.step:,} steps")
        return "; ".join(filter(None, notes))

    def outcome(
        self, mistakes: np.typing.NDArray[np.bool_] | None, threads: int, device: torch.device
    ) -> Outcome:
        classifier, best = self.classifier, self.classifier.best
        kept = mistakes is not None and best and self.trial.seed == 0
        rows = [
            (epoch, float(f"{loss:.6g}"), e) for epoch, loss, e in map(astuple, classifier.history)
        ]
        values = list(classifier.parameters()) or list(classifier.model.state_dict().values())
        return Outcome(
            diverged=classifier.diverged,
            val_error=best.val_error if best else None,
            best_epoch=best.epoch if best else None,
            epochs=json.dumps(rows, separators=(",", ":")).encode(),
            parameters=sum(each.numel() for each in values),
            seconds=self.seconds,
            machine=describe_machine(threads, device),
            test_error=None
            if mistakes is None or not len(self.test.labels)
            else float(mistakes.mean()),
            mistakes=b"" if mistakes is None else np.packbits(mistakes).tobytes(),
            weights=self.weights(device) if kept else b"",
            note=self.note(),
            val_loss=min(classifier.briers, default=None),
        )
