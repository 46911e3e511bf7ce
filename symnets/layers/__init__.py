"""The symnet layer, and the feature maps that it gives."""

from symnets.layers.maps import FeatureMaps
from symnets.layers.symnet import GaussNewton, SymnetLayer

__all__ = ["FeatureMaps", "GaussNewton", "SymnetLayer"]
