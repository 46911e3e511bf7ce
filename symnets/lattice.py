"""The symnet layer whose control points are a lattice: every pixel, at each of a few linear poses.

There, equation 2 of Gens & Domingos is one `conv2d`, with a copy of each filter for each pose.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from symnets import checks, groups, kernels, poses
from symnets.groups import Group
from symnets.layers import SymnetLayer
from symnets.poses import Elements
from symnets.sampling.interpolation import Table
from symnets.sampling.products import Packed, suits_onednn

LatticeMaps = Float[Tensor, "batch turns*filters height width"]

MAX_TURNS = 128  # a layer's table of their products grows with the cube

_SPACING = 1.05  # pixels between neighbouring filter points
_WIDTH = 0.7  # of the Gaussian kernel that reads the pixels about a filter point
FEW = 8  # images, for which making a layer's bank would cost more than using it
_PACKED = WeakIdKeyDictionary()  # by layer, and not in it, since they cannot be copied or saved


def ring_points(size: int) -> Elements:
    """Filter points on rings that fill a window of `size` pixels, so that turns keep them in it."""
    rings = range(int((size - 1) / 2) + 1)
    return torch.cat([poses.ring(max(1, 2 * round(math.pi * r / _SPACING)), r) for r in rings])


def _table(turns: Elements) -> Float[Tensor, "P T Q"]:
    """1 where P ∘ T = Q."""
    products = poses.fingerprints(turns[:, None] @ turns)
    table = products[..., None] == poses.fingerprints(turns)
    if not table.any(-1).all():
        raise ValueError("turns: they must be a whole group, such as cyclic(8).neighbourhood()")
    return table.double()


def _window_weights(offsets: Tensor, size: int) -> Float[Tensor, "*offsets pixels"]:
    """The Gaussian kernel on a window's pixels, at offsets from its centre. It sums to 1."""
    apart = poses.lattice(size, size).flatten(0, 1)[:, :2, 2] - offsets[..., None, :]
    weights = kernels.of_widths(_WIDTH, _WIDTH)(apart.view(1, 1, -1, 2)).view(apart.shape[:-1])
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)


@dataclass(frozen=True, eq=False)
class _Lattice:
    """What a lattice layer reads, for the general layer: an image, or maps at `turns`."""

    features: int
    shape: tuple[int, int]
    turns: Elements | None
    size: int

    def check(self, group: Group) -> None:
        pass

    def values(self, maps: LatticeMaps) -> Float[Tensor, "batch features points"]:
        return torch.unflatten(maps, 1, (-1, self.features)).transpose(1, 2).flatten(2)

    def table_about(self, centres: Elements, at: Float[Tensor, "centres taps 3 3"]) -> Table:
        (height, width), middles = self.shape, centres[:, None, :2, 2]
        pixels = middles + poses.lattice(self.size, self.size).flatten(0, 1)[:, :2, 2]
        x, y = (pixels + (torch.tensor([width, height]) - 1) / 2).round().long()[:, None].unbind(-1)
        points = (y * width + x).expand(-1, at.shape[1], -1)
        if self.turns is not None:
            keys = poses.fingerprints(at[..., :2, :2])[..., None]
            turn = (keys == poses.fingerprints(self.turns[:, :2, :2])).byte().argmax(-1)
            points = points + turn[..., None] * height * width
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)  # the padding is zero
        weights = _window_weights(at[..., :2, 2] - middles, self.size) * inside
        return Table((points * inside).flatten(0, 1), weights.flatten(0, 1)[..., None], "sum")


