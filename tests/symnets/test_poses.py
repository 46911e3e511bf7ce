import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import symnets
from symnets import groups, poses
from symnets.groups.plane import quadratic_form
from symnets.poses import homogeneous, motion
from symnets.sampling.warp import patches, sample

coordinates = groups.affine().coordinates


def test_composition_is_the_matrix_product():
    p, q = homogeneous(torch.randn(2, 20, 2, 3))
    assert_close(poses.compose(p, q), p @ q)


def test_coordinates_separate_rotation_from_shape():
    pose = motion(torch.tensor(3.0), scale=1.25, stretch=0.08, shear=(0.04, 0.04))
    pose[:2, 2] = torch.tensor([4, -2])
    assert_close(coordinates(pose), torch.tensor([3, 0.25, 0.1, 0.05, 4, -2]))


def test_quadratic_form_prices_each_axis():
    weights, step = torch.rand(6).double(), 1e-5 * torch.randn(6).double()
    expected = weights @ coordinates(homogeneous(torch.eye(2, 3) + step.view(2, 3))) ** 2
    assert_close(step @ quadratic_form(weights) @ step, expected, rtol=1e-3, atol=0)


def test_places_that_all_share_read_as_each_ones_own():
    images, places = torch.rand(3, 2, 5, 8), 3 * torch.rand(4, 6, 2) - 1.5
    assert_close(sample(images, places), sample(images, places.expand(3, -1, -1, -1)))


@pytest.mark.parametrize(
    ("name", "elements", "aligns"),
    [("translations", 1, ""), ("c8 + Affine", 8, "affine"), ("D4+scale", 8, "scale")],
)
def test_a_groups_name_is_read_in_any_case(name, elements, aligns):
    named = groups.parse(name)
    assert (len(named.finite.neighbourhood()), named.aligns) == (elements, aligns)


@pytest.mark.parametrize("name", ["C0", "C361", "D", "C4+more", ""])
def test_every_model_refuses_a_group_in_the_same_words(name):
    for model, key in (("deep-symnet", "group"), ("neural-response", "invariant_to")):
        with pytest.raises(
            ValueError, match=r"unknown group .*; allowed: translations, C1 to C360"
        ):
            symnets.build(model, (1, 16, 16), 2, **{key: name})


def test_patches_at_whole_shifts_are_those_of_a_convolution():
    images = torch.rand(2, 3, 5, 8)
    shifts = torch.cartesian_prod(torch.arange(5) - 2.0, torch.arange(8) - 3.5).flip(-1)
    found = patches(images, poses.shifts(shifts).float()[None], 3)
    assert_close(found.flatten(2), functional.unfold(images, 3, padding=1).mT)
