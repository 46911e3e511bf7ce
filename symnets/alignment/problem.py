"""What every back end of the alignment is asked to solve."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

Filters = Float[Tensor, "filters channels size size"]
ControlPoints = Float[Tensor, "batch filters points 3 3"]
Rows = Float[Tensor, "batch filters points 2 3"]  # of those poses: all that a fused kernel stores
Responses = Float[Tensor, "batch filters points"]


@dataclass(frozen=True)
class Alignment:
    """Match each template to the image, once from each pose of `prior`.

    `damping` is the price of one step and `stiffness` that of the whole way from the prior, both as
    quadratic forms: in (a, b, e, c, d, f) for a square affine filter, and else in the group's
    algebra. Their sum must be positive definite: a blank patch contributes nothing else to the
    normal equations.
    """

    templates: Float[Tensor, "filters features *taps"]
    prior: Float[Tensor, "points n n"]
    iterations: int
    damping: Float[Tensor, "directions directions"]
    stiffness: Float[Tensor, "directions directions"]

    def to(self, like: Tensor) -> "Alignment":
        """The same problem, on the device and in the precision of `like`."""
        templates, prior, damping, stiffness = (
            tensor.to(like) for tensor in (self.templates, self.prior, self.damping, self.stiffness)
        )
        return Alignment(templates, prior, self.iterations, damping, stiffness)
