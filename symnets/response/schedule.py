"""Which patches a response needs, so that each is computed once.

Definition 1 is a recursion in which neighbouring patches ask for the same smaller ones. Going down
from the whole input, each layer's positions are the distinct sums of those above and its
translations. Going up, a table says which of them each position above pools.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from symnets import poses
from symnets.compatible import ImageLayer, Layer
from symnets.compatible.points import Points, distinct
from symnets.sampling.warp import sample

MAX_PAIRS = 20_000_000  # of a position and a translation, or a position and a pixel


def patch_points(shape: tuple[int, int], disc: bool) -> Points:
    """The centres of a patch's pixels, as (x, y), row by row."""
    points = poses.lattice(*shape).flatten(0, 1)[:, :2, 2]
    return points[points.norm(dim=-1) <= min(shape) / 2] if disc else points


@dataclass(frozen=True)
class Reader:
    """Values at fixed points: by index where all are on the grid, and else bilinearly."""

    index: Int[Tensor, "positions points"] | None
    grid: Float[Tensor, "positions points 2"] | None

    @staticmethod
    def of_images(shape: Sequence[int], points: Tensor) -> "Reader":
        size = torch.tensor(shape[::-1])
        pixels = points + (size - 1) / 2
        on_grid = (pixels - pixels.round()).abs().max() < 1e-9
        if on_grid and (pixels > -0.5).all() and (pixels < size - 0.5).all():
            x, y = pixels.round().long().unbind(-1)
            return Reader(y * shape[1] + x, None)
        return Reader(None, 2 * points / size)

    def to(self, like: Tensor) -> "Reader":
        index = None if self.index is None else self.index.to(like.device)
        return Reader(index, None if self.grid is None else self.grid.to(like))

    def __call__(self, signal: Tensor) -> Float[Tensor, "batch positions channels points"]:
        if self.index is not None:
            values = signal.flatten(2).gather(2, self.index.flatten().expand(*signal.shape[:2], -1))
            return torch.unflatten(values, 2, self.index.shape).transpose(1, 2)
        assert self.grid is not None
        return sample(signal, self.grid, "border").transpose(1, 2)


@dataclass(frozen=True)
class Schedule:
    """`tables[m]` pools layer m's kernels, in one step or, for a lattice, an axis at a time."""

    reader: Reader
    positions: int
    tables: list[list[Int[Tensor, "out translations"]]]


def _within_limit(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"patches: one input needs {pairs:,} reads in a layer, and the limit is {MAX_PAIRS:,}; "
            "use a larger stride or fewer layers"
        )


def _factors(translations: Points) -> list[Points]:
    """Sets whose sums are the translations, each once: a row and a column, for a lattice."""
    axes = [distinct(translations * axis)[0] for axis in torch.eye(translations.shape[1])]
    lattice = len(axes) == 2 and len(axes[0]) * len(axes[1]) == len(translations)
    return axes if lattice else [translations]


def schedule(layers: Sequence[Layer], separable: bool, like: Tensor) -> Schedule:
    """For inputs of the top layer's outer shape. `separable` says that Ψ may go axis by axis."""
    top, first = layers[-1], layers[0]
    positions = torch.zeros(1, top.translations.shape[1], dtype=torch.float64)
    tables: list[list[Tensor]] = []
    for layer in reversed(layers):
        split = separable and len(positions) > 1
        tables.insert(0, [])
        for steps in _factors(layer.translations) if split else [layer.translations]:
            _within_limit(len(positions) * len(steps))
            sums = (positions[:, None] + steps).flatten(0, 1)
            positions, table = distinct(sums if isinstance(top, ImageLayer) else sums % top.outer)
            tables[0].insert(0, table.view(-1, len(steps)).to(like.device))
    if isinstance(first, ImageLayer) and isinstance(top, ImageLayer):
        points = patch_points(first.inner, first.disc)
        _within_limit(len(positions) * len(points))
        reader = Reader.of_images(top.outer, positions[:, None] + points)
    else:
        assert isinstance(first.inner, int)
        assert isinstance(top.outer, int)
        reader = Reader((positions.long() + torch.arange(first.inner)) % top.outer, None)
    return Schedule(reader.to(like), len(positions), tables)
