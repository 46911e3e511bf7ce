"""A short vector for each image, by which to compare many. It is kept in any active cache."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets.advice.descriptors import describe
from symnets.backbones import cache
from symnets.backbones.encoder import Encoder, Encoders
from symnets.backbones.network import Backbone, squared
from symnets.layers.pooled import kernel, responses
from symnets.models import block_ridge
from symnets.models.outlines import Outlines
from symnets.sampling.warp import Images

_EVERY = 8  # one feature in so many is kept, which leaves the distances much as they were
_OUTLINES = 0.2  # their share of a distance
_SPREAD = 0.5  # the usual distance between two outlines. No other image may have a say in a vector
_SAMPLED = 2_000


class _Described(nn.Module):
    def forward(self, images: Images) -> Tensor:
        return torch.cat(describe(squared(images, max(images.shape[2:]))), 1)


class Embedding(nn.Module):
    """`backbones` may be empty. If it is `pooled`, a vector has their features twice: as the mean
    over rotations and reflections, and of the image as it is. Then come its outlines."""

    def __init__(self, image_shape: tuple[int, int, int], backbones: Sequence[str], pooled: bool):
        super().__init__()
        encoders = Encoders(Encoder(name, image_shape) for name in backbones)
        self.network: nn.Module = encoders if backbones else _Described()
        self.every = _EVERY if backbones else 1
        plain = [each.shape[1] for each in describe(torch.zeros(1, *image_shape))]
        self.sizes = [each.size for each in encoders.blocks] or plain
        self.views, self.outlines = list(kernel("D4" if pooled else "C1")), Outlines()
        self.outlines.spreads.fill_(_SPREAD)
        found = (each for each in encoders.modules() if isinstance(each, Backbone))
        self.name = repr(["embedding", pooled, *((b.source.identity, b.dtype) for b in found)])

    def _encode(self, images: Images) -> Tensor:
        maps = responses(self.network, images, self.views)
        forms = [maps.mean(0), maps[0]] if len(self.views) > 1 else [maps[0]]
        kept = [part[:, :: self.every] for each in forms for part in each.split(self.sizes, 1)]
        return torch.cat([*kept, self.outlines(images)[:, ::_EVERY]], 1)

    def forward(self, images: Images) -> Float[Tensor, "batch features"]:
        """The views' own features are many, so they are looked for but not stored."""
        if (active := cache.ACTIVE.get()) is None:
            return self._encode(images).half()
        with cache.caching(cache.ReadOnly(active)):
            return cache.through(active, self.name, images, self._encode)

    def scalings(self, vectors: Tensor) -> list[Float[Tensor, "features"]]:
        """Factors that make the blocks comparable. There is a set for each form of the features,
        the pooled one first, which leaves the other out."""
        own = [-(-size // self.every) for size in self.sizes]
        forms, outlines = 1 + (len(self.views) > 1), [size // _EVERY for size in Outlines.sizes]
        sizes, some = own * forms + outlines, block_ridge.spread(len(vectors), _SAMPLED)
        shared = [self.every == 1] * len(own) * forms + [True] * len(outlines)
        factors, found = block_ridge.scales(vectors[some].float(), sizes, shared), []
        for form in range(forms):
            shares = [(k == form) * (1 - _OUTLINES) / len(own) for k in range(forms) for _ in own]
            shares += [_OUTLINES / len(outlines)] * len(outlines)
            found.append(
                factors * torch.tensor(shares).sqrt().repeat_interleave(torch.tensor(sizes))
            )
        return found
