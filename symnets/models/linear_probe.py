"""The usual baseline for few labels: a linear classifier on a frozen backbone's last features."""

import torch
from torch import Tensor, nn

from symnets import checks
from symnets.backbones.encoder import MEAN, WHOLE, Encoder
from symnets.backbones.sources import DEFAULT
from symnets.layers.pooled import Pooled
from symnets.models import folds, frozen
from symnets.models.block_ridge import BlockRidge
from symnets.models.folds import Labels, Scores
from symnets.models.record import declare
from symnets.sampling.warp import Images

_TUNED = 1024


@declare(
    **frozen.RECORD,
    search=lambda *_: {"group": ["C1", "D1", "C4", "D4"]},
    note=lambda model: frozen.taught(model.head),
)
class LinearProbe(nn.Module):
    """Ridge regression on the class token and the mean of the others, or on a convnet's maxima and
    means. The penalty, and the weight of the two, come from leaving labels out.

    With a `group`, the features are averaged over its rotations and reflections. For a linear
    classifier, that is what augmentation and test-time averaging give.
    """

    columns: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        backbone: str = DEFAULT,
        group: str = "C1",
        side: int | None = None,
        bfloat16: bool | None = None,
    ) -> None:
        super().__init__()
        checks.at_least(2, n_classes=n_classes)
        encoder = Encoder(backbone, image_shape, side, bfloat16)
        self.image_shape, self.pooled = tuple(image_shape), Pooled(encoder, group)
        last = encoder.blocks[-1].depth
        kept = [each.depth == last and each.kind in (WHOLE, MEAN) for each in encoder.blocks]
        sizes = torch.tensor([each.size for each in encoder.blocks])
        columns = torch.tensor(kept).repeat_interleave(sizes).nonzero()[:, 0]
        self.register_buffer("columns", columns, persistent=False)
        count = sum(kept)
        blocks = sizes[kept].tolist(), [False] * count, torch.eye(count), [1.0] * count
        self.head = BlockRidge(*blocks, n_classes, _TUNED)

    def features(self, images: Images) -> Tensor:
        checks.batch_of(self.image_shape, images)
        found: Tensor = self.pooled(images)[:, self.columns]
        return found

    @torch.no_grad()
    def fit(
        self,
        images: Tensor,
        labels: Labels,
        groups: Labels | None = None,
        balance: bool = False,
        unlabelled: Tensor | None = None,
    ) -> Scores:
        """`images` are bytes, or floats in 0..1. Gives their cross-validated logits."""
        images = frozen.joined(images, unlabelled)
        features = frozen.in_batches(self.features, images, self.columns.device)
        return frozen.fit_head(self.head, features, labels, folds.usable(groups, labels), balance)

    def forward(self, images: Images) -> Scores:
        logits: Tensor = self.head(self.features(images))
        return logits.to(images.dtype)
