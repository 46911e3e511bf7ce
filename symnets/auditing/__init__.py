"""How invariant and how selective each layer of any network is, and which strides are at fault."""

from symnets.auditing.measure import Audit, Measurement, audit
from symnets.auditing.motions import AMOUNTS
from symnets.auditing.strides import Strides, Window, check_strides

__all__ = ["AMOUNTS", "Audit", "Measurement", "Strides", "Window", "audit", "check_strides"]
