"""When a quick routine may stand in for plain torch operations.

Kernels of our own, caches and loops over a batch are hidden from whatever records or transforms a
model. It would then fail, or give a derivative of zero.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.jit import is_tracing  # type: ignore[attr-defined]


def is_recorded() -> bool:
    """By a trace, `torch.compile` or `torch.export`. The batch then has no one size."""
    return bool(torch.compiler.is_compiling() or is_tracing())


def is_transformed(*tensors: Tensor) -> bool:
    """Within `torch.func`, or if any of them carries a forward-mode derivative."""
    return torch._C._are_functorch_transforms_active() or any(
        unpack_dual(each).tangent is not None for each in tensors
    )


def is_eager(*tensors: Tensor) -> bool:
    return not is_recorded() and not is_transformed(*tensors)


def is_differentiated(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def gradients(
    plain: Callable[..., Tensor], given: tuple[Tensor, ...], upstream: Tensor
) -> list[Tensor | None]:
    """Within a backward pass: those of `plain(*given)`, with a graph if that pass makes one."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [each.view_as(each) for each in given]  # as one may have been made from another
        wanted = [each for each in own if each.requires_grad]
        found = iter(torch.autograd.grad(plain(*own), wanted, upstream, create_graph=again))
    return [next(found) if each.requires_grad else None for each in own]


class _Twice(torch.autograd.Function):
    """Passes a gradient on to the quick routine, unless it is to be differentiated in turn."""

    @staticmethod
    def forward(
        context: Any, result: Tensor, plain: Callable[..., Tensor], *given: Tensor
    ) -> Tensor:
        context.plain = plain
        context.save_for_backward(*given)
        return result.detach()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        given = context.saved_tensors
        if torch.is_grad_enabled():
            return None, None, *gradients(context.plain, given, upstream)
        return upstream, None, *(None for _ in given)


def quickly(quick: Callable[..., Tensor], plain: Callable[..., Tensor], *given: Tensor) -> Tensor:
    """`quick(*given)`, which has a first derivative in reverse mode. `plain` gives the others."""
    if is_transformed(*given):
        return plain(*given)
    result = quick(*given)
    if result.requires_grad and not is_recorded():
        result = _Twice.apply(result, plain, *given)
    return result
