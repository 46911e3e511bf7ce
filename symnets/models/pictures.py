"""Filters, control points and kernels, as in figures 2 to 4 of Gens & Domingos.

Each is a caption and a PNG file. No trial depends on this module.
"""

import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from symnets import poses

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from symnets.layers import SymnetLayer

_ORANGE, _BLUE = "#D55E00", "#56B4E9"
_MOST_FILTERS, _FILTERS_A_ROW = 40, 10

# A unit square, then a line from its centre to its top edge to show which way it faces.
_SQUARE = torch.tensor([[0, 0], [0, -1], [1, -1], [1, 1], [-1, 1], [-1, -1], [0, -1]]) / 2


def _figure(width: float, height: float, layout: str | None = "constrained") -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout=layout)  # type: ignore[arg-type]


def _png(figure: "Figure") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90, metadata={"Software": None})
    return content.getvalue()


def _outlines(elements: Tensor, side: float) -> Tensor:
    elements = poses.product(elements.double())
    return side * _SQUARE.double() @ elements[:, :2, :2].mT + elements[:, None, :2, 2]


def _draw(axes: "Axes", elements: Tensor, side: float, colour: str, alpha: float) -> None:
    axes.plot(*_outlines(elements, side).numpy().T, color=colour, linewidth=1.2, alpha=alpha)


def filters(weight: Tensor, caption: str = "first-layer filters") -> tuple[str, bytes]:
    """The first filters of (filters, channels, size, size), each on its own scale. Grey is zero."""
    tiles = weight.detach()[:_MOST_FILTERS]
    tiles = tiles / tiles.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    tiles = torch.cat(tiles.unbind(1), dim=-1)  # channels side by side
    spare = -len(tiles) % _FILTERS_A_ROW
    tiles = torch.nn.functional.pad(tiles, (0, 1, 0, 1, 0, spare), value=math.nan)
    sheet = torch.cat([torch.cat(list(row), dim=1) for row in tiles.split(_FILTERS_A_ROW)])
    figure = _figure(6, 6 * sheet.shape[0] / sheet.shape[1], None)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(sheet.numpy(), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    axes.set_axis_off()
    return caption, _png(figure)


def _panels(image: Tensor, *titles: str) -> tuple["Figure", list["Axes"]]:
    figure = _figure(3 * len(titles), 3.2)
    height, width = image.shape[-2:]
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.imshow(
            image[0].numpy(), cmap="gray", extent=(-width / 2, width / 2, height / 2, -height / 2)
        )
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
        axes.autoscale(False)
    return figure, panels


def _control_points(layer: "SymnetLayer", image: Tensor) -> bytes:
    """The filter that responds most, at the prior and aligned. Its best pose is orange."""
    maps = layer(image[None])
    strongest = maps.values[0].amax(-1).argmax()
    best = maps.values[0, strongest].argmax()
    stages = {"at the prior": layer.control_points}
    if layer.alignment:
        stages["after alignment"] = maps.control_points[0, strongest]
    figure, panels = _panels(image, *stages)
    for axes, elements in zip(panels, stages.values(), strict=True):
        _draw(axes, elements, layer.weight.shape[-1], _BLUE, min(0.6, 20 / len(elements)))
        _draw(axes, elements[best], layer.weight.shape[-1], _ORANGE, 1)
    return _png(figure)


def _hierarchy(lower: "SymnetLayer", upper: "SymnetLayer", image: Tensor) -> bytes:
    """Where the upper layer's filter points put a lower filter, at two of its control points."""
    figure, panels = _panels(image, "first control point", "last control point")
    for axes, pose in zip(panels, upper.control_points[[0, -1]], strict=True):
        _draw(axes, pose @ upper.filter_points, lower.weight.shape[-1], _BLUE, 0.25)
        _draw(axes, pose @ upper.filter_points[0], lower.weight.shape[-1], _ORANGE, 1)
    return _png(figure)


def _kernel(layer: "SymnetLayer", reach: float) -> bytes:
    """Contours of an affine layer's kernel on two planes, with a square at each pose."""
    planes = (("x", reach, "rotation", 3.0), ("scale", 0.6, "shear", 0.6))
    figure = _figure(6.4, 3)
    for axes, (across, width, up, height) in zip(figure.subplots(1, 2), planes, strict=True):
        u, v = torch.meshgrid(*[torch.linspace(-1, 1, 61).double()] * 2, indexing="xy")
        offsets = torch.zeros(61, 61, 6).double()
        offsets[..., layer.group.axes.index(across)] = u * width
        offsets[..., layer.group.axes.index(up)] = v * height
        weights = layer.output.kernel(offsets.view(1, 1, -1, 6))[0, 0].view(61, 61)
        levels = [k / 10 for k in range(11)]
        filled = axes.contourf(
            u.numpy() * width, v.numpy() * height, weights.numpy(), levels, cmap="Oranges", vmax=1.6
        )
        marks = offsets[6::12, 6::12].reshape(-1, 6)
        shapes = _outlines(layer.group.exp(marks * torch.tensor([1, 1, 1, 1, 0, 0])), 0.15)
        centres = torch.stack([u, v], dim=-1)[6::12, 6::12].reshape(-1, 1, 2)
        lines = (centres + shapes * torch.tensor([1, -1])) * torch.tensor([width, height])
        axes.plot(*lines.numpy().T, color="black", linewidth=0.8)
        axes.set(xlabel=across, ylabel=up, xlim=(-width, width), ylim=(-height, height))
        axes.set_box_aspect(1)
    figure.colorbar(filled, label="K")
    return _png(figure)


def symnet(
    image: Tensor, layer: "SymnetLayer", upper: "SymnetLayer | None" = None
) -> Iterator[tuple[str, bytes]]:
    """Of one or two affine layers."""
    yield filters(layer.weight)
    yield "control points on a validation image", _control_points(layer, image)
    if upper:
        yield "second-layer filter points", _hierarchy(layer, upper, image)
    yield "the first layer's kernel", _kernel(layer, image.shape[-1] / 2)
