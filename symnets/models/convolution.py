"""The layer of both convnets."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks


class ConvLayer(nn.Module):
    """Convolution, sigmoid and max pooling. Errors name each key with `suffix` after it."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        filters: int,
        filter_size: int,
        pool_size: int,
        suffix: str = "",
    ) -> None:
        super().__init__()
        channels, height, width = shape
        size_key, pool_key = f"filter_size{suffix}", f"pool_size{suffix}"
        sizes = {f"filters{suffix}": filters, size_key: filter_size, pool_key: pool_size}
        checks.at_least(1, **sizes)
        checks.fits(height, width, "map below" if suffix else "image", **{size_key: filter_size})
        height, width = height - filter_size + 1, width - filter_size + 1
        checks.fits(
            height, width, f"map that {size_key} {filter_size} leaves", **{pool_key: pool_size}
        )
        checks.weights(filters * channels * filter_size**2)
        weight = torch.randn(filters, channels, filter_size, filter_size)
        self.weight = nn.Parameter(weight * 2 / (filter_size * math.sqrt(channels)))
        # Units that start off, in the sigmoid's bend, gave the strongest baseline on validation.
        self.bias = nn.Parameter(torch.full((filters,), -3.0))
        self.pool_size = pool_size
        self.output_shape = filters, height // pool_size, width // pool_size

    def forward(self, maps: Tensor) -> Tensor:
        # Channels last halves the time on a CPU. The sigmoid is monotone, so may follow the pool.
        weight = self.weight.to(memory_format=torch.channels_last)
        pooled = functional.max_pool2d(functional.conv2d(maps, weight, self.bias), self.pool_size)
        return torch.sigmoid(pooled)
