"""The affine symnet of Gens & Domingos, section 6.2."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from symnets import checks, groups, kernels, poses
from symnets.inputs import Grid
from symnets.layers import SymnetLayer
from symnets.models import pictures
from symnets.models.head import Head
from symnets.models.record import declare
from symnets.models.window import Window
from symnets.reading import Readout
from symnets.sampling.warp import Images

_ROTATIONS = 8
_SQUASH = 0.8  # the ratio between successive vertical scalings


def _faint_sigmoid(responses: Tensor) -> Tensor:
    """Centred and shrunk, or the second layer's many alike inputs make its steps too long."""
    return (torch.sigmoid(responses) - 0.5) / 4


@declare(pictures=lambda m, images: pictures.symnet(m.window(images)[0], m.layer, m.layer_2))
class TwoLayerSymnet(nn.Module):
    """Two affine layers at fixed control points, max pooled, then the hidden layer and logits.

    The first has square filters at 25 positions (the centre, and rings of 8 and 16 that are
    `spacing` apart) and 8 rotations. The second is at the centre, at 8 rotations and `scalings`
    vertical scalings. Its filter points are 8 rotations at 8 places on a circle of radius
    filter_size_2 // 2.
    """

    static = True

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        crop: int | None = None,
        filters: int = 50,
        filter_size: int = 9,
        spacing: float = 3.0,
        rotation_width: float | None = 0.3,
        shift_width: float | None = 12.0,
        filters_2: int | None = None,
        filter_size_2: int = 9,
        scalings: int = 2,
        rotation_width_2: float | None = 0.3,
        hidden: int = 500,
    ) -> None:
        super().__init__()
        self.window = Window(image_shape, crop)
        channels, height, width = self.window.output_shape
        filters_2 = filters if filters_2 is None else filters_2
        checks.at_least(1, filter_size=filter_size, filters_2=filters_2, scalings=scalings)
        checks.at_least(2, filter_size_2=filter_size_2)
        checks.fits(height, width, "image", filter_size=filter_size, filter_size_2=filter_size_2)
        checks.positive(spacing=spacing, rotation_width=rotation_width, shift_width=shift_width)
        checks.positive(rotation_width_2=rotation_width_2)

        group, rotations = groups.affine(), poses.rotations(_ROTATIONS)
        rings = torch.cat([poses.ring(1, 0), poses.ring(8, spacing), poses.ring(16, 2 * spacing)])
        self.layer = SymnetLayer(
            group,
            Grid(channels, (height, width)),
            filters,
            filter_points=poses.lattice(filter_size, filter_size),
            control_points=poses.product(rings, rotations),
            kernel=kernels.of_widths(
                rotation_width, None, None, None, *[shift_width] * 2, cutoff=0.1
            ),
            activation=_faint_sigmoid,
        )
        squashes = poses.scalings([[1, _SQUASH**k] for k in range(scalings)])
        self.layer_2 = SymnetLayer(
            group,
            self.layer.output,
            filters_2,
            filter_points=poses.product(poses.ring(8, filter_size_2 // 2), rotations),
            control_points=poses.product(squashes, rotations),
            kernel=kernels.of_widths(rotation_width_2, *[None] * 5, cutoff=0.1),
        )
        self.layer_2.weight.data *= 8
        self.readout = Readout(self.layer_2.output, rotations)
        self.head = Head(filters_2 * _ROTATIONS, hidden, n_classes)

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        pooled = self.readout(self.layer_2(self.layer(self.window(images))))
        logits: Tensor = self.head(4 * pooled.flatten(1) - 2)
        return logits
