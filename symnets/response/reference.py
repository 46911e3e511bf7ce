"""Definition 1, transcribed literally: the specification that `NeuralResponse` is tested against.

It takes one input, as (channels, height, width) or one-hot (letters, length), and translations on
the grid. Only the templates' own responses are kept between calls.
"""

from typing import Any

import torch
from torch import Tensor

from symnets.compatible import ImageLayer, Layer
from symnets.response.hierarchy import NeuralResponse


def restrict(f: Tensor, layer: Layer, translation: Tensor) -> Tensor:
    """f ∘ h."""
    if isinstance(layer, ImageLayer):
        x, y = translation.tolist()
        top, left = (
            round(shift + (v - u) / 2)
            for shift, u, v in zip((y, x), layer.inner, layer.outer, strict=True)
        )
        return f[:, top : top + layer.inner[0], left : left + layer.inner[1]]
    return f.roll(-int(translation), dims=-1)[:, : layer.inner]


class Literal:
    """The response `fitted`, with its templates, for inputs of one `extent`."""

    def __init__(self, fitted: NeuralResponse, *extent: int) -> None:
        self.fitted, self.layers = fitted, fitted.layers(*extent)
        self.levels: list[Any] = list(fitted.levels)
        self.known: dict[int, Tensor] = {}
        for m in range(2, len(self.layers) + 1):
            self.known[m] = torch.stack([self.response(q, m) for q in self.levels[m - 1].templates])

    def kernel(self, f: Tensor, m: int) -> Tensor:
        """K̂_m(f, q), for each template q of Q_m."""
        if m == 1:
            orbits = self.levels[0].codes
            values = self.levels[0].first_kernel(f.flatten(1)[None], orbits.flatten(0, 1))
            best: Tensor = values.view(orbits.shape[:2]).amax(0).clamp(min=0)
            return best
        ours, theirs = self.response(f, m), self.known[m]
        normalised: Tensor = theirs @ ours / (theirs.norm(dim=1) * ours.norm()).clamp(min=1e-12)
        return normalised

    def response(self, f: Tensor, m: int | None = None) -> Tensor:
        """N_m(f), by default at the top."""
        m = m or len(self.layers) + 1
        layer, pooling = self.layers[m - 2], self.fitted.pooling
        values = torch.stack(
            [self.kernel(restrict(f, layer, h), m - 1) for h in layer.translations]
        )
        if callable(pooling):
            return pooling(values.T.sort().values)
        if pooling == "weighted":
            weights = self.fitted.weights(layer).to(values)
            return weights @ values / weights.sum()
        return values.amax(0) if pooling == "max" else values.mean(0)
