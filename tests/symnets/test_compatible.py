"""Definition 3 and its propositions, against assumption 1 tried point by point."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

from symnets import compatible, groups, poses
from symnets.compatible import check, image_layer, smallest, string_layer, supported

D4 = groups.dihedral(4).neighbourhood()[:, :2, :2].round()
OTHERS = torch.tensor([[[2, 0], [0, 2]], [[1, 1], [0, 1]], [[1, 0], [0, 3]]]).double()


def subsets(items):
    sizes = range(1, len(items) + 1)
    return itertools.chain.from_iterable(itertools.combinations(items, k) for k in sizes)


def assumption_1(u, v, translations, r_u, r_v):
    """Each map is a dictionary. Is there a surjection π with r_v ∘ h = π(h) ∘ r_u?"""
    maps = [(h, v) for h in translations] + [(r_u, u), (r_v, v)]
    if not all(set(each.values()) <= set(target) for each, target in maps):
        return False
    left = {tuple(r_v[h[x]] for x in u) for h in translations}
    return left == {tuple(h[r_u[x]] for x in u) for h in translations}


def pixels(shape):
    return [tuple(point) for point in poses.lattice(*shape)[..., :2, 2].flatten(0, 1).tolist()]


@pytest.mark.parametrize(
    ("inner", "outer", "beyond"),
    [
        ((2, 2), (3, 3), [(1.5, 0.5)]),
        ((2, 2), (4, 4), []),
        ((2, 3), (3, 5), []),
        ((3, 3), (3, 6), []),
    ],
)
def test_the_checker_is_assumption_1_on_images(inner, outer, beyond):
    u, v = pixels(inner), pixels(outer)
    places = [tuple(a) for a in image_layer(inner, outer).translations.tolist()] + beyond
    verdicts = set()
    for r in [*D4, *OTHERS]:
        r_u, r_v = ({x: tuple((r @ r.new_tensor(x)).tolist()) for x in patch} for patch in (u, v))
        for chosen in subsets(places):
            maps = [{x: (x[0] + a[0], x[1] + a[1]) for x in u} for a in chosen]
            holds = assumption_1(u, v, maps, r_u, r_v)
            assert holds == (not check(image_layer(inner, outer, chosen), [r])), (r, chosen)
            verdicts.add(holds)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("inner", "outer"), [(2, 4), (3, 4), (1, 3), (4, 4), (2, 6), (3, 6)])
@pytest.mark.parametrize("closed", [False, True])
def test_the_checker_is_assumption_1_on_strings(inner, outer, closed):
    """With every permutation as r_v, or for the longest the dihedral ones, and any r_u."""
    u, v = range(inner), range(outer)
    tried = list(itertools.permutations(v))
    if outer > 4:
        tried = [[(sign * x + k) % outer for x in v] for sign in (1, -1) for k in v]
    for chosen in subsets(v):
        maps = [{x: (x + a) % outer if closed else x + a for x in u} for a in chosen]
        layer = string_layer(inner, outer, chosen, closed=closed)
        for r in tried:
            holds = any(
                assumption_1(u, v, maps, dict(enumerate(r_u)), dict(enumerate(r)))
                for r_u in itertools.permutations(u)
            )
            assert holds == (not check(layer, [r])), (r, chosen)


def test_a_failure_names_its_condition_and_a_witness():
    lower, upper = image_layer(3, 5), image_layer(5, 7, [(1, 0), (0, 1), (-1, 0)])
    (fault,) = check([lower, upper], "C4")
    assert (fault.layer, fault.condition, fault.witness) == (2, 1, (-1, 0))
    assert "the turn by 90° takes the translation (-1, 0) to (0, -1)" in str(fault)
    (fault,) = check(image_layer(3, 5, [(0, 0)]), "C8")
    assert (fault.condition, fault.witness) == (2, (1.5, 1.5))
    (fault,) = check(image_layer(3, 5, [(0, 0), (2, 0), (-2, 0)]), "C2")
    assert (fault.condition, fault.witness) == (3, (2, 0))
    (fault,) = check(string_layer(2, 6, [0, 1, 4]), "reversal")
    assert (fault.condition, fault.witness) == (1, (1,))
    assert check(string_layer(2, 3), [[0, 1, 3]])[-1].condition == 2


@pytest.mark.parametrize("group", ["C2", "C4", "D1", "D4", "C8", "D6", groups.cyclic(5)])
def test_propositions_1_and_2_the_orbits_are_the_smallest_compatible_set(group):
    given = [(1, 2), (2, 0), (0, 0)]
    layer = smallest(image_layer(3, 9, given, disc=True), group)
    assert not check(layer, group)
    assert layer.translations[:3].tolist() == [list(a) for a in given]
    for row in range(3, len(layer.translations)):
        fewer = torch.cat([layer.translations[:row], layer.translations[row + 1 :]])
        assert [v.condition for v in check(replace(layer, translations=fewer), group)] == [1]


def test_lemma_1_an_isometry_turns_a_translation_into_a_translation():
    layer = image_layer(3, 9, [(1, 2)], disc=True)
    for r in layer.symmetries("D6"):
        m = poses.homogeneous(torch.cat([r.action, torch.zeros(2, 1)], dim=1))
        torch.testing.assert_close(
            m @ poses.shifts(layer.translations), poses.shifts(layer.conjugates(r)) @ m
        )


@pytest.mark.parametrize("order", [3, 8, 360])
def test_examples_1_and_2_orbits_of_turns_lie_on_circles(order):
    points = smallest(image_layer(3, 13, [(3, 4)], disc=True), f"C{order}").translations
    assert points.norm(dim=1).tolist() == pytest.approx([5] * order)
    angles = torch.atan2(points[:, 1], points[:, 0]).sort().values
    assert angles.diff().tolist() == pytest.approx([math.tau / order] * (order - 1))
    assert not check(image_layer(3, 13, points.float(), disc=True), f"C{order}")


@pytest.mark.parametrize("closed", [False, True])
def test_proposition_4_reversal_needs_v_minus_u_minus_a(closed):
    for given in subsets(range(7 if closed else 5)):
        found = smallest(string_layer(3, 7, given, closed=closed), "reversal").translations
        assert sorted(found[:, 0].tolist()) == sorted({*given, *((4 - a) % 7 for a in given)})


@pytest.mark.parametrize(
    "group", ["scale", "Shear", groups.affine(), groups.similarities(), OTHERS[:1], OTHERS[1:2]]
)
def test_proposition_3_scale_and_shear_are_refused(group):
    with pytest.raises(ValueError, match=r"proposition 3.*corollary 1"):
        smallest(image_layer(3, 5), group)


@pytest.mark.parametrize("disc", [False, True])
def test_proposition_3_no_other_map_keeps_the_patches_with_its_inverse(disc):
    layer = image_layer(3, 5, [(0, 0)], disc=disc)
    for r in torch.eye(2) + 0.3 * torch.randn(50, 2, 2):
        assert [v.condition for v in check(layer, [r, r.inverse()])] == [2]


def test_translations_tell_which_symmetries_they_support():
    def names(layers):
        return {r.name.removeprefix("the ") for r in supported(layers)}

    assert len(names(image_layer(3, 9, stride=2))) == 8
    assert names(image_layer(3, 8, stride=2)) == {"identity", "reflection in the line at 45°"}
    pinwheel = smallest(image_layer(3, 9, [(1, 2)]), "C4")
    assert names(pinwheel) == {"identity", "turn by 90°", "turn by 180°", "turn by 270°"}
    assert len(names([pinwheel, image_layer(9, (11, 13))])) == 2
    assert len(names(smallest(image_layer(3, 9, [(2, 0)], disc=True), "C5"))) == 10
    still = image_layer(3, 9, [(0, 0)], disc=True)
    assert supported(still) == [compatible.conditions.EVERY_ISOMETRY]
    assert names(string_layer(2, 6)) == {"identity", "reversal"}
    assert names([string_layer(2, 4, [0, 1]), string_layer(4, 6)]) == {"identity"}
    assert len(names(string_layer(2, 6, closed=True))) == 12  # equation 10
    assert len(names(string_layer(2, 6, stride=2, closed=True))) == 6


@pytest.mark.parametrize(
    ("layer", "group", "message"),
    [
        (image_layer(3, 5), "C8", r"condition 2 .* 3x3 patch"),
        (image_layer(3, (5, 7)), "C4", r"condition 2 .* 5x7 patch"),
        (image_layer(3, 5, [(2, 0)]), "C4", "condition 3"),
        (image_layer(3, 5), "SO2", "example 1"),
        (image_layer(3, 5), groups.rigid_motions(), "example 1"),
        (image_layer(3, 5), groups.cyclic(4, shift=1), "must keep the centre"),
        (image_layer(3, 5), "reversal", "unknown group 'reversal'; allowed"),
        (string_layer(3, 5), "C4", "unknown group 'C4' for strings"),
        (string_layer(2, 4), groups.permutations(4), "condition 1"),
    ],
)
def test_what_no_translations_can_mend_is_refused(layer, group, message):
    with pytest.raises(ValueError, match=message):
        smallest(layer, group)
