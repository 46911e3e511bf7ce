"""The one interface of all groups, and what section 2 of Gens & Domingos derives from it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from symnets import checks
from symnets.poses import Elements, distinct, fingerprints

MAX_NEIGHBOURHOOD = 100_000
MAX_STEPS = 1_000
_MAX_ENTRIES = 50_000_000  # of all the elements' matrices: the tighter limit for long strings


@dataclass(frozen=True, eq=False)
class Group:
    """Elements are square matrices: P then Q is `Q @ P`, and P⁻¹ is `P.inverse()`.

    They act on column vectors, and the last basis vector is the origin. For transformations of a
    space of `dimension` d, that means homogeneous coordinates (x, y, 1) or (x, y, z, 1), in pixels
    from the centre. For permutations, `dimension` is 0 and a vector is a position, one-hot.

    `coordinates` gives the vector q that kernels see. It is zero at the identity, `axes` names its
    entries, and the last `dimension` of them are the translation. A Lie group has an `algebra`: a
    basis of the directions in which elements leave the identity. Only there can filters be aligned.
    """

    name: str
    dimension: int
    generators: Float[Tensor, "generators n n"]
    axes: tuple[str, ...]
    coordinates: Callable[[Elements], Float[Tensor, "*batch axes"]]
    algebra: Float[Tensor, "directions n n"] | None = None

    @property
    def identity(self) -> Elements:
        return torch.eye(self.generators.shape[-1], dtype=torch.float64)

    def check(self, **poses: Tensor) -> None:
        """Refuse tensors that are not invertible matrices of this group's size."""
        n = len(self.identity)
        for key, value in poses.items():
            if value.ndim < 3 or value.shape[-2:] != (n, n) or not value.numel():
                raise ValueError(
                    f"{key}: shape {tuple(value.shape)} must be (points, {n}, {n}) for {self.name}"
                )
            if not (value.double().det().abs() > 0).all():
                raise ValueError(f"{key}: every matrix must be finite and invertible")

    def exp(self, amounts: Float[Tensor, "*batch directions"]) -> Elements:
        """The element reached by moving along each direction of the algebra by its amount."""
        if self.algebra is None:
            raise ValueError(f"{self.name} is not a Lie group, so nothing can move within it")
        return torch.matrix_exp(torch.tensordot(amounts, self.algebra.to(amounts), 1).contiguous())

    def neighbourhood(self, k: int | None = None) -> Float[Tensor, "elements n n"]:
        """The products of at most `k` generators or their inverses, the identity first.

        The k-neighbourhood of f is `f @ neighbourhood(k)`. `None` gives all of a finite group.
        """
        if k is not None:
            checks.at_least(0, k=k)
        moves = torch.cat([self.generators.double(), self.generators.double().inverse()])
        limit = min(MAX_NEIGHBOURHOOD, _MAX_ENTRIES // self.identity.numel())
        what = "the whole of" if k is None else f"the {k}-neighbourhood in"
        shells = [self.identity[None]]
        seen = set(fingerprints(shells[0]).tolist())
        while len(shells[-1]) and (k is None or len(shells) <= k):
            shell = []
            for move in moves:
                reached = shells[-1] @ move
                new = []
                for row, key in enumerate(fingerprints(reached).tolist()):
                    if key not in seen:
                        seen.add(key)
                        new.append(row)
                shell.append(reached[new])
                if len(seen) > limit or len(shells) > MAX_STEPS:
                    raise ValueError(
                        f"k: {what} {self.name} is too large to build; the limits are {limit:,} "
                        f"elements and {MAX_STEPS:,} steps, and k = {len(shells) - 1} fits"
                    )
            shells.append(torch.cat(shell))
        return torch.cat(shells)

    def orbit(
        self,
        x: Tensor,
        act: Callable[[Elements, Tensor], Tensor] = torch.matmul,
        k: int | None = None,
    ) -> Tensor:
        """The distinct `act(s, x)`, for s in the k-neighbourhood or in all of a finite group.

        By default x is a point. A space's `transform` acts on images, volumes or strings.
        """
        moved = torch.stack([act(s, x.double()) for s in self.neighbourhood(k)])
        return moved[distinct(moved.reshape(len(moved), 1, -1))[0].sort().values].to(x.dtype)
