"""The lattice layer, alignment by moments, and the modern networks."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import symnets
from symnets import groups, kernels, lattice, poses
from symnets.alignment.moments import moment_poses
from symnets.inputs import Grid
from symnets.lattice import LatticeLayer
from symnets.layers import SymnetLayer
from symnets.models.deep_symnet import settled
from symnets.poses import motion


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, 0), (5, 2, 2), (8, 2, 3), (4, 3, 1)]
)
@pytest.mark.parametrize("below", ["an image", "an image, at several shapes", "maps"])
@pytest.mark.parametrize("group", ["C1", "C8", "D3"])
def test_the_lattice_layer_is_the_symnet_layer(group, below, size, stride, padding):
    turns = groups.parse(group).finite.neighbourhood()
    shapes = poses.scalings([[1, 1], [0.8, 1.1]]) if "shapes" in below else None
    options = {"of_image": below != "maps", "shapes": shapes, "stride": stride, "padding": padding}
    quick = LatticeLayer(turns, 2, 3, size, **options)
    general = quick.general(7, 6)
    assert type(general) is SymnetLayer

    def results(forward):
        output = forward(given)
        return output, torch.autograd.grad(output.square().sum(), (given, quick.weight))

    def as_lattice(given):
        values = general(given).values.view(2, 3, -1, len(turns), *quick(given).shape[2:])
        return values.amax(2).transpose(1, 2).flatten(1, 2)

    given = torch.rand(2, 2 * (len(turns) if below == "maps" else 1), 7, 6, requires_grad=True)
    assert_close(results(quick), results(as_lattice), atol=1e-4, rtol=1e-4)


def test_its_windows_are_the_gaussian_kernel_of_the_maps_below():
    """Over D4, on maps that a general layer holds, and pools with no help from the lattice."""
    group, side, width = groups.dihedral(4, shift=1), 3, lattice._WIDTH
    turns = groups.dihedral(4).neighbourhood()
    points = poses.product(poses.lattice(side, side), turns)
    kernel = kernels.of_widths(1e-3, 1e-3, width, width)
    options = {"kernel": kernel, "pooling": "sum"}
    below = SymnetLayer(group, Grid(1, (side, side)), 2, poses.lattice(3, 3), points, **options)
    quick = LatticeLayer(turns, 2, 4, side)
    general = SymnetLayer(group, below.output, 4, quick.filter_points @ turns[:, None], turns)
    maps = below(torch.rand(5, 1, side, side))
    ones = type(maps)(maps.control_points, torch.ones_like(maps.values))
    patches = general.patches(maps) / general.patches(ones)  # its kernel sums to 1
    expected = torch.einsum("bipj,oij->bpo", patches, quick.weight.flatten(2))
    as_lattice = maps.values.unflatten(-1, (side, side, 8)).permute(0, 4, 1, 2, 3).flatten(1, 2)
    assert_close(quick(as_lattice).view(5, 8, 4), expected)


def model(group, shape=(1, 16, 16), **options):
    made = symnets.build("deep-symnet", shape, 3, group=group, channels=16, **options)
    for _ in range(30):  # so that its norms have seen some images
        made(torch.rand(8, *shape) ** 4)
    return made.eval()


def change(made, images, moved):
    return (made(images) - made(moved)).abs().max() / made(images).std(0).mean()


@pytest.mark.parametrize("side", [16, 21])
@pytest.mark.parametrize(
    "group", ["C4", "C8+scale", "c8 + affine", "D4+affine", "D8", "translations"]
)
def test_the_logits_are_invariant_to_their_group_and_no_more(group, side):
    made, images = model(group, (2, side, side), spread=0.2), torch.rand(6, 2, side, side) ** 4
    turned, mirrored = (
        change(made, images, images.rot90(1, (2, 3))),
        change(made, images, images.mT),
    )
    assert turned > 0.1 if group == "translations" else turned < 1e-3
    assert mirrored < 1e-3 if group[0] == "D" else mirrored > 0.05


def drawn(maps, side=48):
    """The same three blobs, seen exactly through each affine map."""
    points = (maps.inverse()[:, None, None] @ poses.lattice(side, side))[..., :2, 2]
    centres = torch.tensor([[-3.0, 1], [3, 2], [0, -4]])
    return (
        torch.exp(-(points[..., None, :] - centres).square().sum(-1) / 6).sum(-1)[:, None].float()
    )


def test_alignment_follows_an_affine_map_up_to_a_turn():
    amounts = (2 * torch.rand(20, 6) - 1) * torch.tensor([math.pi, 0.3, 0.3, 0.3, 2, 2])
    maps = groups.affine().exp(amounts.double())
    found = moment_poses(drawn(maps), 2, 1).double()
    still = moment_poses(drawn(torch.eye(3).double()[None]), 2, 1).double()
    left = (maps @ still).inverse() @ found
    assert_close(left @ left.mT, torch.eye(3).double().expand(20, 3, 3), atol=0.1, rtol=0)


def test_without_the_pose_it_is_blind_to_place_and_with_it_not():
    shapes = groups.affine().exp(0.3 * torch.rand(8, 6).double())
    images, moved = drawn(shapes), drawn(poses.shifts([[5, -3]]) @ shapes)
    assert change(model("C4+affine", (1, 48, 48), side=16, pose=False), images, moved) < 0.05
    assert change(model("C4+affine", (1, 48, 48), side=16), images, moved) > 0.5


def test_alignment_makes_any_network_blind_to_place_and_size():
    shapes = groups.affine().exp(0.3 * torch.rand(8, 6).double())
    images, moved = (
        drawn(shapes),
        drawn(motion(torch.zeros(1).double(), scale=1.4, shift=(3, -2)) @ shapes),
    )
    network = nn.Sequential(nn.Flatten(), nn.Linear(48**2, 3))
    assert (
        change(symnets.Aligned(network, (1, 48, 48), side=48), images, moved)
        < change(network, images, moved) / 10
    )


def test_the_deep_symnet_is_its_layers_within_that_wrapper():
    made, images = model("D4+affine", pose=False), torch.rand(5, 1, 16, 16) ** 4

    class Layers(nn.Module):
        def forward(self, views):
            return made.logits(views, None, [None] * 4)

    wrapped = symnets.Aligned(Layers(), (1, 16, 16), group="D4+affine", readouts=2)
    assert torch.equal(wrapped.eval()(images), made(images))


@pytest.mark.parametrize("name", ["deep-symnet", "augmented-cnn"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 20, 33), (1, 100, 100)])
def test_any_shape_trains_and_blank_images_are_finite(name, shape):
    made = symnets.build(name, shape, 3, channels=8)
    images = torch.cat([torch.rand(4, *shape), torch.zeros(1, *shape), torch.ones(1, *shape)])
    functional.cross_entropy(made(images), torch.arange(6) % 3).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in made.parameters())
    assert_close(torch.cat([made.eval()(part) for part in images.split([1, 5])]), made(images))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deep-symnet", {"channels": 8}),
        ("augmented-cnn", {"channels": 4}),
        ("convnet", {"filters": 3}),
        ("affine-symnet", {"filters": 3, "filter_size": 8, "iterations": 0}),
        ("affine-symnet", {"filters": 2, "layers": 2}),
    ],
)
def test_fixed_lattices_export_for_any_batch(name, options):
    made, images = symnets.build(name, (1, 16, 16), 3, **options).eval(), torch.rand(7, 1, 16, 16)
    nn.init.normal_(made.head.output.weight)
    exported = torch.export.export(
        made, (images[:3],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    assert_close(exported.module()(images), made(images))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "SE2"}, "group: unknown group 'SE2'"),
        ({"group": "D360"}, "group: has 720 elements; a lattice's limit is 128"),
        ({"side": 30}, "side: 30 must be a multiple of 4"),
        ({"rounding": 2}, "rounding: 2 must be from 0 to 1"),
        ({"channels": 10**5}, "weights; the limit"),
    ],
)
def test_bad_hyperparameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        symnets.build("deep-symnet", (1, 28, 28), 10, **options)


@pytest.mark.parametrize("side", [48, 64, 100])
@pytest.mark.parametrize("group", ["D1", "C4", "D4", "D8", "C8+affine"])
def test_a_study_sees_every_pixel_and_stays_invariant(group, side):
    options = settled((1, side, side), {"group": group, "side": None, "stem": 1, "layout": None})
    made, images = model(shape=(1, side, side), **options), torch.rand(4, 1, side, side) ** 4
    assert made.frame.side >= side
    assert (change(made, images, images.rot90(1, (2, 3))) < 1e-2) == (group != "D1")
    assert (change(made, images, images.flip(3)) < 1e-2) == (group[0] == "D")


@pytest.mark.parametrize("group", ["C8+affine", "D4", "C2+scale"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_few_images_get_the_logits_of_a_batch_whatever_became_of_the_weights(group, count):
    model = symnets.build(
        "deep-symnet", (2, 20, 24), 5, group=group, channels=16, spread=0.1
    ).eval()
    images = torch.rand(lattice.FEW + 1, 2, 20, 24)
    for change in (lambda: None, lambda: model.layers[1].weight.data.mul_(-2)):
        change()
        expected = model(images)[:count]
        with torch.no_grad():
            assert_close(model(images[:count]), expected, atol=1e-5, rtol=1e-4)
            assert_close(copy.deepcopy(model)(images[:count]), expected, atol=1e-5, rtol=1e-4)


def test_jitter_moves_only_training_views_evenly_and_draws_no_random_numbers():
    images, views = torch.rand(400, 1, 16, 16) ** 8, {}
    for jitter in (0, 0.1):
        model = symnets.Aligned(nn.Identity(), (1, 16, 16), jitter=jitter)
        model.outputs = lambda _, poses: list(poses)
        state = torch.get_rng_state()
        views[jitter] = model(images), model.eval()(images)
        assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(views[0][1], views[0.1][1])
    shifts = (views[0][0].inverse() @ views[0.1][0])[:, :2, 2]
    assert shifts.abs().max() < 0.13  # with the scaling
    assert_close(shifts.T.cov(), torch.eye(2) * 0.1**2 / 3, atol=7e-4, rtol=0)
