"""What 16 bits cannot hold, and what must not hide a NaN."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch
from torch import Tensor, nn


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least. Poses need that: in bfloat16, pixel 100 is known to half a pixel."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """It adds nothing to a graph that is recorded outside autocast."""
    mixed = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if mixed else nullcontext()


def with_nans(result: Tensor, source: Tensor) -> Tensor:
    """NaN throughout each item whose `source` has one. A pose that is NaN reads finite values."""
    spoiled = source.detach().flatten(1).isnan().any(1)
    return result.masked_fill(spoiled.view(-1, *[1] * (result.ndim - 1)), torch.nan)


class Unrounded(nn.Module):
    """A cast such as `half()` never makes its tensors coarser, but may move them or refine them.

    It is for weights that were solved for, and cancel to many digits.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def kept(old: Tensor) -> Tensor:
            new = fn(old)
            floats = old.is_floating_point() and new.is_floating_point()
            coarser = floats and torch.finfo(new.dtype).eps > torch.finfo(old.dtype).eps
            return old.to(new.device) if coarser else new

        super()._apply(kept, recurse)  # type: ignore[no-untyped-call]
        return self
