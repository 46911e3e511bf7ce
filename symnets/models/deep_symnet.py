"""Our best network from scratch. It aligns the image, and has four lattice layers over what
symmetry remains. Or, where the group keeps the pixel grid, it pools a plain convnet over that."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks, groups
from symnets.lattice import FEW, LatticeLayer, LatticeNorm
from symnets.layers.pooled import Pooled
from symnets.models import pictures
from symnets.models.aligned import Aligning
from symnets.models.augmented_cnn import PACE, AugmentedCNN
from symnets.models.frame import PooledHead, by_pose, with_sight
from symnets.models.recipes import modern, searched
from symnets.models.record import declare
from symnets.poses import Elements
from symnets.sampling.products import suits_onednn
from symnets.sampling.warp import Images

# Each layer's channels, as a multiple of the first's; its window; and its stride.
_LAYERS = ((1, 8, 2), (1, 5, 1), (2, 5, 1), (4, 3, 1))
_POOLED = 1  # the layer after which positions are max pooled
_POSE_FEATURES = 5
SEARCHED = ["translations", "D1", "D4", "C8+affine"]

Layout = Literal["lattice", "pooled"]


def settled(image_shape: tuple[int, int, int], options: dict[str, Any]) -> dict[str, Any]:
    """A study's defaults. The builder keeps its own, since saved models rest on them."""
    options = with_sight(image_shape, options)
    if not options.get("jitter"):  # as in the keys of stored trials
        options.pop("jitter", None)
    if options["layout"] is None:
        del options["layout"]
        with checks.naming("group"):
            order, _, aligns = groups.parse(options["group"])
        options |= {"layout": "pooled"} if order in (1, 4) and not aligns else {}
    return options


def _shapes(spread: float, kind: str) -> Elements | None:
    """The identity, and a step either way in scale and, for `affine`, in stretch and shear."""
    if not spread or not kind:
        return None
    steps = spread * torch.eye(6, dtype=torch.float64)[1 : 4 if kind == "affine" else 2]
    return groups.affine().exp(torch.cat([0 * steps[:1], steps, -steps]))


def _as_seen(pose: Elements, turns: Tensor) -> Float[Tensor, "batch*turns 5"]:
    """The aligned pose from each turn of the lattice: its offset, its stretch and its size.

    When the image turns, these are permuted as the feature maps are.
    """
    pose = pose[:, :2]
    frames = (pose[:, None, :, :2, None] * turns[:, None]).sum(3)
    across, down = frames.unbind(-1)
    xx, yy, xy = ((a * b).sum(-1) for a, b in ((across, across), (down, down), (across, down)))
    size = xx + yy
    offset = (pose[:, None, :, 2, None] * frames).sum(2) * size.rsqrt()[..., None]
    shape = torch.stack([(xx - yy) / size, 2 * xy / size, size.log()], dim=-1)
    return torch.cat([offset, shape], dim=-1).flatten(0, 1)


def _pictures(model: "DeepSymnet", images: Images) -> Iterator[tuple[str, bytes]]:
    if model.pooled:
        yield pictures.filters(next(model.parameters()))
        return
    yield pictures.filters(model.layers[0].bank()[: model.filters[0]])  # type: ignore[operator]
    if model.group.aligns:
        views = model.frame(images[:10]), model.frame(images[:10], model.align(images[:10]))
        yield pictures.filters(torch.cat(views), "images, and below them their aligned views")


