"""Find duplicates and near-duplicates, from pixels alone.

Two tests find near-duplicates. Both are relative to an image's other neighbours, so that images
which all look alike, as from a fixed camera, are not taken for copies.

1. The signatures are far closer than those neighbours. That finds recompressed, resized and
   re-exposed copies, and needs only fingerprints.
2. The fine texture registers, by phase correlation of overlapping tiles. That also finds copies
   that were cropped a little differently, such as several exposures of one surface.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from symnets.images.fingerprints import (
    FINE_SIDE,
    Fingerprints,
    Thumbnails,
    compute_fingerprints,
    list_orientations,
    normalise_contrast,
)
from symnets.images.neighbours import (
    Indices,
    Neighbours,
    compute_distances,
    correlate_signatures,
    find_neighbours,
)

_NEIGHBOUR_COUNT = 16  # the last of them sets an image's reference distance
_RELATIVE_RADIUS = 0.22  # of the reference distance
_MAX_RELATIVE_RADIUS, _MIN_PAIR_COUNT, _MIN_PRECISION = 0.62, 10, 0.85  # for calibrated radii
_ISOLATED_DISTANCE, _ISOLATED_RADIUS = 1.05, 0.45  # for an image that is like no other
_MAX_CANDIDATE_DISTANCE, _MAX_RELATIVE_CANDIDATE_DISTANCE = 1.1, 0.9
_MIN_SCORE, _MIN_RELATIVE_SCORE = 0.35, 2.5  # of registration. Unrelated textures score 0.12
_MAX_FAILURES = 2  # registrations in a row, after which farther neighbours are not tried
MAX_CLUSTER_SIZE = 32  # a longer chain of near-duplicates is a sequence, such as a turntable's
_TILE_SIDE = FINE_SIDE // 2
_WINDOW = np.sqrt(np.outer(*[np.hanning(_TILE_SIDE + 2)[1:-1]] * 2)).astype(np.float32)


class Duplicates(NamedTuple):
    """Duplicates have the same number in `clusters`, and exact ones also in `exact`. Both count
    from 0 in order of appearance. `chained_count` images form sequences that were left apart."""

    fingerprints: Fingerprints
    exact: Indices
    clusters: Indices
    chained_count: int = 0


def _renumber_values(values: NDArray[Any]) -> tuple[Indices, Indices]:
    """Return the first index of each distinct value, and each value's number among those."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse]


def _find_references(
    records: Fingerprints, neighbours: Neighbours, labels: NDArray[Any] | None
) -> tuple[Indices, NDArray[np.float32]]:
    """Return, for each image, a near one that is presumably no copy of it, and its distance.

    In a small class it is a far member of that class: if all of them look alike, that is the class.
    """
    indices, distances = neighbours.indices[:, -1].copy(), neighbours.distances[:, -1].copy()
    if labels is None:
        return indices, distances
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.unique(labels[order], return_index=True)[1][1:]):
        if 2 < len(members) <= 2 * _NEIGHBOUR_COUNT:
            within = compute_distances(records["signature"][members], records["signature"][members])
            far = np.argsort(within, axis=1)[:, round(0.75 * (len(members) - 1) + 0.01)]
            is_nearer = within[range(len(members)), far] < distances[members]
            indices[members[is_nearer]] = members[far[is_nearer]]
            distances[members] = np.minimum(distances[members], within[range(len(members)), far])
    return indices, distances


def _match_signatures(records: Fingerprints, neighbours: Neighbours) -> Indices:
    """Return (pairs, 2): each image with its neighbours that are within the radius of either.

    Drawings of one size have not been resampled or recompressed, so their outlines must be equal.
    """
    radii, drawings = records["radius"], records["drawing"]
    is_close = neighbours.distances < np.maximum(radii[:, None], radii[neighbours.indices])
    are_drawings = (drawings[:, None] > 0) & (drawings[:, None] == drawings[neighbours.indices])
    is_close &= ~are_drawings | (
        records["outline"][:, None] == records["outline"][neighbours.indices]
    )
    return np.stack([is_close.nonzero()[0], neighbours.indices[is_close]], axis=1)


def _are_different_drawings(first: Thumbnails, second: Thumbnails) -> bool:
    """Two drawings may share an outline by chance. A change of exposure also keeps the order of
    their tones."""
    if first.tones is None or second.tones is None or first.drawing != second.drawing:
        return False
    if len(first.tones) != len(second.tones):
        return True
    return bool((np.diff(second.tones[np.lexsort((second.tones, first.tones))]) < 0).any())


