"""The baseline of Gens & Domingos, section 6.2."""

import math

from jaxtyping import Float
from torch import Tensor, nn

from symnets.models import pictures
from symnets.models.convolution import ConvLayer
from symnets.models.head import Head
from symnets.models.record import declare
from symnets.models.window import Window
from symnets.sampling.warp import Images


@declare(pictures=lambda model, _: [pictures.filters(model.layer.weight)])
class TwoLayerConvNet(nn.Module):
    """Two layers of convolution, sigmoid and max pooling, then the hidden layer and logits."""

    static = True

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        crop: int | None = None,
        filters: int = 50,
        filter_size: int = 6,
        pool_size: int = 2,
        filters_2: int | None = None,
        filter_size_2: int = 6,
        pool_size_2: int = 2,
        hidden: int = 500,
    ) -> None:
        super().__init__()
        self.window = Window(image_shape, crop)
        self.layer = ConvLayer(self.window.output_shape, filters, filter_size, pool_size)
        filters_2 = filters if filters_2 is None else filters_2
        self.layer_2 = ConvLayer(
            self.layer.output_shape, filters_2, filter_size_2, pool_size_2, "_2"
        )
        for layer in (self.layer, self.layer_2):  # did best on validation photographs
            layer.weight.data *= 2
        self.head = Head(math.prod(self.layer_2.output_shape), hidden, n_classes)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        maps = self.layer_2(self.layer(self.window(images)))
        logits: Tensor = self.head(8 * maps.permute(0, 2, 3, 1).flatten(1))
        return logits
