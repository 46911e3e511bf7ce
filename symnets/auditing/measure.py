"""Invariance and selectivity, as shares of the usual distance between two images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from symnets.auditing import motions
from symnets.auditing.probes import activations
from symnets.auditing.strides import Strides, check_strides
from symnets.sampling.warp import Images

MAX_IMAGES = 2_000  # every pair is compared
_ROUNDING = 16  # differences within this many rounding errors of the activations are none


@dataclass(frozen=True)
class Measurement:
    """One layer φ under one transformation g. D is the root mean square of |φ(x) - φ(x')| over
    pairs of different images, and all four figures lie in 0..1.

    invariance   1 - rms |φ(x) - φ(gx)| / D. At 0, g changes φ as much as another image would.
    selectivity  The mean distance from φ(gx) to the nearest other φ(gx'), over D. It is 0 if images
                 are confused, and near 1 if even the most alike stay well apart.
    resampling   rms |φ(x) - φ(g⁻¹gx)| / D: what blur and lost borders do with no change of pose.
    model_error  What is left of 1 - invariance after that: a lower bound on the model's own error.

    A layer that is constant or not finite has an invariance and a selectivity of 0.
    """

    layer: str
    transform: str
    amount: float
    invariance: float
    selectivity: float
    resampling: float
    model_error: float


@dataclass(frozen=True)
class Audit:
    measurements: list[Measurement]
    strides: Strides

    def at(self, transform: str, amount: float, layer: str = "output") -> Measurement:
        by_key = {(m.layer, m.transform, m.amount): m for m in self.measurements}
        return by_key[layer, transform, amount]


def _rms(rows: Tensor) -> float:
    return float(rows.double().square().sum(1).mean().sqrt())


def _spread(rows: Tensor) -> float:
    """D, or 0 if there is nothing but rounding to measure."""
    spread = _rms(rows.double() - rows.double().mean(0)) * (2 * len(rows) / (len(rows) - 1)) ** 0.5
    rounding = min(_ROUNDING * torch.finfo(rows.dtype).eps, 0.01)
    return spread if spread > rounding * _rms(rows) else 0


def _nearest(rows: Tensor) -> float:
    centred = (rows.double() - rows.double().mean(0)).float()
    return float(torch.cdist(centred, centred).fill_diagonal_(torch.inf).amin(1).mean())


def _figures(still: Tensor, moved: Tensor, back: Tensor) -> tuple[float, float, float, float]:
    spread = _spread(still)
    if not spread or not (moved.isfinite().all() and back.isfinite().all()):
        return 0, 0, 0, 1
    change, resampling = (min(1, _rms(still - other) / spread) for other in (moved, back))
    selectivity = min(1, _nearest(moved) / max(spread, _spread(moved)))
    return 1 - change, selectivity, resampling, max(0, change - resampling)


def audit(
    model: nn.Module, images: Images, amounts: Mapping[str, Sequence[float]] = motions.AMOUNTS
) -> Audit:
    """Measure the input, each module and the output of `model`, which is left as it was.

    `images` are what it takes, on its device. `amounts` names the transformations to apply.
    """
    if images.ndim != 4 or not images.is_floating_point() or not images.isfinite().all():
        raise ValueError(
            f"images: {images.dtype} of shape {tuple(images.shape)} must be finite floats of shape "
            "(batch, channels, height, width)"
        )
    if not 2 <= len(images) <= MAX_IMAGES or (images == images[0]).all():
        raise ValueError(f"images: give from 2 to {MAX_IMAGES:,}, and not all the same")
    elements = {(t, a): motions.element(t, a) for t, listed in amounts.items() for a in listed}
    still = activations(model, images)
    found: dict[str, list[Measurement]] = {layer: [] for layer in still}
    for (transform, amount), g in elements.items():
        turned = motions.move(images, g)
        returned = motions.move(turned, g.inverse())
        moved = activations(model, turned)
        back = still if torch.equal(returned, images) else activations(model, returned)
        for layer in still.keys() & moved.keys() & back.keys():
            figures = _figures(still[layer], moved[layer], back[layer])
            found[layer].append(Measurement(layer, transform, amount, *figures))
    return Audit([m for rows in found.values() for m in rows], check_strides(model, images))