def _make_scorer(
    records: Fingerprints, thumbnails: Sequence[Thumbnails]
) -> Callable[[int, int], float]:
    """Return a function of two indices: the mean height of their tiles' phase correlation peaks."""

    @lru_cache(1_024)
    def compute_phases(index: int, orientation: int) -> NDArray[np.complex64]:
        fine = thumbnails[index].fine
        assert fine is not None
        detail, step = (
            normalise_contrast(list_orientations(fine)[orientation], 1.5),
            _TILE_SIDE // 2,
        )
        spectra = fft.rfft2(sliding_window_view(detail, _WINDOW.shape)[::step, ::step] * _WINDOW)
        return np.asarray(spectra / (abs(spectra) + 1e-6))

    @lru_cache(16_384)
    def score_ordered_pair(first: int, second: int) -> float:
        if thumbnails[first].fine is None or thumbnails[second].fine is None:
            return 0
        orientation = int(correlate_signatures(*records["signature"][[[first], [second]]]).argmax())
        product = compute_phases(first, orientation) * compute_phases(second, 0).conj()
        return float(fft.irfft2(product).max((-2, -1)).mean())

    return lambda first, second: score_ordered_pair(min(first, second), max(first, second))


def _match_textures(
    records: Fingerprints,
    thumbnails: Sequence[Thumbnails],
    neighbours: Neighbours,
    references: tuple[Indices, NDArray[np.float32]],
) -> Iterator[tuple[int, int]]:
    score_pair = _make_scorer(records, thumbnails)
    limits = np.minimum(_MAX_CANDIDATE_DISTANCE, _MAX_RELATIVE_CANDIDATE_DISTANCE * references[1])
    is_candidate = neighbours.distances < limits[:, None]
    for index in np.flatnonzero(is_candidate.any(1)).tolist():
        failure_count, reference = 0, int(references[0][index])
        if thumbnails[index].fine is None or thumbnails[reference].fine is None:
            continue
        for other in neighbours.indices[index, is_candidate[index]].tolist():
            score = score_pair(index, other)
            if score >= _MIN_SCORE and score >= _MIN_RELATIVE_SCORE * score_pair(index, reference):
                failure_count = 0
                yield index, other
            elif (failure_count := failure_count + 1) == _MAX_FAILURES:
                break


def _calibrate_radii(
    components: Indices, neighbours: Neighbours, references: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return radii within which nearly all neighbours proved to be duplicates, or zeros.

    A saved model has no texture to register, so this is how it finds re-cropped copies.
    """
    ratios = (neighbours.distances / references[:, None].clip(min=1e-6)).ravel()
    is_duplicate = (components[neighbours.indices] == components[:, None]).ravel()
    relative_radius = 0.0
    for low, high in pairwise(np.linspace(_RELATIVE_RADIUS, _MAX_RELATIVE_RADIUS, 5)):
        outcomes = is_duplicate[(low <= ratios) & (ratios < high)]
        if len(outcomes) < _MIN_PAIR_COUNT or outcomes.mean() < _MIN_PRECISION:
            break
        relative_radius = float(high)
    return relative_radius * references


def find_duplicates(
    thumbnails: Sequence[Thumbnails], labels: NDArray[Any] | None = None
) -> Duplicates:
    """Cluster the images, and set the radius of each one's fingerprint."""
    fingerprints = compute_fingerprints(thumbnails)
    firsts, exact = _renumber_values(fingerprints["key"])
    if len(firsts) <= 2:
        return Duplicates(fingerprints, exact, exact)
    records = fingerprints[firsts]
    neighbours = find_neighbours(records["signature"], min(_NEIGHBOUR_COUNT, len(records) - 1))
    references = _find_references(records, neighbours, None if labels is None else labels[firsts])
    thumbnails = [thumbnails[index] for index in firsts]
    is_isolated = (references[1] >= _ISOLATED_DISTANCE) & [
        not each.is_sparse for each in thumbnails
    ]
    records["radius"] = np.where(is_isolated, _ISOLATED_RADIUS, _RELATIVE_RADIUS * references[1])
    matches = [
        (first, second)
        for first, second in _match_signatures(records, neighbours).tolist()
        if not _are_different_drawings(thumbnails[first], thumbnails[second])
    ]
    matches += _match_textures(records, thumbnails, neighbours, references)
    pairs = np.array(matches, np.intp).reshape(-1, 2)
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(records),) * 2)
    components = connected_components(links, directed=False)[1]
    is_chained = np.bincount(components)[components] > MAX_CLUSTER_SIZE
    components = np.where(is_chained, -1 - np.arange(len(records)), components)
    radii = _calibrate_radii(components, neighbours, references[1])
    records["radius"] = np.where(is_chained, 0, np.maximum(records["radius"], radii))
    return Duplicates(
        records[exact], exact, _renumber_values(components[exact])[1], int(is_chained.sum())
    )


def match_known_images(fingerprints: Fingerprints, known: Fingerprints) -> NDArray[np.bool_]:
    """Return whether each image is one of the `known` images, or is within the radius of one."""
    is_known = np.isin(fingerprints["key"], known["key"])
    if not len(known) or is_known.all():
        return is_known
    known = known[_renumber_values(known["key"])[0]]
    records = np.concatenate([known, fingerprints[~is_known]])
    records["radius"][len(known) :] = 0
    neighbours = find_neighbours(records["signature"], min(_NEIGHBOUR_COUNT, len(records) - 1))
    first, second = np.sort(_match_signatures(records, neighbours), axis=1).T
    matched = second[(first < len(known)) & (second >= len(known))] - len(known)
    is_known[np.flatnonzero(~is_known)[matched]] = True
    return is_known
