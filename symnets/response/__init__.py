"""The neural response and its derived kernel (Bouvrie, Rosasco & Poggio, section 2)."""

from symnets.response.hierarchy import NeuralResponse

__all__ = ["NeuralResponse"]
