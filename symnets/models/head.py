"""The classifier that both of the paper's networks end in."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets import checks
from symnets.sampling.products import linear


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Head(nn.Module):
    """A layer of sigmoid units, then logits (Gens & Domingos, section 3).

    The units enter the logits centred on ½, and each network scales its features first. That leaves
    the functions that can be learned the same, but SGD reaches them within the paper's 50 epochs
    even on 100 images, where a baseline stopped short would inflate every ratio.
    """

    def __init__(self, features: int, hidden: int, n_classes: int) -> None:
        super().__init__()
        checks.at_least(1, hidden=hidden)
        checks.at_least(2, n_classes=n_classes)
        checks.weights(hidden * max(features, n_classes))
        self.hidden = _Linear(features, hidden)
        self.output = nn.Linear(hidden, n_classes)
        nn.init.xavier_uniform_(self.hidden.weight, gain=4)
        for parameter in (self.hidden.bias, self.output.weight, self.output.bias):
            nn.init.zeros_(parameter)

    def forward(self, features: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        logits: Tensor = self.output(torch.sigmoid(self.hidden(features)) - 0.5)
        return logits
