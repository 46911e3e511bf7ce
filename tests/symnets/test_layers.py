import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from benchmarks import equivariance
from symnets import groups, kernels, poses
from symnets.alignment import Alignment, lie
from symnets.inputs import Grid, Positions
from symnets.layers import GaussNewton, SymnetLayer, maps
from symnets.reading import Readout

poolings = pytest.mark.parametrize("pooling", ["max", "sum"])


def full_gaussian(group, *filters, width=1.0):
    mixing = torch.randn(*filters, len(group.axes), len(group.axes)).double()
    covariance = mixing @ mixing.mT / len(group.axes) + 0.5 * torch.eye(len(group.axes))
    return kernels.Gaussian(width**2 * covariance)


@pytest.mark.parametrize(("channels", "height", "width"), [(1, 14, 14), (2, 18, 14), (3, 22, 18)])
def test_over_translations_it_is_a_convnet(channels, height, width):
    """tanh gives negative values, which a maximum over more than the box would lose."""
    group, below, layers, shape = (
        groups.translations(),
        Grid(channels, (height, width)),
        [],
        (height, width),
    )
    for spacing in (1, 2):
        shape = [size - 2 for size in shape]
        points = poses.lattice(3, 3, spacing=spacing), poses.lattice(*shape, spacing=spacing)
        box = kernels.Box(spacing)
        layers.append(SymnetLayer(group, below, 4, *points, kernel=box, activation=torch.tanh))
        nn.init.normal_(layers[-1].bias)
        below, shape = layers[-1].output, [size // 2 for size in shape]
    symnet = nn.Sequential(*layers, Readout(below, poses.lattice(*shape, spacing=4)))

    expected = images = torch.randn(3, channels, height, width, requires_grad=True)
    for layer in layers:
        expected = functional.max_pool2d(
            functional.conv2d(expected, layer.weight, layer.bias).tanh(), 2
        )
    upstream, inputs = torch.randn_like(expected), [images, *symnet.parameters()]
    results = [
        (out, *torch.autograd.grad(out, inputs, upstream)) for out in (symnet(images), expected)
    ]
    assert expected.min() < 0
    assert_close(*results, atol=1e-5, rtol=0)


def setting(name, size):
    """A group, its input, the symmetries to try, control points that they permute, and taps."""
    if name == "strings":
        group = groups.permutations(size - 1)
        symmetries = group.neighbourhood()
        return group, Positions(3, size - 1), symmetries, symmetries, group.neighbourhood(2)
    if name == "cube":
        group, side = groups.rigid_motions_3d(shift=None), size - 2
        symmetries = group.neighbourhood()
        points = poses.product(poses.lattice(2, 2, 2), symmetries)
        return group, Grid(1, (side,) * 3), symmetries, points, poses.lattice(2, 2, 2)
    make, order = {"C": groups.cyclic, "D": groups.dihedral}[name[0]], int(name[1])
    symmetries = make(order).neighbourhood()
    points = poses.product(poses.lattice(size, size), symmetries)
    return make(order, shift=1), Grid(2, (size, size)), symmetries, points, poses.lattice(3, 3)


def stack(group, space, taps, points, pooling, alignments=(None,) * 3, width=1.0):
    layers = []
    for depth, alignment in enumerate(alignments):
        layer = SymnetLayer(
            group,
            layers[-1].output if layers else space,
            3,
            group.neighbourhood(1) if layers else taps,
            points,
            kernel=full_gaussian(group, *[3] * (depth % 2), width=width),
            pooling=pooling,
            alignment=alignment,
            activation=lambda v: torch.tanh(v) / (1 if pooling == "max" or any(alignments) else 4),
        )
        layers.append(layer)
    return nn.Sequential(*layers)


def equivariance_error(network, space, signal, symmetries, at):
    """Against s ∗ x read at s ∘ P being x read at P."""

    def features(element):
        return Readout(network[-1].output, element @ at)(network(space.transform(element, signal)))

    plain = features(symmetries[0])
    assert plain.std(0).mean() > 1e-3
    return max((features(element) - plain).abs().max() for element in symmetries[1:])


@poolings
@pytest.mark.parametrize("size", [5, 6])
@pytest.mark.parametrize("name", ["C2", "C4", "D1", "D4", "cube", "strings"])
def test_three_layers_are_equivariant_before_and_after_training(name, size, pooling):
    group, space, symmetries, points, taps = setting(name, size)
    network = stack(group, space, taps, points, pooling)
    signal = torch.randn(4, space.features, *getattr(space, "shape", (size - 1,)))
    tried = symmetries[[0, *range(1, len(symmetries), 1 + len(symmetries) // 8)]]
    assert equivariance_error(network, space, signal, tried, points[:9]) < 1e-5

    before = copy.deepcopy(network.state_dict())
    optimizer, target = torch.optim.Adam(network.parameters(), 0.02), torch.randn(4, 3, len(points))
    for _ in range(3):
        optimizer.zero_grad()
        functional.mse_loss(network(signal).values, target).backward()
        optimizer.step()
    assert all((value != before[key]).any() for key, value in network.state_dict().items())
    assert equivariance_error(network, space, signal, tried, points[:9]) < 1e-5


@pytest.mark.parametrize("size", [23, 24])
def test_three_layers_are_equivariant_to_whole_shifts_away_from_the_border(size):
    group, space = groups.translations(), Grid(1, (size, size))
    network = stack(group, space, poses.lattice(3, 3), poses.lattice(size, size), "max", width=0.5)
    signal = functional.pad(torch.randn(4, 1, size - 4, size - 4), (2,) * 4)
    at = poses.lattice(*[2 + size % 2] * 2)
    assert equivariance_error(network, space, signal, group.neighbourhood(2), at) < 1e-5


def test_equivariance_fails_without_one_control_point():
    group, space, symmetries, points, taps = setting("C4", 5)
    network = stack(group, space, taps, torch.cat([points[:48], points[49:]]), "sum")
    assert equivariance_error(network, space, torch.randn(4, 2, 5, 5), symmetries, points) > 1e-3


@poolings
@pytest.mark.parametrize("aligned", ["yyy", "yny", "nyn"])
@pytest.mark.parametrize("make", [groups.rigid_motions, groups.affine])
def test_aligned_layers_are_equivariant_at_any_depth(make, aligned, pooling):
    group, space, symmetries = make(), Grid(1, (9, 9)), poses.rotations(4)
    points = poses.product(symmetries, poses.turns([0.3]), poses.shifts([[1.1, 0.2]]))
    solvers = [GaussNewton(iterations=2, damping=1) if a == "y" else None for a in aligned]
    network = stack(group, space, poses.lattice(4, 4), points, pooling, solvers).double()
    signal = torch.randn(3, 1, 9, 9).double()
    assert equivariance_error(network, space, signal, symmetries, points) < 1e-5
    for depth in range(3):
        found = network[: depth + 1](signal).control_points
        assert ((found - points).abs().max() > 1e-3) == (aligned[depth] == "y")
    network(signal).values.sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@poolings
@pytest.mark.parametrize("name", equivariance.CASES)
def test_off_the_samples_the_error_falls_as_control_points_are_added(name, pooling):
    case = equivariance.CASES[name]
    coarse, fine = (
        equivariance.measure(case, density, pooling)[1] for density in case.densities[:2]
    )
    assert 0 < fine < 0.8 * coarse


@pytest.mark.parametrize(
    "make",
    [
        groups.translations,
        groups.rigid_motions,
        groups.similarities,
        groups.affine,
        groups.rigid_motions_3d,
    ],
)
def test_a_known_pose_is_recovered_on_each_lie_group(make):
    group = make()
    dimension, directions = group.dimension, len(group.algebra)
    mode = "bicubic" if dimension == 2 else "trilinear"
    signal = functional.interpolate(torch.rand(1, 1, *[5] * dimension), size=24, mode=mode).double()
    space, taps = (
        Grid(1, (24,) * dimension),
        poses.product(poses.lattice(*[6] * dimension, spacing=2)),
    )
    sizes = torch.tensor([0.1] * (directions - dimension) + [1.0] * dimension)
    truth = group.exp(sizes * (2 * torch.rand(directions).double() - 1))
    template = lie.patches(space, signal, truth[None, None, None], taps)[0, 0]
    damping = 1e-6 * torch.eye(directions).double()
    problem = Alignment(template, group.identity[None], 12, damping, 0 * damping)
    assert_close(
        lie.find_poses(group, space, signal, taps, problem)[0, 0, 0], truth, atol=1e-4, rtol=0
    )


def random_poses(group, count, spread=3.0):
    amounts = torch.randn(count, len(group.algebra)).double()
    return poses.shifts(spread * amounts[:, -group.dimension :]) @ group.exp(0.3 * amounts)


@poolings
@pytest.mark.parametrize("filters", [(), (3,)], ids=["per layer", "per filter"])
@pytest.mark.parametrize("way", ["table", "direct", "in pieces"])
@pytest.mark.parametrize("make", [groups.affine, groups.rigid_motions_3d])
def test_pooling_is_its_definition(monkeypatch, make, way, filters, pooling):
    group = make()
    points, at, kernel = (
        random_poses(group, 90),
        random_poses(group, 150, 4),
        full_gaussian(group, *filters),
    )
    if way != "table":
        monkeypatch.setattr(maps.PooledMaps, "table", lambda *_: None)
    if way == "in pieces":
        monkeypatch.setattr(maps, "_PAIRS", 100_000)
    values = torch.randn(2, 3, 90, requires_grad=True)
    readout = Readout(maps.PooledMaps(group, 3, kernel, pooling, points), at)
    found = readout(maps.FeatureMaps(points[None, None], values))

    q = group.coordinates(at.inverse()[:, None] @ points)
    weights = torch.exp(
        -torch.einsum("rpi,fij,rpj->frp", q, kernel.covariance.inverse(), q)
    ).float()
    inside = weights >= kernel.cutoff
    terms = values[:, :, None] * weights
    expected = (terms * inside).sum(-1)
    if pooling == "max":
        expected = terms.where(inside, -math.inf).amax(-1).where(inside.any(-1), 0)
    assert 0.1 < inside.any(-1).float().mean() < 1
    upstream = torch.randn_like(found)
    results = [(out, *torch.autograd.grad(out, values, upstream)) for out in (found, expected)]
    assert_close(*results)


@pytest.mark.parametrize("shape", [(5, 8), (3, 4, 6)])
def test_a_grids_table_is_its_interpolation(shape):
    space, signal = Grid(2, shape), torch.rand(3, 2, *shape)
    at = poses.shifts(3 * torch.randn(200, len(shape)))
    assert_close(Readout(space, at)(signal), space.read(signal, at[None]))


@poolings
def test_gradients_of_a_stack(pooling):
    """Equations 4 to 7."""
    group, space, _, points, taps = setting("C4", 2)
    network = stack(group, space, taps, points, pooling, (None, None)).double()
    names, parameters = zip(*network.named_parameters(), strict=True)

    def run(signal, *values):
        return torch.func.functional_call(
            network, dict(zip(names, values, strict=True)), signal
        ).values

    signal = torch.randn(1, 2, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, (signal, *parameters), fast_mode=True)


@pytest.mark.parametrize("width", [1.0, None], ids=["narrow kernel", "unlimited kernel"])
def test_what_is_kept_grows_no_faster_than_the_control_points(monkeypatch, width):
    monkeypatch.setattr(maps, "_TABLE_WEIGHTS", 0)
    monkeypatch.setattr(maps, "_PAIRS", 200_000)

    def kept(side):
        group, points, sizes = groups.translations(), poses.lattice(side, side), []
        kernel = kernels.of_widths(width, width)
        lower = SymnetLayer(
            group, Grid(1, (side, side)), 2, points[0, :2], points, kernel=kernel, pooling="sum"
        )
        network = nn.Sequential(
            lower, SymnetLayer(group, lower.output, 2, poses.lattice(1, 1), points)
        )
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t) or t, lambda t: t):
            network(torch.rand(1, 1, side, side))
        storages = {
            t.untyped_storage().data_ptr(): t.untyped_storage().nbytes()
            for t in [*sizes, *network.buffers()]
        }
        return sum(storages.values())

    assert kept(40) < 5 * kept(20)


def test_a_layer_pickles():
    layer = SymnetLayer(groups.permutations(3), Positions(2, 3), 2, *[torch.eye(3)[None]] * 2)
    signal = torch.rand(2, 2, 3)
    assert_close(pickle.loads(pickle.dumps(layer))(signal).values, layer(signal).values)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "covariance: is not positive definite; an eigenvalue is -1"),
        ([[1, 1], [1, 1]], "covariance: is not positive definite"),
        ([[[1, 0], [0, 1]], [[1, 0], [0, -2]]], "covariance of filter 1: is not positive definite"),
        ([[1, 0.5], [0, 1]], "must be symmetric"),
        ([[1, 0], [0, math.nan]], "must be symmetric and finite"),
        ([1, 1], r"must be \(axes, axes\)"),
    ],
)
def test_a_bad_covariance_is_named(covariance, message):
    with pytest.raises(ValueError, match=message):
        kernels.Gaussian(covariance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": kernels.of_widths(1, 1)}, "has 2 axes, but C4 has rotation, x, y"),
        ({"kernel": kernels.Gaussian(torch.eye(3).repeat(5, 1, 1))}, "5 given for 2 filters"),
        ({"alignment": GaussNewton()}, "C4 is not a Lie group"),
        ({"below": Positions(1, 3)}, "C4 cannot act on strings"),
        ({"below": Grid(1, (3, 3, 3))}, "C4 cannot act on a grid of shape"),
        ({"filter_points": torch.zeros(4, 2)}, r"filter_points: shape \(4, 2\) must be"),
        ({"control_points": torch.zeros(1, 3, 3)}, "control_points: every matrix must be finite"),
        (dict.fromkeys(("control_points", "filter_points"), poses.lattice(99, 99)), "the limit is"),
    ],
)
def test_a_bad_layer_is_named(change, message):
    good = {"group": groups.cyclic(4), "below": Grid(1, (5, 5)), "filters": 2}
    good |= {"filter_points": poses.lattice(3, 3), "control_points": poses.rotations(4)}
    with pytest.raises(ValueError, match=message):
        SymnetLayer(**good | change)
