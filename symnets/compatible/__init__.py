"""When a hierarchy is exactly invariant, and how to make it so (Bouvrie, Rosasco & Poggio)."""

from symnets.compatible.conditions import Layer, Violation, check, smallest, supported
from symnets.compatible.plane import ImageLayer, image_layer
from symnets.compatible.strings import StringLayer, string_layer
from symnets.compatible.symmetries import Symmetry, Transformations

__all__ = [
    "ImageLayer",
    "Layer",
    "StringLayer",
    "Symmetry",
    "Transformations",
    "Violation",
    "check",
    "image_layer",
    "smallest",
    "string_layer",
    "supported",
]
