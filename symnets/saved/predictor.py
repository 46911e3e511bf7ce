"""From images as people have them to the names of their classes."""

import warnings
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from symnets.checks import naming
from symnets.images.batches import each_image
from symnets.images.preprocessing import Preprocessing, describe_lost_objects
from symnets.images.statistics import describe_outliers
from symnets.images.straying import Stray, judge
from symnets.models.modes import evaluating
from symnets.saved.description import TrainingImages

_BATCH = 100


@dataclass(frozen=True)
class Predictor:
    model: nn.Module
    classes: tuple[str, ...]
    preprocess: Preprocessing
    factor: float = 1.0  # which calibrates the logits
    training_images: TrainingImages | None = None

    def probabilities(self, images: Tensor) -> Tensor:
        """Of images that `preprocess` has made. It is in evaluation mode, whatever the model is."""
        like = next(iter(self.model.state_dict().values()), images)
        with torch.no_grad(), evaluating(self.model):
            logits: Tensor = self.model(images.to(like.device))
        if logits.shape[-1] != len(self.classes):
            raise ValueError(
                f"the model scores {logits.shape[-1]} classes, but {len(self.classes)} have names"
            )
        return (self.factor * logits).softmax(-1).cpu()

    def label(self, images: Tensor) -> list[tuple[str, float]]:
        confidences, labels = self.probabilities(images).max(-1)
        return list(zip([self.classes[k] for k in labels], confidences.tolist(), strict=True))

    def __call__(self, images: Any) -> list[tuple[str, float]]:
        """A label and its confidence for each image: a path, a Pillow image, an array or a tensor,
        or several of those. Images far from the trained levels are refused. Those that are out of
        distribution, or lose an object to the crop, get a warning."""
        strays: list[tuple[str, Stray]] = []
        cropped: list[str] = []
        outliers: list[str] = []

        def prepare(number: int, source: Any) -> Tensor:
            name = str(source) if isinstance(source, str | PathLike) else f"image {number}"
            with naming(name):
                planes, stray, loses_object = self.preprocess.process(self.preprocess.read(source))
            if loses_object:
                cropped.append(name)
            if self.training_images and self.training_images.bounds.find_outliers(planes[None])[0]:
                outliers.append(name)
            strays.extend([(name, stray)] if stray else [])
            return torch.from_numpy(planes)

        waiting = enumerate(each_image(images, self.preprocess.shape))
        found: list[tuple[str, float]] = []
        while batch := [prepare(*each) for each in islice(waiting, _BATCH)]:
            found += self.label(torch.stack(batch))
        if note := judge(strays, len(found), self.preprocess.scale, strict=True):
            warnings.warn(note, stacklevel=2)
        if cropped:
            warnings.warn(describe_lost_objects(cropped), stacklevel=2)
        if outliers:
            warnings.warn(describe_outliers(outliers), stacklevel=2)
        return found