class LatticeLayer(nn.Module):
    """v[i](P) = Σⱼ w[i, j] · x(P ∘ T[j]), at every `stride`th pixel and each of `turns`.

    T is rings of positions, at each of `turns` too unless the input is an image. x is sum pooled by
    a Gaussian kernel in position, over a window of `size` pixels about P. With `shapes`, each turn
    is also taken at those scalings and shears, and the maximum over them is kept. Channels run over
    turns, then filters.

    The law: turning the input by s gives v[i](s⁻¹ ∘ P), exactly if s keeps the pixel grid and the
    windows are symmetric about the centre.
    """

    basis: Tensor
    table: Tensor

    def __init__(
        self,
        turns: Elements,
        features: int,
        filters: int,
        size: int,
        *,
        of_image: bool = False,
        shapes: Elements | None = None,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        super().__init__()
        checks.at_least(1, features=features, filters=filters, size=size, stride=stride)
        if len(turns) > MAX_TURNS:
            raise ValueError(f"group: has {len(turns)} elements; a lattice's limit is {MAX_TURNS}")
        self.filter_points, self.turns = ring_points(size), None if of_image else turns
        self.poses = at = turns[None] if shapes is None else turns @ shapes[:, None]
        basis = _window_weights((at[:, :, None] @ self.filter_points)[..., :2, 2], size)
        table = torch.ones(len(turns), 1, 1) if of_image else _table(turns)
        shape = filters, features, table.shape[1], len(self.filter_points)
        checks.weights(math.prod(shape[:3]) * at[..., 0, 0].numel() * size**2)
        self.weight = nn.Parameter(torch.randn(shape) * math.sqrt(2 / math.prod(shape[1:])))
        self.register_buffer("basis", basis.to(self.weight.dtype), persistent=False)
        self.register_buffer("table", table.to(self.weight.dtype), persistent=False)
        self.size, self.stride, self.padding = size, stride, padding

    def general(self, height: int, width: int) -> SymnetLayer:
        """The same layer in its general form, with the same weights, for inputs of this size.

        Its control points run over shapes, turns, rows and columns.
        """
        y, x = (
            torch.arange(-self.padding, side + self.padding - self.size + 1, self.stride)
            + (self.size - side) / 2
            for side in (height, width)
        )
        places = poses.shifts(torch.cartesian_prod(y, x).flip(-1))
        turns = torch.eye(3).double()[None] if self.turns is None else self.turns
        layer = SymnetLayer(
            groups.affine(),
            _Lattice(self.weight.shape[1], (height, width), self.turns, self.size),  # type: ignore[arg-type]
            len(self.weight),
            filter_points=self.filter_points @ turns[:, None],
            control_points=places @ self.poses[:, :, None],
            activation=nn.Identity(),
        )
        layer.weight = self.weight
        return layer.to(self.weight)

    def bank(self) -> Float[Tensor, "shapes*turns*filters turns*features size size"]:
        turned = torch.einsum("oitj,ptq->poiqj", self.weight, self.table)
        bank = torch.einsum("poiqj,spjx->spoxqi", turned, self.basis)
        return bank.reshape(-1, self.size, self.size, bank.shape[-2] * bank.shape[-1]).permute(
            0, 3, 1, 2
        )

    def _packed(self, shape: torch.Size) -> Packed:
        """Kept while the weights' values last: an edit through `.data` leaves no other trace."""
        weight, packed = _PACKED.get(self, (None, None))
        if weight is None or not torch.equal(weight, self.weight):
            packed = Packed(self.bank(), self.stride, self.padding, shape)
            _PACKED[self] = self.weight.detach().clone(), packed
        assert isinstance(packed, Packed)
        return packed

    def _responses(self, maps: Tensor, bank: Tensor | None) -> Tensor:
        few = bank is None and suits_onednn(maps, self.weight) and len(maps) <= FEW
        if few and maps.ndim == 4:
            return self._packed(maps.shape).conv2d(maps)
        bank = self.bank() if bank is None else bank
        if torch.compiler.is_compiling():  # of one channel, it guesses the wrong layout
            maps, bank = (x.clone(memory_format=torch.contiguous_format) for x in (maps, bank))
        return functional.conv2d(maps, bank, None, self.stride, self.padding)

    def forward(self, maps: Tensor, bank: Tensor | None = None) -> LatticeMaps:
        """Calls with the same weights may share one `bank`, which costs more than a small batch."""
        responses = self._responses(maps, bank)
        if len(self.basis) == 1:
            return responses
        by_shape = responses.permute(0, 2, 3, 1).unflatten(-1, (len(self.basis), -1))
        best: Tensor = by_shape.amax(-2).permute(0, 3, 1, 2)
        return best


class LatticeNorm(nn.BatchNorm2d):
    """Batch normalisation with one mean and variance for each filter, whatever its pose."""

    def forward(self, input: LatticeMaps) -> LatticeMaps:
        batch, channels, height, width = input.shape
        # With channels last, as the convolution leaves them, none of this moves any memory.
        shape = batch, height, width * channels // self.num_features, self.num_features
        normal = super().forward(input.permute(0, 2, 3, 1).reshape(shape).permute(0, 3, 1, 2))
        return (
            normal.permute(0, 2, 3, 1).reshape(batch, height, width, channels).permute(0, 3, 1, 2)
        )
