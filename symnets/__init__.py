"""Symmetry networks (Gens & Domingos, 2014) and the neural response (Bouvrie, Rosasco & Poggio,
2009), as plain torch modules.

Importing this package does not import torch: its members do, when they are first used.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from symnets.models import MODELS
from symnets.models.record import declare
from symnets.models.registry import build
from symnets.saved.loading import load

if TYPE_CHECKING:
    from symnets.layers.pooled import Pooled
    from symnets.models.aligned import Aligned
    from symnets.pipeline.api.advice import evaluate, suggest, symmetry
    from symnets.pipeline.api.audits import audit
    from symnets.pipeline.api.models import predict, save
    from symnets.pipeline.api.studies import compare, forecast, ratios, train
    from symnets.response import NeuralResponse

__version__ = "0.6.0"
__all__ = ["MODELS", "Aligned", "NeuralResponse", "Pooled", "__version__", "audit", "build"]
__all__ += ["compare", "declare", "evaluate", "forecast", "load", "predict", "ratios", "save"]
__all__ += ["suggest", "symmetry", "train"]

_ON_FIRST_USE = {
    "Aligned": "symnets.models.aligned",
    "NeuralResponse": "symnets.response",
    "Pooled": "symnets.layers.pooled",
    "audit": "symnets.pipeline.api.audits",
    **dict.fromkeys(("predict", "save"), "symnets.pipeline.api.models"),
    **dict.fromkeys(("evaluate", "suggest", "symmetry"), "symnets.pipeline.api.advice"),
    **dict.fromkeys(("compare", "forecast", "ratios", "train"), "symnets.pipeline.api.studies"),
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'symnets' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_ON_FIRST_USE[name]}:{name}")
