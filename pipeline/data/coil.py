"""COIL-20's turntable photographs, jittered and cluttered as NORB is."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io
import scipy.ndimage
import torch
from numpy.typing import NDArray

from symnets.pipeline.catalogue import DatasetInfo
from symnets.pipeline.data.jitter import jittered
from symnets.pipeline.data.splits import Splits

_SEED = 2014  # part of what this data set is

# Each third of a turn is 24 views, 5 degrees apart. Two views are left out after each arc, so views
# in different splits are at least 15 degrees apart.
ARCS = {"train": range(10), "validation": range(12, 15), "test": range(17, 22)}

_BLACK = 0.06  # the turntable's backdrop is darker than this


def views_of(part: str) -> list[int]:
    return [start + view for start in (0, 24, 48) for view in ARCS[part]]


def _cut_out(views: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each view's grey level and how much of each pixel the object covers, as two channels.

    A pixel on the outline is part backdrop. Taking it as whole would draw a dark line round it.
    """
    solid = scipy.ndimage.binary_fill_holes(views > _BLACK, axes=(2, 3))
    inner = scipy.ndimage.binary_erosion(solid, axes=(2, 3))
    nearby = scipy.ndimage.maximum_filter(views, 3, axes=(2, 3)).clip(min=_BLACK)
    return np.stack([views * solid, np.where(inner, 1, solid * views / nearby)], axis=2)


def read_coil(files: Sequence[Path], info: DatasetInfo) -> Splits:
    """A MATLAB file whose `X` has a transposed 32x32 image a row, by object and then by view."""
    views = scipy.io.loadmat(files[0])["X"].reshape(info.n_classes, 72, 32, 32).swapaxes(-1, -2)
    sprites_by_view = _cut_out(views)
    rng, parts = np.random.default_rng(_SEED), []
    for part in ARCS:
        own = sprites_by_view[:, views_of(part)]
        sprites, labels = torch.from_numpy(own).flatten(0, 1), np.indices(own.shape[:2])[0].ravel()
        parts.append(jittered(sprites, labels, getattr(info, part), info.image_shape[-1], rng))
    train, validation, test = parts
    return Splits(train, validation, test)
