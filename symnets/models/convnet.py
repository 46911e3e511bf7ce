"""The baseline of Gens & Domingos, section 6.1."""

import math
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from symnets import checks
from symnets.models import pictures
from symnets.models.convolution import ConvLayer
from symnets.models.head import Head
from symnets.models.recipes import RATES
from symnets.models.record import declare
from symnets.sampling.warp import Images


def _search(image_shape: tuple[int, int, int], effort: float) -> dict[str, Any]:
    return {"lr": RATES, "pool_size": max(1, min(image_shape[1:]) // 7), "validate_every": 5}


@declare(search=_search, pictures=lambda model, _: [pictures.filters(model.layer.weight)])
class ConvNet(nn.Module):
    """One layer of convolution, sigmoid and max pooling, then the hidden layer and logits."""

    static = True

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        filters: int = 50,
        filter_size: int = 5,
        pool_size: int = 3,
        hidden: int = 500,
    ) -> None:
        super().__init__()
        self.image_shape = tuple(image_shape)
        self.layer = ConvLayer(image_shape, filters, filter_size, pool_size)
        self.head = Head(math.prod(self.layer.output_shape), hidden, n_classes)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        checks.batch_of(self.image_shape, images)
        logits: Tensor = self.head(8 * self.layer(images).permute(0, 2, 3, 1).flatten(1))
        return logits
