"""Definition 3 of Bouvrie, Rosasco & Poggio: check it, meet it, and ask what meets it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch

from symnets import poses
from symnets.compatible.plane import Fault, ImageLayer
from symnets.compatible.points import locate
from symnets.compatible.strings import StringLayer
from symnets.compatible.symmetries import Symmetry, Transformations

Layer = ImageLayer | StringLayer

EVERY_ISOMETRY = Symmetry("every turn and reflection", poses.turns([1.0])[0, :2, :2])


@dataclass(frozen=True)
class Violation:
    """`witness` is a translation (conditions 1 and 3) or a point (2). Layers count from 1, up."""

    layer: int
    condition: int
    witness: tuple[float, ...]
    reason: str

    def __str__(self) -> str:
        return f"layer {self.layer}: {self.message}"

    @property
    def message(self) -> str:
        return f"condition {self.condition} of definition 3 fails: {self.reason}"


def _listed(layers: Layer | Sequence[Layer]) -> Sequence[Layer]:
    layers = layers if isinstance(layers, Sequence) else [layers]
    if not layers or any(lower.outer != upper.inner for lower, upper in pairwise(layers)):
        raise ValueError("layers: each one's outer patch must be the next one's inner patch")
    return layers


def _faults(layers: Sequence[Layer], r: Symmetry) -> Iterator[tuple[int, int, Fault | None]]:
    for number, layer in reversed(list(enumerate(layers, 1))):
        yield number, 1, layer.condition_1(r)
        yield number, 2, layer.condition_2(r)
        yield number, 3, layer.condition_3()
        r = layer.below(r)


def check(layers: Layer | Sequence[Layer], transformations: Transformations) -> list[Violation]:
    """Each condition that fails in each layer, with a witness. With none, assumption 1 holds.

    1. r_v T = T r_u: a transformation permutes the translations (equation 6).
    2. A transformation keeps each patch within itself.
    3. A translation keeps the inner patch within the outer.
    """
    layers = _listed(layers)
    found: dict[tuple[int, int], Violation] = {}
    for r in layers[-1].symmetries(transformations):
        for number, condition, fault in _faults(layers, r):
            if fault and (number, condition) not in found:
                witness = tuple(fault[0].tolist())
                found[number, condition] = Violation(number, condition, witness, fault[1])
    return [found[key] for key in sorted(found)]


def smallest[Layer: (ImageLayer, StringLayer)](layer: Layer, group: Transformations) -> Layer:
    """The layer with its translations completed to whole orbits (propositions 1, 2 and 4).

    No smaller compatible set holds them. If no set does, or a list of transformations is not a
    whole group, that is an error, with the reason.
    """
    symmetries = layer.symmetries(group, orthogonal=True)
    violations = check(layer, group)
    if all(violation.condition == 1 for violation in violations):
        given = layer
        for r in symmetries:
            moved = given.conjugates(r)
            new = moved[locate(moved, layer.translations) < 0]
            layer = replace(layer, translations=torch.cat([layer.translations, new]))
        violations = check(layer, group)
    if violations:
        raise ValueError(violations[-1].message)
    return layer


def supported(layers: Layer | Sequence[Layer]) -> list[Symmetry]:
    """Every isometry, or reversal and circular shift, with which the layers are compatible.

    Discs that never move support infinitely many, which is `[EVERY_ISOMETRY]`.
    """
    layers = _listed(layers)
    candidates = next((c for layer in layers[::-1] if (c := list(layer.candidates()))), [])
    return [
        r
        for r in candidates or [EVERY_ISOMETRY]
        if not any(fault for *_, fault in _faults(layers, r))
    ]
