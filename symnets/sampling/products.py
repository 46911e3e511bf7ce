"""The products that scoring spends its time in."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional
from torch.overrides import has_torch_function

from symnets.sampling.eager import is_differentiated, is_eager


def suits_onednn(*given: Tensor) -> bool:
    """Whether its own operations, which have no derivative, may stand in for torch's."""
    return (
        not is_differentiated(*given)
        and is_eager(*given)
        and all(each.is_cpu and each.dtype == torch.float32 and each.numel() for each in given)
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
    )


def linear(
    rows: Float[Tensor, "*batch n"], weight: Float[Tensor, "m n"], bias: Tensor | None = None
) -> Float[Tensor, "*batch m"]:
    """`functional.linear`, by oneDNN where no derivative is asked for.

    torch's default, MKL, takes twice as long on AMD's processors.
    """
    if suits_onednn(rows, weight, *([] if bias is None else [bias])):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return product
    return functional.linear(rows, weight, bias)


class Packed:
    """Filters in oneDNN's own layout. For an image or two, making that is half of `conv2d`."""

    def __init__(self, filters: Tensor, stride: int, padding: int, shape: torch.Size) -> None:
        self.filters, self.stride, self.padding = filters, stride, padding
        self.options = [padding] * 2, [stride] * 2, [1, 1], 1
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(filters, *self.options, shape)

    def conv2d(self, maps: Tensor) -> Tensor:
        if has_torch_function((maps,)):  # something watches for the plain function
            return functional.conv2d(maps, self.filters, None, self.stride, self.padding)
        convolve = torch.ops.mkldnn._convolution_pointwise
        responses: Tensor = convolve(maps, self.packed, None, *self.options, "none", [], "")
        return responses
