"""A frozen network as a filter: from an image to a few summaries of each depth's maps."""

import math
from os import PathLike
from typing import NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets.backbones import cache
from symnets.backbones.network import Backbone
from symnets.processor import has_bfloat16
from symnets.sampling.eager import is_eager
from symnets.sampling.warp import Images

KINDS = WHOLE, MEAN, SPREAD, CENTRE = range(4)
_CENTRE_WIDTH = 0.2  # of the Gaussian kernel over positions, as a share of half the map
_LEAST_SIDE = 112  # smaller images are enlarged, since a patch is 14 or 16 pixels wide
_MOST_BANDS = 12
_AT_ONCE = 16


class Block(NamedTuple):
    """Some features that belong together."""

    depth: int
    kind: int
    size: int


def summaries(state: Tensor) -> list[Float[Tensor, "batch channels"]]:
    """One of each of `KINDS`, from tokens (batch, tokens, channels) or from maps. A vector is its
    own only one. `WHOLE` is the class token or, without one, each channel's maximum."""
    state = state.float()
    if state.ndim == 2:
        return [state]
    if state.ndim == 3:
        height = width = math.isqrt(state.shape[1])
        state = functional.layer_norm(state, state.shape[-1:])
    else:
        (height, width), state = state.shape[2:], state.flatten(2).mT
    places = state[:, state.shape[1] - height * width :]
    y, x = ((2 * torch.arange(n, device=state.device) + 1) / n - 1 for n in (height, width))
    kernel = (-(y[:, None] ** 2 + x**2) / (2 * _CENTRE_WIDTH**2)).flatten().softmax(0)
    mean = places.mean(1)
    spread = ((places - mean[:, None]).square().mean(1) + 1e-8).sqrt()
    whole = state[:, 0] if state.shape[1] > height * width else places.amax(1)
    return [whole, mean, spread, kernel @ places]


def _triples(images: Images) -> list[Images]:
    """As colour images. Past 12, neighbouring bands are averaged."""
    if images.shape[1] == 2:
        return [torch.cat([images, images.mean(1, keepdim=True)], dim=1)]
    if images.shape[1] > _MOST_BANDS:
        images = torch.stack([each.mean(1) for each in images.tensor_split(_MOST_BANDS, 1)], 1)
    starts = (min(start, images.shape[1] - 3) for start in range(0, images.shape[1], 3))
    return [images] if images.shape[1] == 1 else [images[:, k : k + 3] for k in starts]


def _without_weights(module: nn.Module) -> None:
    """As buffers that are not saved, they follow `to`, but no optimizer or file gets them."""
    for part in module.modules():
        own = (*part.named_parameters(recurse=False), *part.named_buffers(recurse=False))
        for name, value in own:
            delattr(part, name)
            part.register_buffer(name, value.detach(), persistent=False)
        if hasattr(part, "track_running_stats"):  # or loading looks for its count of batches
            vars(part)["track_running_stats"] = False
        if hasattr(type(part), "device"):  # transformers asks its first parameter, in a trace too
            vars(part)["parameters"] = part.buffers


class Encoder(nn.Module):
    """`backbone` is a name, a folder, or any module that gives a tensor or a list of them.

    One that has a name runs in bfloat16 where that is quick, takes bands three at a time, stays out
    of the `state_dict`, and uses any active cache. `blocks` says what the features are.
    """

    def __init__(
        self,
        backbone: str | PathLike[str] | nn.Module,
        image_shape: tuple[int, int, int],
        side: int | None = None,
        bfloat16: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            backbone = Backbone(str(backbone), max(_LEAST_SIDE, *image_shape[1:]), side)
            _without_weights(backbone)
            if has_bfloat16() if bfloat16 is None else bfloat16:
                backbone.network.bfloat16()
        self.backbone = backbone.eval()
        with torch.no_grad():
            parts = self._parts(torch.zeros(1, *image_shape))
        self.blocks = [Block(depth, kind, each.shape[1]) for (depth, kind), each in parts.items()]

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def _parts(self, images: Images) -> dict[tuple[int, int], Tensor]:
        found: dict[tuple[int, int], list[Tensor]] = {}
        for bands in _triples(images) if isinstance(self.backbone, Backbone) else [images]:
            states = self.backbone(bands)
            for depth, state in enumerate([states] if isinstance(states, Tensor) else states):
                for kind, each in enumerate(summaries(state)):
                    found.setdefault((depth, kind), []).append(each)
        return {key: torch.cat(each, dim=1) for key, each in found.items()}

    def _encode(self, images: Images) -> Float[Tensor, "batch features"]:
        return torch.cat(list(self._parts(images).values()), dim=1)

    def forward(self, images: Images) -> Float[Tensor, "batch features"]:
        if images.requires_grad or not is_eager(images):
            return self._encode(images)
        if not isinstance(backbone := self.backbone, Backbone):
            return torch.cat([self._encode(each) for each in images.split(_AT_ONCE)])
        if (active := cache.ACTIVE.get()) and len(images):
            name = f"{backbone.source.identity} {backbone.side} {backbone.dtype}"
            return cache.through(active, name, images, self._encode).float()
        return torch.cat([self._encode(each) for each in images.split(_AT_ONCE)]).half().float()


class Encoders(nn.ModuleList):
    """Several side by side, as one whose depths are all of theirs."""

    @property
    def blocks(self) -> list[Block]:
        found: list[Block] = []
        for encoder in self:
            below = found[-1].depth + 1 if found else 0
            found += [each._replace(depth=below + each.depth) for each in encoder.blocks]  # type: ignore[union-attr]
        return found

    def forward(self, images: Images) -> Float[Tensor, "batch features"]:
        return torch.cat([encoder(images) for encoder in self], dim=1)
