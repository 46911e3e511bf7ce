import math

import pytest
import torch
from torch.testing import assert_close

from symnets import groups, poses
from symnets.inputs import Grid, Positions


def orthogonal(elements):
    linear = elements[:, :-1, :-1]
    return torch.allclose(linear @ linear.mT, torch.eye(linear.shape[-1]).double())


def rigid(elements):
    return orthogonal(elements) and (elements.det() > 0).all()


def conformal(elements):
    a, b, c, d = elements[:, :2, :2].flatten(1).T
    return torch.allclose(a, d) and torch.allclose(b, -c)


def repeats(elements, times):
    return torch.allclose(elements[:, :2, :2].matrix_power(times), torch.eye(2).double(), atol=1e-9)


# Each group, and a test of membership that is written without it.
GROUPS = {
    "translations": (groups.translations, lambda g: repeats(g, 1)),
    "C5": (lambda: groups.cyclic(5), lambda g: rigid(g) and repeats(g, 5)),
    "p4": (lambda: groups.cyclic(4, shift=1), lambda g: rigid(g) and torch.allclose(g, g.round())),
    "D3": (lambda: groups.dihedral(3), lambda g: orthogonal(g) and repeats(g, 6)),
    "rigid": (groups.rigid_motions, rigid),
    "similarities": (groups.similarities, conformal),
    "affine": (groups.affine, lambda g: (g.det() > 0).all()),
    "space": (lambda: groups.rigid_motions_3d(angle=0.7), rigid),
    "permutations": (lambda: groups.permutations(5), lambda g: (g.sum(1) * g.amax(2) == 1).all()),
    "the docs' own": (None, lambda g: (g[:, 1, 0] == 0).all() and (g[:, 0, 0] == 1).all()),
}


@pytest.mark.parametrize("name", GROUPS)
def test_axioms(name, example):
    make, contains = GROUPS[name]
    group = make() if make else example("docs/library.md", "## Your own group")["group"]
    near, far = group.neighbourhood(2), group.neighbourhood(4)
    p, q, r = (near[torch.randint(len(near), (50,))] for _ in range(3))

    assert contains(p @ q @ r.inverse())
    assert_close((p @ q) @ r, p @ (q @ r))
    assert_close(near[0] @ p, p)
    assert torch.isin(poses.fingerprints(p @ q), poses.fingerprints(far)).all()
    assert torch.isin(poses.fingerprints(p.inverse()), poses.fingerprints(near)).all()

    coordinates = group.coordinates(near)
    assert coordinates.shape == (len(near), len(group.axes))
    assert not coordinates[0].any()
    assert torch.pdist(coordinates).min() > 1e-6
    assert_close(
        coordinates[:, len(group.axes) - group.dimension :], near[:, : group.dimension, -1]
    )
    if group.algebra is not None:
        amounts = torch.randn(20, len(group.algebra)).double()
        assert contains(group.exp(amounts))
        assert_close(
            group.coordinates(group.exp(1e-5 * amounts)) / 1e-5, amounts, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(
    ("group", "k", "size"),
    [
        (groups.translations(), 0, 1),
        (groups.translations(), 3, 25),
        (groups.affine(), 1, 13),
        (groups.cyclic(7), None, 7),
        (groups.dihedral(4), None, 8),
        (groups.rigid_motions_3d(shift=None), None, 24),
        (groups.permutations(5), None, 120),
        (groups.permutations(5), 10**9, 120),
    ],
)
def test_sizes_of_neighbourhoods(group, k, size):
    assert len(group.neighbourhood(k)) == size


def test_the_translations_neighbourhood_is_a_diamond():
    assert groups.translations().neighbourhood(3)[:, :2, 2].abs().sum(1).max() == 3


def test_rotation_vectors_hold_up_to_a_half_turn():
    group = groups.rigid_motions_3d()
    axes = torch.nn.functional.normalize(torch.randn(100, 3).double())
    vectors = axes * torch.linspace(0, math.pi - 1e-6, 100).double()[:, None]
    found = group.coordinates(group.exp(torch.cat([vectors, 0 * vectors], dim=1)))
    assert_close(found[:, :3], vectors)


def test_orbits_partition_the_objects():
    square = groups.dihedral(4)
    sizes = [len(square.orbit(torch.tensor([x, y, 1.0]))) for x, y in ((0, 0), (1, 1), (1, 2))]
    assert sizes == [1, 4, 8]

    image = torch.rand(1, 1, 4, 4)
    turned = groups.cyclic(4).orbit(image, Grid(1, (4, 4)).transform)
    assert_close(turned, torch.stack([image.rot90(k, (2, 3)) for k in (0, 3, 1, 2)]))

    def anagrams(word):
        letters = torch.tensor([[[float(ord(letter)) for letter in word]]])
        orbit = groups.permutations(4).orbit(letters, Positions(1, 4).transform)
        return {"".join(chr(int(code)) for code in each.flatten()) for each in orbit}

    assert anagrams("aabb") == anagrams("baba") == {"aabb", "abab", "abba", "baab", "baba", "bbaa"}
    assert not anagrams("aabb") & anagrams("aaab")


@pytest.mark.parametrize(
    ("group", "k"),
    [
        (groups.affine(), 12),
        (groups.permutations(40), None),
        (groups.rigid_motions(angle=1, shift=None), None),
    ],
)
def test_a_neighbourhood_too_large_is_refused(group, k):
    with pytest.raises(ValueError, match=rf"{group.name} is too large to build.* k = \d+ fits"):
        group.neighbourhood(k)


def test_a_generator_that_is_no_permutation_is_refused():
    with pytest.raises(ValueError, match=r"\[0, 0, 1\] must have each of 0 to 2 once"):
        groups.permutations(3, [[0, 0, 1]])
