"""ETH-80's photographs, in grey, jittered and cluttered as NORB is, and split by object."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.jitter import jittered
from symnets.pipeline.data.splits import Splits

_SEED = 2014  # part of what this data set is
OBJECTS = {"train": slice(5), "validation": slice(5, 7), "test": slice(7, 10)}  # of each class
_VIEWS, _SIDE = 41, 48  # at that side an object spans about three quarters, as in NORB
_LUMA = 0.299, 0.587, 0.114


def read_eth80(files: Sequence[Path], info: DatasetInfo) -> Splits:
    """Colour `images` and their `masks`, as bytes, by class, then object, then view."""
    with np.load(files[0]) as arrays:
        grey, cover = arrays["images"] @ _LUMA / 255, arrays["masks"] / 255
    sprites = torch.from_numpy(np.stack([grey * cover, cover], 1))
    sprites = functional.interpolate(sprites, _SIDE, mode="bilinear", antialias=True)
    by_object = torch.unflatten(sprites, 0, (info.n_classes, -1, _VIEWS))
    rng, parts = np.random.default_rng(_SEED), []
    for part, objects in OBJECTS.items():
        own = by_object[:, objects].movedim(2, 0)  # so that the objects take turns
        labels = np.indices(own.shape[:3])[1].ravel()
        parts.append(jittered(own.flatten(0, 2), labels, getattr(info, part), _SIDE, rng))
    train, validation, test = parts
    return Splits(train, validation, test)
