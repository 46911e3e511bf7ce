"""The modern baseline: no symmetry but shifts is built in, and augmentation teaches the rest."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks
from symnets.models.frame import Frame, PooledHead, by_pose, with_sight
from symnets.models.recipes import MOTIONS, modern, searched
from symnets.models.record import declare
from symnets.sampling.warp import Images

PACE = 1.75  # from `benchmarks.pace`


def _convolution(below: int, filters: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(below, filters, size + stride - 1, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(filters), nn.SiLU()]


@declare(search=lambda _, effort: searched(effort, **MOTIONS), settle=with_sight)
class AugmentedCNN(nn.Module):
    """Five convolutions with batch norm and SiLU, in three stages with max pooling between."""

    static = True

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        channels: int = 32,
        side: int | None = None,
        stem: int = 1,
    ) -> None:
        super().__init__()
        checks.at_least(1, channels=channels)
        checks.weights(144 * channels**2)
        self.frame, self.recipe = Frame(image_shape, side, stem), modern(PACE)
        first, second, third = widths = channels, 2 * channels, 4 * channels
        self.stages = nn.ModuleList(
            [
                nn.Sequential(*_convolution(image_shape[0], first, 5, stem)),
                nn.Sequential(*_convolution(first, second, 3), *_convolution(second, second, 3)),
                nn.Sequential(*_convolution(second, third, 3), *_convolution(third, third, 3)),
            ]
        ).to(memory_format=torch.channels_last)
        self.head = PooledHead(widths, n_classes)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        maps, depths = self.frame(images), []
        for number, stage in enumerate(self.stages):
            maps = stage(maps)
            maps = functional.max_pool2d(maps, 2) if number < 2 else maps
            depths.append(by_pose(maps, maps.shape[1]))
        logits: Tensor = self.head(depths)
        return logits
