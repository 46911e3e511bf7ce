"""Two nested patches of the plane (Bouvrie, Rosasco & Poggio, section 4.1).

Both are centred on the origin, so a transformation is the same matrix on each: r_u = r_v.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from symnets import checks, poses
from symnets.compatible import symmetries
from symnets.compatible.points import TOLERANCE, Points, distinct, locate, show
from symnets.compatible.symmetries import Symmetry, Transformations

Shape = tuple[int, int]  # height, width
Fault = tuple[Tensor, str]  # a witness, and what is wrong with it

_CORNERS = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]).double()


def _half(shape: Shape) -> Tensor:
    return torch.tensor(shape[::-1]).double() / 2


def describe(shape: Shape, disc: bool = False) -> str:
    return f"disc of diameter {min(shape)}" if disc else f"{shape[0]}x{shape[1]} patch"


@dataclass(frozen=True, eq=False)
class ImageLayer:
    """u ⊂ v, and the translations H: where u's centre goes, as (x, y) from v's centre.

    With `disc`, each patch is the largest disc in its rectangle.
    """

    inner: Shape
    outer: Shape
    translations: Points
    disc: bool = False

    def _excess(self, points: Points, shape: Shape, margin: Shape = (0, 0)) -> Tensor:
        """Whether `margin`, centred on each point, reaches beyond `shape`."""
        if self.disc:
            beyond: Tensor = points.norm(dim=-1) - (min(shape) - min(margin)) / 2 > TOLERANCE
            return beyond
        return (points.abs() - (_half(shape) - _half(margin)) > TOLERANCE).any(-1)

    def symmetries(self, given: Transformations, *, orthogonal: bool = False) -> list[Symmetry]:
        return symmetries.of_images(given, orthogonal=orthogonal)

    def conjugates(self, r: Symmetry) -> Points:
        """The b with r ∘ t_a = t_b ∘ r, for each translation a (lemma 1 and equation 7)."""
        return self.translations @ r.action.T

    def below(self, r: Symmetry) -> Symmetry:
        return r

    def condition_1(self, r: Symmetry) -> Fault | None:
        moved = self.conjugates(r)
        rows = locate(moved, self.translations)
        for row in (rows < 0).nonzero()[:1, 0]:
            witness = self.translations[row]
            return witness, (
                f"{r.name} takes the translation {show(witness)} to {show(moved[row])}, which is "
                "not in the set"
            )
        for witness in self.translations[locate(self.translations, moved) < 0][:1]:
            return witness, f"{r.name} takes no translation to {show(witness)}"
        return None

    def condition_2(self, r: Symmetry) -> Fault | None:
        for shape in (self.inner, self.outer):
            rim = _CORNERS * _half(shape)
            if self.disc:  # the direction that r lengthens most
                rim = torch.linalg.svd(r.action).Vh[:1] * min(shape) / 2
            for witness in rim[self._excess(rim @ r.action.T, shape)][:1]:
                return witness, (
                    f"{r.name} takes the point {show(witness)} of the {describe(shape, self.disc)} "
                    f"to {show(r.action @ witness)}, outside it"
                )
        return None

    def condition_3(self) -> Fault | None:
        for witness in self.translations[self._excess(self.translations, self.outer, self.inner)]:
            return witness, (
                f"the translation {show(witness)} takes part of the "
                f"{describe(self.inner, self.disc)} outside the {describe(self.outer, self.disc)}"
            )
        return None

    def candidates(self) -> Iterator[Symmetry]:
        """Every orthogonal map that could keep this layer. None, if all do."""
        if not self.disc:
            yield from symmetries.of_images("D4")
            return
        radii = self.translations.norm(dim=-1)
        rim = self.translations[(radii > radii.max() - TOLERANCE) & (radii > TOLERANCE)]
        angles = torch.atan2(rim[:, 1], rim[:, 0])
        for mirror in (1, -1) if len(rim) else ():
            turns = poses.turns((angles - mirror * angles[0]).remainder(math.tau).sort()[0])
            yield from symmetries.of_images(turns @ poses.scalings([[1, mirror]]))


def centred_steps(slack: int, stride: int) -> Tensor:
    """Whole positions from 0 to `slack`, `stride` apart, and as near the middle as they can be."""
    return torch.arange(slack % stride // 2, slack + 1, stride).double()


def _rings(radius: float, stride: float, order: int) -> Points:
    """Whole orbits of C_order about `stride` apart, as in the paper's figure 1."""
    rings = [poses.ring(1, 0)]
    for step in range(1, int(radius / stride + TOLERANCE) + 1):
        rings.append(poses.ring(order * max(1, round(math.tau * step / order)), step * stride))
    return torch.cat(rings)[:, :2, 2]


def image_layer(
    inner: int | Shape,
    outer: int | Shape,
    translations: Points | Sequence[Sequence[float]] | None = None,
    *,
    stride: float = 1,
    disc: bool = False,
    order: int = 4,
) -> ImageLayer:
    """By default the translations are all that fit, `stride` apart.

    Rectangles move on the pixel grid. Discs move on rings, in whole orbits of C_order.
    """
    u, v = ((s, s) if isinstance(s, int) else (s[0], s[1]) for s in (inner, outer))
    checks.at_least(1, patches=min(u))
    checks.positive(stride=stride)
    if u[0] > v[0] or u[1] > v[1]:
        raise checks.DoesNotFit(f"patches: the {describe(u)} is larger than the {describe(v)}")
    if translations is None and disc:
        translations = _rings((min(v) - min(u)) / 2, stride, order)
    elif translations is None:
        if stride != int(stride):
            raise ValueError(f"stride: {stride} must be whole, for patches on the pixel grid")
        rows, columns = (
            centred_steps(b - a, int(stride)) - (b - a) / 2 for a, b in zip(u, v, strict=True)
        )
        translations = torch.cartesian_prod(rows, columns).flip(-1)
    points = torch.as_tensor(translations, dtype=torch.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points) or not points.isfinite().all():
        raise ValueError(f"translations: shape {tuple(points.shape)} must be a list of (x, y)")
    return ImageLayer(u, v, distinct(points)[0], disc)
