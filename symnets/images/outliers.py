"""The range of one band's real values, without hot pixels and marks for missing data.

Small bright objects look much like those. So what few images have is always left out, but what many
have is left out only if the rest still shows something: else it is the signal, on noise.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Stack = NDArray[np.float64]  # (images, height, width), with NaN where there is no value

_RARE = 0.1  # of the images
_TAIL = 0.02  # of the values: the most that can be a detached few
_DETACHED = 3  # times the range of the rest
_STRUCTURE = 0.15  # the correlation of neighbours, which is 0 for noise
_HEADROOM = 0.5  # of the range, so that what is clipped still stands out
_HUGE = 1e19
_TYPE_ENDS = (32767, 65534, 65535, 2**31 - 1, 2**32 - 1)
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))


@dataclass(frozen=True)
class Range:
    """`room` is what to leave free below `low` and above `high`."""

    low: float
    high: float
    room: tuple[float, float] = (0, 0)
    no_data: tuple[float, ...] = ()


def surely_no_data(value: float) -> bool:
    """-9999 and its like, the least value of a type, and the greatest floats."""
    nines = re.fullmatch(r"(-|9)9{3,}(\.9+)?", f"{value:.7g}")
    return bool(nines) or value in (-32768, -32767, -(2**31)) or abs(value) > _HUGE


def _pairs(stack: Stack, down: int, across: int) -> tuple[Stack, Stack]:
    stack = stack[..., ::-1] if across < 0 else stack
    height, width = stack.shape[1] - down, stack.shape[2] - abs(across)
    return stack[:, :height, :width], stack[:, down:, abs(across) :]


def _greatest(values: Stack) -> float:
    return float(np.fmax.reduce(values, axis=None, initial=-np.inf))


def _shared_peak(stack: Stack) -> float:
    """The greatest value that two neighbours both reach."""
    return max(_greatest(np.minimum(*_pairs(stack, *step))) for step in _NEIGHBOURS)


def _marker(stack: Stack, sign: int) -> float:
    """Each of these three gives the greatest value to keep, of a stack that was multiplied by
    `sign`. Here, all but one value that is usual for no data and lies far from the others."""
    values = stack[~np.isnan(stack)]
    top, rest = values.max(), values[values < values.max()]
    value = sign * top
    if not len(rest) or not (
        (value <= 0 and sign < 0) or value in _TYPE_ENDS or surely_no_data(value)
    ):
        return np.inf
    inner = rest[rest > rest.min()]  # the other end may have a mark too
    span = (len(inner) and np.ptp(inner)) or np.ptp(rest)
    return rest.max() if 0 < span < top - rest.max() else np.inf


def _isolated(stack: Stack, sign: int) -> float:
    high, low = _shared_peak(stack), -_shared_peak(-stack)
    return 2 * high - low if high > low else np.inf


def _detached(stack: Stack, sign: int) -> float:
    values = np.sort(stack[~np.isnan(stack)])
    few = int(_TAIL * len(values))
    tail, spans = values[-few - 1 :], values[-few - 1 : -1] - values[few]
    gaps = np.flatnonzero((np.diff(tail) > _DETACHED * spans) & (spans > 0))
    return tail[gaps[0]] if len(gaps) else np.inf


def _shows_something(stack: Stack) -> bool:
    known = ~np.isnan(stack)
    means = np.nansum(stack, (1, 2), keepdims=True) / known.sum((1, 2), keepdims=True).clip(min=1)
    centred = np.where(known, stack - means, 0)
    centred /= abs(centred).max() or 1
    products = [np.multiply(*_pairs(centred, *step)).sum() for step in _NEIGHBOURS[:2]]
    return bool(max(products) > _STRUCTURE * (centred**2).sum())


def _suspects(stack: Stack, of_bytes: bool) -> Iterator[tuple[str, int, NDArray[np.bool_]]]:
    """The kind, the side and the places of outliers. The caller removes each before the next."""
    tests = {"isolated": _isolated}
    if not of_bytes:  # which use every value of their type
        tests = {"marker": _marker, **tests, "detached": _detached}
    for _ in range(3):  # one kind can hide another
        found = False
        for kind, test in tests.items():
            for side, sign in enumerate((-1, 1)):
                signed = sign * stack
                if (places := signed > test(signed, sign)).any():
                    found = True
                    yield kind, side, places
        if not found:
            return


def real_range(stack: Stack, of_bytes: bool) -> Range:
    if np.isnan(stack).all():
        return Range(0, 0)
    bold, wary = stack.copy(), stack.copy()  # without all suspects, and without the certain ones
    roomy: dict[bool, set[int]] = {False: set(), True: set()}
    marks: dict[bool, list[float]] = {False: [], True: []}
    for kind, side, places in _suspects(bold, of_bytes):
        value = float(bold[places][0])
        rare = places.any((1, 2)).sum() <= max(1, _RARE * len(stack))
        in_huge_units = abs(value) > _HUGE and _greatest(abs(bold[~places])) > abs(value) / 1e6
        certain = bool(rare or (kind == "marker" and surely_no_data(value) and not in_huge_units))
        for values in (bold, wary)[: 1 + certain]:
            values[places] = np.nan
        roomy[certain] |= {side} if kind == "detached" or not certain else set()
        marks[certain] += [value] * (kind == "marker")
    kept, sides, no_data = wary, roomy[True], marks[True]
    if roomy[False] and _shows_something(bold):
        kept, sides, no_data = bold, sides | roomy[False], no_data + marks[False]
    low, high = -_greatest(-kept), _greatest(kept)
    below, above = (_HEADROOM * (high - low) * (side in sides) for side in range(2))
    return Range(low, high, (below, above), tuple(no_data))
