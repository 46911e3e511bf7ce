"""A response's patches and translations, for inputs of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from symnets import checks, compatible
from symnets.compatible import Layer, Transformations, symmetries
from symnets.response.schedule import Reader, patch_points

Extent = tuple[int, ...]  # (length,) of a string, or (height, width)


def _is_reversal(group: Transformations | None) -> bool:
    return isinstance(group, str) and group.strip().lower() == "reversal"


def _matrices(key: str, group: Transformations | None) -> Tensor:
    with checks.naming(key):
        found = symmetries.of_images("C1" if group is None else group, orthogonal=True)
    return torch.stack([r.action for r in found])


@dataclass(frozen=True)
class Architecture:
    """The sizes are those below the input, which is always the top patch."""

    sizes: tuple[int, ...]
    strides: tuple[float, ...]
    translations: Sequence[Any] | None
    group: Transformations | None
    kernel_group: Transformations | None
    closed: bool

    def _off_grid(self) -> bool:
        """Only discs are kept by turns that leave the pixel grid (condition 2)."""
        both = _matrices("invariant_to", self.group), self.turns()
        return any(not torch.allclose(each, each.round(), atol=1e-6) for each in both)

    def turns(self) -> Tensor:
        return _matrices("kernel_invariant_to", self.kernel_group)

    def _layer(self, number: int, outer: Extent, top: bool) -> Layer:
        inner, stride = self.sizes[number], self.strides[number]
        given = self.translations[number] if self.translations else None
        if len(outer) == 1:
            closed = self.closed and top
            return compatible.string_layer(inner, outer[0], given, stride=stride, closed=closed)
        matrices = _matrices("invariant_to", self.group)
        order = int((matrices.det() > 0).sum())
        return compatible.image_layer(
            inner, (outer[0], outer[1]), given, stride=stride, disc=self._off_grid(), order=order
        )

    def layers(self, extent: Extent) -> list[Layer]:
        """From the bottom up, each with the fewest translations that make it compatible."""
        if self.closed and len(extent) == 2:
            raise ValueError("closed: only strings can be closed, and these are images")
        outers = [*((size,) * len(extent) for size in self.sizes[1:]), extent]
        layers: list[Any] = [
            self._layer(m, outer, m == len(outers) - 1) for m, outer in enumerate(outers)
        ]
        for layer in layers:
            if fault := layer.condition_3():
                raise ValueError(f"translations: {fault[1]}")
        with checks.naming("invariant_to"):
            group = self.group
            return layers if group is None else [compatible.smallest(a, group) for a in layers]

    def orbits(self, templates: Tensor) -> Tensor:
        """q ∘ r at the first patch's points, as (transformations, templates, channels, points)."""
        if templates.ndim == 3:
            if self.kernel_group is None:
                return templates[None]
            if not _is_reversal(self.kernel_group):
                raise ValueError(
                    f"kernel_invariant_to: unknown group {self.kernel_group!r} for strings; "
                    "allowed: reversal"
                )
            return torch.stack([templates, templates.flip(-1)])
        shape = templates.shape[2], templates.shape[3]
        points = patch_points(shape, self._off_grid()) @ self.turns().mT
        return Reader.of_images(shape, points).to(templates)(templates).transpose(0, 1)


def check_patches(patches: Sequence[int]) -> None:
    if not patches or any(type(size) is not int for size in patches):
        raise ValueError(f"patches: {patches!r} must be a list of whole sizes, such as (5, 13, 28)")
    checks.at_least(1, patches=patches[0])
    for inner, outer in pairwise(patches):
        if inner >= outer:
            raise ValueError(
                f"patches: {tuple(patches)} are not nested; each must be larger than the one "
                f"before, and {outer} is not larger than {inner}"
            )


def check_group(key: str, group: Transformations | None) -> None:
    """Refuse what can act on neither images nor strings."""
    if not _is_reversal(group):
        _matrices(key, group)
