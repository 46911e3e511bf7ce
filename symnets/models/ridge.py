"""A linear or kernel classifier on fixed features, solved in closed form."""

from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from symnets import checks
from symnets.response.fitted import Fitted
from symnets.sampling.eager import is_differentiated, is_eager

Kind = Literal["linear", "kernel"]

_PENALTIES = torch.logspace(-6, 1, 15).tolist()  # relative to the mean eigenvalue
_TEMPERATURES = torch.logspace(0, 2, 41).tolist()


class Ridge(Fitted):
    """Least squares on the labels, from standardised features or from a Gaussian kernel on them.

    The kernel is taken at up to `centres` training items (Nyström), so time is linear in the rest.
    The penalty, and the factor that makes scores into logits, are those with the least
    leave-one-out loss on the training set, which has a closed form too.
    """

    mean: Tensor
    scale: Tensor
    anchors: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, kind: Kind, n_classes: int, width: float, centres: int) -> None:
        super().__init__("mean", "scale", "anchors", "weight", "bias")
        checks.one_of(Kind, classifier=kind)
        checks.at_least(2, n_classes=n_classes)
        checks.at_least(1, centres=centres)
        checks.positive(width=width)
        self.kind, self.n_classes, self.width, self.centres = kind, n_classes, width, centres

    def _basis(self, features: Tensor) -> Tensor:
        """In float64, since the weights of a smooth kernel cancel to many digits."""
        standard = (features.double() - self.mean) / self.scale
        if self.kind == "linear":
            return standard
        if is_eager(standard) and not is_differentiated(standard):
            apart = torch.cdist(standard, self.anchors, compute_mode="use_mm_for_euclid_dist")
            squares = apart**2
        else:  # with no root, which has no derivative at a centre
            lengths = standard.square().sum(1, keepdim=True) + self.anchors.square().sum(1)
            squares = lengths - 2 * standard @ self.anchors.T
        return torch.exp(-squares / (2 * self.width**2 * standard.shape[1]))

    def fit(self, features: Float[Tensor, "items features"], labels: Int[Tensor, "items"]) -> None:
        self.mean = features.double().mean(0)
        self.scale = (
            features.double().std(0, correction=0).clamp(min=100 * torch.finfo(features.dtype).eps)
        )
        mixing = torch.eye(features.shape[1], dtype=torch.float64, device=features.device)
        if self.kind == "kernel":
            chosen = torch.linspace(0, len(features) - 1, min(len(features), self.centres)).long()
            self.anchors = (features[chosen].double() - self.mean) / self.scale
            values, vectors = torch.linalg.eigh(self._basis(features[chosen]))
            kept = values > 1e-8 * values[-1]
            mixing = vectors[:, kept] / values[kept].sqrt()
        design = self._basis(features) @ mixing
        targets = functional.one_hot(labels, self.n_classes).double()
        centre, prior = design.mean(0), targets.mean(0)
        values, vectors = torch.linalg.eigh((design - centre).T @ (design - centre))
        rotated = (design - centre) @ vectors
        products, squares = rotated.T @ (targets - prior), rotated**2

        def solve(penalty: float) -> tuple[Tensor, Tensor]:
            """The coefficients, and each item's scores had it been left out."""
            inverse = 1 / (values.clamp(min=0) + penalty * values.mean().clamp(min=1e-12))
            coefficients = inverse[:, None] * products
            leverage = (squares @ inverse + 1 / len(labels))[:, None]
            residual = targets - prior - rotated @ coefficients
            return coefficients, targets - residual / (1 - leverage).clamp(min=1e-9)

        solutions = (solve(penalty) for penalty in _PENALTIES)
        coefficients, scores = min(solutions, key=lambda s: float((s[1] - targets).square().sum()))
        factor = min(
            _TEMPERATURES, key=lambda t: float(functional.cross_entropy(t * scores, labels))
        )
        direction = vectors @ coefficients
        self.weight, self.bias = factor * mixing @ direction, factor * (prior - centre @ direction)

    def forward(self, features: Tensor) -> Float[Tensor, "batch classes"]:
        return (self._basis(features) @ self.weight + self.bias).to(features.dtype)
