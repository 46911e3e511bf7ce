"""The other usual baseline for few labels: a pretrained backbone, trained further."""

import torch
from torch import Tensor, nn

from symnets import checks, groups
from symnets.backbones.encoder import MEAN, WHOLE, summaries
from symnets.backbones.network import Backbone
from symnets.backbones.sources import CONVNET
from symnets.layers.pooled import Pooled
from symnets.models import frozen
from symnets.models.folds import Scores
from symnets.models.recipes import modern, searched
from symnets.models.record import declare
from symnets.sampling.warp import Images

_LEAST_SIDE = 96
_RECIPE = {"lr": 3e-4, "batch_size": 16, "steps": 300, "epochs": 8, "gamma": 0.1}


class _Network(nn.Module):
    def __init__(self, backbone: Backbone, image_shape: tuple[int, int, int], n_classes: int):
        super().__init__()
        bands, self.backbone = image_shape[0], backbone
        self.colours: nn.Module = nn.Identity()
        if bands not in (1, 3):  # each colour starts as the mean of a third of the bands
            self.colours = nn.Conv2d(bands, 3, 1, bias=False)
            thirds = nn.functional.adaptive_avg_pool1d(torch.eye(bands), 3)
            self.colours.weight.data = thirds.T[..., None, None].contiguous()
        with torch.no_grad():
            self.head = nn.Linear(self.features(torch.zeros(1, *image_shape)).shape[1], n_classes)
        nn.init.zeros_(self.head.weight)  # so that the first steps do not spoil the backbone
        backbone.train().to(memory_format=torch.channels_last)

    def features(self, images: Images) -> Tensor:
        last = self.backbone(self.colours(images))[-1]
        if last.ndim == 4:
            return last.mean((2, 3))  # type: ignore[no-any-return]
        return torch.cat([summaries(last)[kind] for kind in (WHOLE, MEAN)], dim=1).to(images.dtype)

    def forward(self, images: Images) -> Scores:
        logits: Tensor = self.head(self.features(images))
        return logits


@declare(
    search=lambda _, effort: searched(effort, group=["D1", "D4"], lr=[2e-4, 5e-4]),
    audited=frozen.AUDITED,
)
class FineTuned(nn.Module):
    """All of the backbone is trained, under a linear classifier. The `group` gives the rotations
    and reflections that augment it, and over which its logits are averaged once it is trained."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        backbone: str = CONVNET,
        group: str = "D1",
        side: int | None = None,
    ) -> None:
        super().__init__()
        checks.at_least(2, n_classes=n_classes)
        self.image_shape = tuple(image_shape)
        loaded = Backbone(backbone, max(_LEAST_SIDE, *image_shape[1:]), side)
        self.pooled = Pooled(_Network(loaded, image_shape, n_classes), group, in_training=False)
        self.recipe = modern(1, **_RECIPE | groups.parse(group).augmentation)

    def forward(self, images: Images) -> Scores:
        checks.batch_of(self.image_shape, images)
        logits: Tensor = self.pooled(images)
        return logits