@declare(
    search=lambda _, effort: searched(effort, group=SEARCHED), settle=settled, pictures=_pictures
)
class DeepSymnet(Aligning):
    """`group` is the rotations and reflections of the lattice, and what else is aligned away.

    With `pose`, every layer is told the pose that was found, so alignment hides nothing from a task
    in which place or size matter.

    A lattice spends its channels on copies of few filters, which suits shapes but not textures and
    colours. The `pooled` layout is `augmented-cnn` itself, pooled over the group once trained.

    The law: the logits are invariant to those of the group's rotations and reflections that keep
    the pixel grid, and nearly so to the others.
    """

    static = True
    turns: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        group: str = "C8+affine",
        channels: int = 64,
        side: int | None = None,
        rounding: float = 0.5,
        pose: bool = True,
        spread: float = 0.0,
        readouts: int = 2,
        stem: int = 1,
        layout: Layout | None = None,
        jitter: float = 0.0,
    ) -> None:
        readouts = 1 if layout == "pooled" else readouts
        super().__init__(image_shape, group, side, rounding, readouts, stem, jitter)
        checks.one_of(Layout, layout=layout or "lattice")
        checks.at_least(1, channels=channels)
        checks.at_most(1, spread=spread)
        self.pooled = None
        if layout == "pooled":
            seen = image_shape[0], self.frame.side, self.frame.side
            options = {"channels": math.ceil(channels / 2), "side": seen[1], "stem": stem}
            network, finite = AugmentedCNN(seen, n_classes, **options), group.partition("+")[0]
            # Augmentation teaches it all but a lone half turn.
            self.pooled = Pooled(network, finite, in_training=self.group.order == 2)
            self.recipe = modern(PACE, **self.group.augmentation)
            return
        turns, self.recipe = self.group.finite.neighbourhood(), modern(**self.group.augmentation)
        self.filters = [math.ceil(times * channels / len(turns)) for times, _, _ in _LAYERS]
        self.layers, self.norms = nn.ModuleList(), nn.ModuleList(map(LatticeNorm, self.filters))
        for number, (_, size, stride) in enumerate(_LAYERS):
            size, stride = (size, stride) if number else (stem * size, stem * stride)
            layer = LatticeLayer(
                turns,
                self.filters[number - 1] if number else image_shape[0],
                self.filters[number],
                size,
                of_image=not number,
                shapes=None if number else _shapes(spread, self.group.aligns),
                stride=stride,
                padding=(size - stride) // 2,
            )
            self.layers.append(layer)
        self.pose = None
        if pose and self.group.aligns:
            self.pose = nn.Sequential(
                nn.BatchNorm1d(_POSE_FEATURES, affine=False),
                nn.Linear(_POSE_FEATURES, sum(self.filters), bias=False),
            )
        self.head = PooledHead(self.filters, n_classes)
        self.register_buffer("turns", turns[:, :2, :2].float(), persistent=False)

    def outputs(self, images: Images, poses: Sequence[Elements | None]) -> list[Tensor]:
        if self.pooled:
            return [self.pooled(self.frame(images, pose)) for pose in poses]
        if suits_onednn(images, *self.layers.parameters()) and len(images) * len(poses) <= FEW:
            kept = [None] * len(self.layers)  # each layer has its own
            if len(images) > 1 or len(poses) == 1:
                return [self.logits(self.frame(images, pose), pose, kept) for pose in poses]
            together = torch.cat([pose for pose in poses if pose is not None])
            views = self.frame(images.expand(len(poses), -1, -1, -1), together)
            return list(self.logits(views, together, kept).split(1))
        banks = [layer.bank() for layer in self.layers]  # type: ignore[operator]
        return [self.logits(self.frame(images, pose), pose, banks) for pose in poses]

    def logits(self, maps: Images, pose: Elements | None, banks: Sequence[Tensor | None]) -> Tensor:
        depths = []
        told: list[Tensor] = []
        if self.pose is not None and pose is not None:
            seen = _as_seen(pose, self.turns).to(self.turns.dtype)
            told = list(self.pose(seen).split(self.filters, dim=1))
        for number, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            maps = norm(layer(maps, banks[number]))
            if told:
                maps = maps + told[number].reshape(maps.shape[:2])[..., None, None]
            maps = functional.silu(maps)
            maps = functional.max_pool2d(maps, 2) if number == _POOLED else maps
            depths.append(by_pose(maps, self.filters[number]))
        logits: Tensor = self.head(depths)
        return logits
