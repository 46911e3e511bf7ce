"""The neural response as a classifier."""

from typing import Any, Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from symnets import checks
from symnets.models import pictures
from symnets.models.frame import LARGEST_DEFAULT, Frame
from symnets.models.record import declare
from symnets.models.ridge import Kind, Ridge
from symnets.response import NeuralResponse
from symnets.response.pooling import Named
from symnets.sampling.precision import Unrounded, widened, without_autocast
from symnets.sampling.warp import Images


def _search(image_shape: tuple[int, int, int], effort: float) -> dict[str, Any]:
    return {"invariant_to": ["C1", "C8", "D8"], "stride": 1 + (min(image_shape[1:]) > 24)}


@declare(
    search=_search,
    pictures=lambda m, _: [pictures.filters(m.response.levels[0].templates, "first templates")],
)
class ResponseClassifier(Unrounded):
    """Templates drawn from the training images, then a linear or kernel classifier.

    It has no gradients to follow: `fit` does all of its training. The default patch is two thirds
    of the image, which is then first made small: the cost grows with its side's fourth power.
    """

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        patches: list[int] | None = None,
        side: int | None = None,
        templates: int = 256,
        pooling: Named = "max",
        invariant_to: str | None = "C16",
        stride: float = 1,
        first_kernel: Literal["cosine", "correlation", "histogram"] = "cosine",
        classifier: Kind = "kernel",
        width: float = 1.5,
        centres: int = 2000,
    ) -> None:
        super().__init__()
        self.image_shape = tuple(image_shape)
        self.frame: nn.Module = nn.Identity()
        extent = image_shape[1:]
        if side is not None or (patches is None and max(extent) > LARGEST_DEFAULT):
            self.frame = Frame(image_shape, side)
            extent = self.frame.side, self.frame.side
        if patches is None:
            patches = [max(1, round(2 * min(extent) / 3))]
        self.response = NeuralResponse(
            patches, templates, pooling, invariant_to, stride=stride, first_kernel=first_kernel
        )
        self.response.layers(*extent)
        self.head = Ridge(classifier, n_classes, width, centres)

    @torch.no_grad()
    def fit(self, images: Images, labels: Int[Tensor, "batch"]) -> None:
        """The templates follow torch's seed, as another model's initial weights do."""
        checks.batch_of(self.image_shape, images)
        images = self.frame(images)
        self.head.fit(self.response.fit(images, torch.default_generator)(images), labels)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        checks.batch_of(self.image_shape, images)
        with without_autocast(images.device):
            logits: Tensor = self.head(self.response(self.frame(widened(images))))
        return logits.to(images.dtype)
