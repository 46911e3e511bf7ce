"""The candidates of a search that does not try them all, and how far apart they lie."""

import itertools
import json
import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from symnets.pipeline.params import Range, range_of
from symnets.signatures import get_signature

Point = dict[str, Any]


def whole_numbers(function: Callable[..., Any], grid: Mapping[str, list[Any]]) -> set[str]:
    """The keys whose ranges hold whole numbers: by annotation, by default, or else by the ends."""
    parameters, found = get_signature(function).parameters, set()
    for key, values in grid.items():
        if span := range_of(values):
            given = parameters.get(key)
            hints = [{given.annotation, *get_args(given.annotation)}] if given else []
            hints += [{type(given and given.default)}, {type(span.low), type(span.high)}]
            if float not in next(kinds for kinds in hints if kinds & {int, float}):
                found.add(key)
    return found


def _within(span: Range, whole: bool, share: float) -> float:
    """Other numbers are rounded, so that they can be read and typed again."""
    low, high = (math.ceil(span.low), math.floor(span.high) + 1) if whole else span[1:]
    value: float = (
        low * (high / low) ** share if span.scale == "log" else low + share * (high - low)
    )
    if whole:
        return max(math.ceil(span.low), math.floor(value))
    digits = 2 - math.floor(math.log10(min(abs(value) or math.inf, high - low)))
    return min(max(round(value, digits), low), high)


def points(
    grid: Mapping[str, list[Any]], most: float, whole: Collection[str], seed: str
) -> list[Point]:
    """Every combination if there are `most` or fewer, and else so many drawn at random."""
    spans = {key: span for key, values in grid.items() if (span := range_of(values))}
    for key in spans.keys() & whole:
        if math.ceil(spans[key].low) > spans[key].high:
            raise ValueError(f"{key}: there is no whole number from {spans[key]}")
    if not spans and math.prod(map(len, grid.values())) <= most:
        return [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    drawn: list[Point] = [{} for _ in range(int(most))]
    for key, values in grid.items():  # by itself, so that the order of the keys does not count
        stream, listed = random.Random(f"{seed} {key}"), sorted(values, key=json.dumps)
        for point in drawn:
            share = stream.random()
            point[key] = (
                _within(spans[key], key in whole, share)
                if key in spans
                else listed[int(share * len(listed))]
            )
    return list({json.dumps(point): point for point in drawn}.values())


class Places:
    """Each point's place on every key that varies. Numbers lie from 0 to 1, by their rank, which
    suits any scale. Other values are `kinds`, numbered from 0, and all 1 apart."""

    def __init__(self, chosen: Sequence[Point]) -> None:
        columns, self.kinds = [], list[int]()
        for key in sorted(chosen[0]):
            values = [point[key] for point in chosen]
            ordered = all(type(each) in (int, float) for each in values)
            names = values if ordered else list(map(json.dumps, values))
            distinct, ranks = np.unique(names, return_inverse=True)
            if len(distinct) > 1:
                columns.append(ranks / (len(distinct) - 1) if ordered else ranks)
                self.kinds.append(0 if ordered else len(distinct))
        self.rows = np.array(columns, float).reshape(len(columns), len(chosen)).T

    def distances(self, place: Sequence[float]) -> NDArray[np.float64]:
        """Squared, from `place` to each point. Rounded, so that processors agree on a tie."""
        found: NDArray[np.float64] = (np.abs(self.rows - place).clip(max=1) ** 2).sum(1).round(9)
        return found
