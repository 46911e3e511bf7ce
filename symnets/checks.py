"""Refusals of bad hyperparameters and inputs, naming the key, its value and what is allowed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, get_args

if TYPE_CHECKING:
    from torch import Tensor

MAX_WEIGHTS = 1_000_000_000


class DoesNotFit(ValueError):
    """A filter, pool or crop is larger than what it is applied to."""


@contextmanager
def naming(what: object = "", kind: type[Exception] = ValueError) -> Iterator[None]:
    """A `ValueError` within becomes one of this `kind`, which begins with `what` is at fault."""
    try:
        yield
    except ValueError as error:
        raise kind(f"{what}: {error}" if what else str(error)) from None


def weights(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise ValueError(f"a layer would have {count:,} weights; the limit is {MAX_WEIGHTS:,}")


def at_least(minimum: float, **values: float) -> None:
    for key, value in values.items():
        if not minimum <= value < math.inf:
            raise ValueError(f"{key}: {value} must be finite and at least {minimum}")


def at_most(maximum: float, **values: float) -> None:
    for key, value in values.items():
        if not 0 <= value <= maximum:
            raise ValueError(f"{key}: {value} must be from 0 to {maximum:,}")


def positive(**values: float | None) -> None:
    for key, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{key}: {value} must be finite and more than 0")


def one_of(literal: Any, **values: str) -> None:
    for key, value in values.items():
        if value not in get_args(literal):
            raise ValueError(f"{key}: {value!r} must be one of {', '.join(get_args(literal))}")


def fits(height: int, width: int, what: str, **values: int) -> None:
    for key, value in values.items():
        if value > min(height, width):
            raise DoesNotFit(f"{key}: {value} is larger than the {height}x{width} {what}")


def batch_of(shape: tuple[int, ...], images: "Tensor") -> None:
    if images.shape[1:] != shape or not images.is_floating_point():
        raise ValueError(
            f"input: {images.dtype} of shape {tuple(images.shape)} must be floats of shape "
            f"(batch, {', '.join(map(str, shape))})"
        )
