"""Nearest neighbours among image signatures, under quarter turns and mirroring."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnets.images.fingerprints import FREQUENCY_COUNT

Signatures = NDArray[np.int8]  # (images, frequencies, frequencies)
Indices = NDArray[np.intp]

_MAX_EXACT_COUNT = 4_096  # images that are compared all against all
_LEAF_SIZE, _TREE_COUNT = 1_024, 3
_QUERY_BATCH_SIZE = 128


class Neighbours(NamedTuple):
    """Each is (images, neighbours), nearest first. Distances are between unit vectors."""

    indices: Indices
    distances: NDArray[np.float32]


def _normalise_signatures(signatures: Signatures) -> NDArray[np.float32]:
    values = signatures.astype(np.float32)
    return np.asarray(values / np.linalg.norm(values, axis=(1, 2), keepdims=True).clip(min=1))


def correlate_signatures(queries: Signatures, references: Signatures) -> NDArray[np.float32]:
    """Return (orientations, queries, references), in the order of `list_orientations`.

    Mirroring an image negates its odd DCT coefficients along that axis.
    """
    units, signs = (
        _normalise_signatures(queries),
        np.float32(-1) ** np.arange(FREQUENCY_COUNT, dtype=np.float32),
    )
    flips = np.ones_like(signs), signs
    oriented = np.stack(
        [
            each * down[:, None] * across
            for each in (units, units.swapaxes(1, 2))
            for down in flips
            for across in flips
        ]
    )
    products = (
        oriented.reshape(-1, FREQUENCY_COUNT**2)
        @ _normalise_signatures(references).reshape(len(references), -1).T
    )
    return np.asarray(products.reshape(len(oriented), len(queries), len(references)))


def compute_distances(queries: Signatures, references: Signatures) -> NDArray[np.float32]:
    """Return (queries, references), each at the orientation that matches best."""
    return np.asarray(
        np.sqrt((2 - 2 * correlate_signatures(queries, references).max(0)).clip(min=0))
    )


def _split_into_leaves(signatures: Signatures, generator: np.random.Generator) -> Iterator[Indices]:
    """Yield the leaves of a random projection tree, over features that no orientation changes."""
    magnitudes = abs(_normalise_signatures(signatures))
    features = (magnitudes + magnitudes.swapaxes(1, 2)).reshape(len(signatures), -1)
    nodes = [np.arange(len(signatures))]
    while nodes:
        if len(node := nodes.pop()) <= _LEAF_SIZE:
            yield node
        else:
            first, second = features[generator.choice(node, 2, replace=False)]
            nodes += np.array_split(node[np.argsort(features[node] @ (first - second))], 2)


def _search_exactly(signatures: Signatures, count: int) -> Neighbours:
    parts = []
    for start in range(0, len(signatures), _QUERY_BATCH_SIZE):
        distances = compute_distances(signatures[start : start + _QUERY_BATCH_SIZE], signatures)
        np.fill_diagonal(distances[:, start:], np.inf)
        indices = np.argpartition(distances, count - 1, axis=1)[:, :count]
        parts.append((indices, np.take_along_axis(distances, indices, 1)))
    return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def _keep_nearest(indices: Indices, distances: NDArray[np.float32], count: int) -> Neighbours:
    """Keep `count` distinct indices in each row."""
    order = np.argsort(indices, axis=1)
    indices = np.take_along_axis(indices, order, 1)
    distances = np.take_along_axis(distances, order, 1)
    distances[:, 1:][indices[:, 1:] == indices[:, :-1]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    return Neighbours(
        np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)
    )


def find_neighbours(signatures: Signatures, count: int) -> Neighbours:
    """Return each signature's `count` nearest others, of which there must be that many.

    For many images the search is approximate, so that its time is about linear in them.
    """
    if len(signatures) <= _MAX_EXACT_COUNT:
        return _keep_nearest(*_search_exactly(signatures, count), count)
    indices = np.empty((len(signatures), _TREE_COUNT, count), np.intp)
    distances, generator = np.empty(indices.shape, np.float32), np.random.default_rng(0)
    for tree in range(_TREE_COUNT):
        for leaf in _split_into_leaves(signatures, generator):
            leaf_indices, distances[leaf, tree] = _search_exactly(signatures[leaf], count)
            indices[leaf, tree] = leaf[leaf_indices]
    return _keep_nearest(
        indices.reshape(len(indices), -1), distances.reshape(len(indices), -1), count
    )
