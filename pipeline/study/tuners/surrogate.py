"""Guess how untried candidates would score, by a Gaussian process over their places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.study.space import Places

_WIDTH, _NOISE = 0.8, 0.1
_PERSISTENCE = 0.6  # the correlation between one rung's scores and the next's, or the next size's
_MOST_SEEN = 600


class Seen(NamedTuple):
    """A score, as its rank from 0 to 1, at so many `rungs` below the end and `sizes` before."""

    place: int
    rank: float
    rungs: int
    sizes: int


def guesses(places: Places, seen: Sequence[Seen]) -> NDArray[np.float64]:
    """For each candidate at the end of its training; lower is better.

    Half of the kernel treats each key by itself, which is what finds a corner of the space that no
    trial has been near. Each rung of each size has a level of its own.
    """
    place, rank, rungs, sizes = map(np.array, zip(*seen[-_MOST_SEEN:], strict=True))
    kernel, jointly = np.zeros((2, len(places.rows), len(place)))
    for column in places.rows.T:
        apart = (np.abs(column[:, None] - column[place]).clip(max=1) / _WIDTH) ** 2
        kernel, jointly = kernel + np.exp(-apart) / places.rows.shape[1], jointly + apart
    kernel += np.exp(-jointly / 2)
    steps = np.abs(rungs[:, None] - rungs) + np.abs(sizes[:, None] - sizes)
    among = kernel[place] * _PERSISTENCE**steps + 10 * (steps == 0) + _NOISE * np.eye(len(place))
    weights = np.linalg.solve(among, rank) * _PERSISTENCE ** (rungs + sizes)
    found: NDArray[np.float64] = (kernel @ weights).round(6)  # so that processors agree on a tie
    return found
