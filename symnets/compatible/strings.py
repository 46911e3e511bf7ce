"""A substring within an open or closed string (Bouvrie, Rosasco & Poggio, section 4.2)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from symnets import checks
from symnets.compatible import symmetries
from symnets.compatible.plane import Fault, centred_steps
from symnets.compatible.points import Points, distinct, show
from symnets.compatible.symmetries import Symmetry, Transformations


@dataclass(frozen=True, eq=False)
class StringLayer:
    """u ⊂ v by their lengths, and the translations H: the positions at which u starts, in a column.

    A symmetry is given as r_v. Then r_u is what it does within a substring: for reversal, the
    shorter reversal of equation 11.
    """

    inner: int
    outer: int
    translations: Points
    closed: bool = False

    def _windows(self) -> Tensor:
        """h_a(x), for every translation a and every position x of u."""
        return (self.translations.long() + torch.arange(self.inner)) % self.outer

    def symmetries(self, given: Transformations, *, orthogonal: bool = False) -> list[Symmetry]:
        return symmetries.of_strings(given, self.outer)

    def conjugates(self, r: Symmetry) -> Points:
        """Where each substring starts after r. Reversal gives v - u - a (equation 12)."""
        moved = r.action[self._windows()]
        if not self.closed:
            return moved.amin(1, keepdim=True).double()
        forwards = (moved[:, 1 % self.inner] - moved[:, 0]) % self.outer == 1
        return torch.where(forwards, moved[:, 0], moved[:, -1])[:, None].double()

    def _match(self, r: Symmetry) -> tuple[Tensor, Tensor]:
        """The r_u with which r_v ∘ h = h' ∘ r_u holds for most h, and for which h it does."""
        starts, moved = self.translations.long(), r.action[self._windows()]
        best = torch.arange(self.inner), torch.zeros(len(starts), dtype=torch.bool)
        within = (moved[0] - starts) % self.outer  # each h' that the first h might go to
        for r_u in within[within.amax(1) < self.inner]:
            to = (moved - r_u) % self.outer
            holds = (to == to[:, :1]).all(1) & torch.isin(to[:, 0], starts)
            if holds.sum() > best[1].sum():
                best = r_u, holds
            if holds.all():
                break
        return best

    def below(self, r: Symmetry) -> Symmetry:
        return Symmetry(r.name, self._match(r)[0])

    def condition_1(self, r: Symmetry) -> Fault | None:
        for row in (~self._match(r)[1]).nonzero()[:1, 0]:
            witness, moved = self.translations[row], r.action[self._windows()[row]].tolist()
            return witness, (
                f"{r.name} takes the substring at {show(witness)} to the positions {moved}, which "
                "no translation in the set matches"
            )
        return None

    def condition_2(self, r: Symmetry) -> Fault | None:
        for position in ((r.action < 0) | (r.action >= self.outer)).nonzero()[:1]:
            return position, (
                f"{r.name} takes position {show(position)} outside the string of {self.outer}"
            )
        return None

    def condition_3(self) -> Fault | None:
        starts = self.translations[:, 0]
        last = self.outer - (1 if self.closed else self.inner)
        for witness in self.translations[(starts < 0) | (starts > last)]:
            return witness, (
                f"the translation {show(witness)} takes part of the substring of {self.inner} "
                f"outside the string of {self.outer}"
            )
        return None

    def candidates(self) -> Iterator[Symmetry]:
        """Reversal and, if closed, the whole dihedral group of equation 10."""
        for order in (torch.arange(self.outer), torch.arange(self.outer).flip(0)):
            for shift in range(self.outer if self.closed else 1):
                yield symmetries.of_permutation((order + shift) % self.outer)


def string_layer(
    inner: int,
    outer: int,
    translations: Sequence[int] | Tensor | None = None,
    *,
    stride: float = 1,
    closed: bool = False,
) -> StringLayer:
    """By default the translations are all that fit, `stride` apart."""
    checks.at_least(1, patches=inner, stride=stride)
    if stride != int(stride):
        raise ValueError(f"stride: {stride} must be whole, for strings")
    if inner > outer:
        raise checks.DoesNotFit(f"patches: {inner} is longer than the string of {outer}")
    if translations is None:
        around = torch.arange(0, outer, int(stride))
        translations = around if closed else centred_steps(outer - inner, int(stride))
    starts = torch.as_tensor(translations, dtype=torch.float64).reshape(-1, 1)
    if not len(starts) or (starts != starts.round()).any():
        raise ValueError("translations: must be a list of whole positions")
    return StringLayer(inner, outer, distinct(starts % outer if closed else starts)[0], closed)
