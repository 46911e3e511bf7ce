"""How far a three-layer symnet is from equivariant, where the group leaves the input's samples.

The input is smooth and drawn exactly at each pose, so that resampling it adds nothing to the error.
"""

import math
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor, nn

from symnets import groups, kernels, poses
from symnets.groups import Group
from symnets.inputs import Grid
from symnets.layers import SymnetLayer
from symnets.reading import Readout
from symnets.sampling.interpolation import Pooling

_SIDE = 33
_WIDTH = 0.2  # of the kernel, as a share of the control points' extent


@dataclass(frozen=True)
class Case:
    """Control points lie on a lattice in the algebra's `directions`, out to `extents`."""

    group: Group
    directions: tuple[int, ...]
    extents: tuple[float, ...]
    densities: tuple[int, ...]  # control points along each direction

    def elements(self, amounts: Tensor) -> Tensor:
        """`amounts` runs from -1 to 1 along each direction."""
        assert self.group.algebra is not None
        full = amounts.new_zeros(len(amounts), len(self.group.algebra))
        full[:, self.directions] = amounts * amounts.new_tensor(self.extents)
        return self.group.exp(full)


CASES = {
    "translations": Case(groups.translations(), (0, 1), (8, 8), (5, 9, 23)),
    "rigid motions": Case(groups.rigid_motions(), (0, 1, 2), (1.5, 5, 5), (4, 7, 11)),
    "similarities": Case(groups.similarities(), (0, 1), (2, 0.6), (5, 9, 23)),
    "affine, of equal area": Case(groups.affine(), (0, 2, 3), (1, 0.5, 0.5), (4, 7, 11)),
    "rigid motions of space": Case(groups.rigid_motions_3d(), (0, 1, 2), (1,) * 3, (4, 7, 11)),
}


def _blobs(group: Group, element: Tensor, centres: Tensor) -> Tensor:
    points = poses.lattice(*[_SIDE] * group.dimension)[..., -1] @ element.inverse().T
    distances = torch.cdist(centres, points[..., :-1].flatten(0, -2)[None])
    return (
        torch.exp(-((distances / 3) ** 2)).sum(1).view(len(centres), 1, *points.shape[:-1]).float()
    )


@torch.no_grad()
def measure(case: Case, density: int, pooling: Pooling) -> tuple[int, float]:
    """The control points a layer, and the error.

    S(M)(s) of the input s ∗ x should not depend on s. The error is its standard deviation over
    random s, as a share of that over inputs.
    """
    torch.manual_seed(0)
    group, count = case.group, len(case.directions)
    steps = (torch.arange(density).double() + 0.5) * 2 / density - 1
    control_points = case.elements(torch.cartesian_prod(*[steps] * count))
    widths: list[float | None] = [None] * len(group.axes)
    for direction, extent in zip(case.directions, case.extents, strict=True):
        widths[direction] = _WIDTH * extent

    # The kernel's sum over the lattice, so that a finer one approximates the same integral.
    mass = (math.sqrt(math.pi) * _WIDTH * density / 2) ** count if pooling == "sum" else 1

    grid = Grid(1, (_SIDE,) * group.dimension)
    taps = poses.lattice(*[3] * group.dimension, spacing=4)
    near = case.elements(0.1 * torch.cat([torch.eye(count), -torch.eye(count)]).double())
    layers: list[SymnetLayer] = []
    for filter_points in (taps, near, near):
        below = layers[-1].output if layers else grid
        layers.append(
            SymnetLayer(
                group,
                below,
                4,
                filter_points,
                control_points,
                kernel=kernels.of_widths(*widths, cutoff=0.01),
                pooling=pooling,
                activation=lambda v: torch.tanh(2 * v) / mass,
            )
        )
    stack = nn.Sequential(*layers)

    centres = 4 * torch.randn(8, 5, group.dimension).double()
    moves = case.elements(0.5 * torch.rand(12, count).double() - 0.25)
    features = torch.stack(
        [Readout(layers[-1].output, move)(stack(_blobs(group, move, centres))) for move in moves]
    )
    error = features.var(0).mean() / features.var(1).mean()
    return len(control_points), math.sqrt(error)


def main() -> None:
    print("| group | pooling | error (control points) | | |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        for pooling in get_args(Pooling):
            found = [measure(case, density, pooling) for density in case.densities]
            cells = [f"{error:.3f} ({points:,})" for points, error in found]
            print(f"| {name} | {pooling} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
