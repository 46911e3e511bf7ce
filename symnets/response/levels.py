"""One step of definition 1: compare with the templates, then pool."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from symnets.response.first_kernels import FirstKernel
from symnets.response.fitted import Fitted
from symnets.response.pooling import Maps, Pooling, pool
from symnets.sampling.products import linear


class Level(Fitted):
    """N_m(f)(q) = Ψ over h of K̂_{m-1}(f ∘ h, q), at every position that the level above needs.

    `codes` holds the templates as the kernel takes them: at the bottom, each one's orbit, and above
    it, each one's own normalised response.
    """

    templates: Tensor
    codes: Tensor

    def __init__(self, pooling: Pooling, first_kernel: FirstKernel | None) -> None:
        super().__init__("templates", "codes")
        self.pooling, self.first_kernel = pooling, first_kernel

    def kernel(self, below: Tensor) -> Maps:
        if self.first_kernel is None:
            return linear(functional.normalize(below, dim=-1), self.codes)
        # The maximum over a template's orbit makes any first kernel invariant.
        values = self.first_kernel(below.flatten(0, 1), self.codes.flatten(0, 1))
        return values.view(*below.shape[:2], *self.codes.shape[:2]).amax(2).clamp(min=0)

    def forward(self, below: Tensor, tables: Sequence[Tensor], weights: Tensor | None) -> Maps:
        maps = self.kernel(below)
        for table in tables:
            maps = pool(maps, table, self.pooling, weights)
        return maps

    def check_kernel(self) -> None:
        """Definition 1 asks for a normalised first kernel."""
        assert self.first_kernel is not None
        some = self.codes[0, :16]
        gram = self.first_kernel(some, some)
        square = gram.shape == (len(some), len(some))
        if not square or not torch.allclose(gram.diagonal(), gram.new_ones(()), atol=1e-3):
            raise ValueError(
                "first_kernel: it must give a matrix of patches by templates, with K(f, f) = 1"
            )
