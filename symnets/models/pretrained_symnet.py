"""A symnet whose filter is a pretrained network, and whose group the labels choose."""

from functools import lru_cache, partial
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks
from symnets.backbones.encoder import KINDS, Encoder, Encoders
from symnets.backbones.sources import CONVNET, DEFAULT
from symnets.layers.pooled import Pooled, kernel, responses
from symnets.models import block_ridge, folds, frozen
from symnets.models.block_ridge import BlockRidge
from symnets.models.folds import Labels, Scores
from symnets.models.outlines import Outlines
from symnets.models.record import declare
from symnets.sampling.warp import Images, to_unit

# Groups, with their kernels' widths, from the most invariant to the least.
CANDIDATES: tuple[tuple[str, float | None], ...] = (
    *(("D4", None), ("C4", None), ("D2", None), ("C2", None)),
    *(("D4", 1.2), ("C4", 1.2), ("D1", None), ("C1", None)),
)
_TUNED = 512
BACKBONES = DEFAULT, CONVNET
_TOLERANCE = 2.0  # standard errors by which a more invariant group may trail the best, and win


def in_words(model: "PretrainedSymnet") -> str:
    group, width = model.chosen
    kernel_words = f"with a kernel {width:g} radians wide" if width else ""
    parts = f"pooled over {group}", kernel_words, frozen.taught(model.head)
    return ", ".join(filter(None, parts))


@declare(**frozen.RECORD, search=lambda *_: {}, note=in_words)
class PretrainedSymnet(nn.Module):
    """The frozen `backbone` is the filter, a group's elements are its control points, and a kernel
    pools each depth's summaries over them. Ridge regression weighs those, and the `outlines`.

    Without a `group`, `fit` chooses one, and its kernel's `width`, by leaving labels out.
    `backbone` is a name on huggingface.co, a folder, any module, or a list of those. By
    default it is two, since a ViT and a convnet see different things.

    The law: unless the kernel has a width, the logits are invariant to those of the group's
    elements that keep the pixel grid.
    """

    choice: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        backbone: Any = None,
        group: str | None = None,
        width: float | None = None,
        outlines: bool = True,
        side: int | None = None,
        bfloat16: bool | None = None,
    ) -> None:
        super().__init__()
        checks.at_least(2, n_classes=n_classes)
        if width is not None and group is None:
            raise ValueError(f"width: {width} needs a group")
        self.candidates = CANDIDATES if group is None else ((group, width),)
        given = BACKBONES if backbone is None else backbone
        given = given if isinstance(given, list | tuple) else [given]
        if not given or not all(isinstance(each, str | PathLike | nn.Module) for each in given):
            raise ValueError(
                f"backbone: {backbone!r} must be a name or a folder, or a list of those"
            )
        encoder = Encoders(Encoder(each, image_shape, side, bfloat16) for each in given)
        self.pooled = Pooled(encoder, self.candidates[0][0], width=width)
        self.image_shape, self.outlines = tuple(image_shape), Outlines() if outlines else None
        self.register_buffer("choice", torch.tensor(0))
        self.sizes = [each.size for each in encoder.blocks]
        more = list(Outlines.sizes) * outlines
        depth, kind, _ = torch.tensor(encoder.blocks).T
        traits = torch.cat([functional.one_hot(depth), functional.one_hot(kind, len(KINDS))], 1)
        # Half the effect for a depth. An outline counts as much as a kind at all depths.
        traits = traits * torch.tensor([0.5] * (traits.shape[1] - len(KINDS)) + [1] * len(KINDS))
        traits = torch.block_diag(traits, torch.eye(len(more)))
        prior = [1.0] * len(self.sizes) + [len(self.sizes) / len(KINDS)] * len(more)
        shared = [False] * len(self.sizes) + [True] * len(more)
        self.head = BlockRidge(self.sizes + more, shared, traits, prior, n_classes, _TUNED)

    @property
    def chosen(self) -> tuple[str, float | None]:
        """The group, and its kernel's width."""
        return self.candidates[int(self.choice)]

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        if not 0 <= self.choice < len(self.candidates):
            raise RuntimeError(f"it chose group {int(self.choice)} of {len(self.candidates)}")
        self.pooled.kernel = kernel(*self.chosen)

    def _compute_kernels(self, images: Tensor) -> list[Tensor]:
        """Return the inner products of the images' pooled features, for each candidate."""
        views, kernels = list(kernel("D4")), []
        maps = frozen.in_batches(
            lambda batch: responses(self.pooled.network, batch, views).movedim(0, 1),
            images,
            self.choice.device,
        )
        for candidate in self.candidates:
            weights = kernel(*candidate).items()
            features = sum(weight * maps[:, views.index(view)].float() for view, weight in weights)
            assert isinstance(features, Tensor)
            factors = block_ridge.scales(features, self.sizes, [False] * len(self.sizes))
            features = (features - features.mean(0)) * factors
            kernels.append(features @ features.T / len(self.sizes))
        return kernels

    def _choose(self, kernels: list[Tensor], labels: Labels, groups: Labels) -> int:
        if len(labels) < 2:
            return 0
        device, losses = self.choice.device, []
        targets = functional.one_hot(labels, self.head.n_classes).to(device)
        for products in kernels:
            tried = (
                block_ridge.left_out(products, penalty, targets, groups.to(device))
                for penalty in block_ridge.PENALTIES
            )
            losses.append(min(tried, key=lambda each: float(each.sum())))
        gaps = torch.stack(losses) - min(losses, key=lambda each: float(each.sum()))
        return int((gaps.mean(1) <= _TOLERANCE * gaps.std(1) / len(labels) ** 0.5).nonzero()[0])

    def _compute_features(self, images: Tensor, choice: int) -> Tensor:
        """Return the features as they are pooled by the candidate at index `choice`."""
        self.pooled.kernel = kernel(*self.candidates[choice])
        try:
            return frozen.in_batches(self.features, images, self.choice.device)
        finally:
            self.pooled.kernel = kernel(*self.chosen)

    def features(self, images: Images) -> Tensor:
        checks.batch_of(self.image_shape, images)
        pooled: Tensor = self.pooled(images)
        return torch.cat([pooled, self.outlines(images)], dim=1) if self.outlines else pooled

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
        groups, some = folds.usable(groups, labels), block_ridge.spread(len(labels), _TUNED)
        kernels = self._compute_kernels(images[some]) if len(self.candidates) > 1 else []
        if kernels:
            self.choice.fill_(self._choose(kernels, labels[some], groups[some]))
        if self.outlines:
            self.outlines.fit(to_unit(images[some[::4]].to(self.choice.device)))
        compute_features = lru_cache(1)(
            partial(self._compute_features, frozen.joined(images, unlabelled))
        )

        def select_features(held: Tensor) -> Tensor | None:
            """Each fold chooses its own group, or its held-out labels would have had a say."""
            kept = ~held.cpu()[some]
            choice = (
                self._choose(
                    [each[kept][:, kept] for each in kernels],
                    labels[some[kept]],
                    groups[some[kept]],
                )
                if kernels
                else 0
            )
            return None if choice == self.choice else compute_features(choice)

        features = compute_features(int(self.choice))
        return frozen.fit_head(
            self.head, features, labels, groups, balance, select_features=select_features
        )

    def forward(self, images: Images) -> Scores:
        logits: Tensor = self.head(self.features(images))
        return logits.to(images.dtype)
