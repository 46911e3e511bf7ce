"""The neural response: definition 1, theorem 1, and what breaks it."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save
from torch.nn import functional
from torch.testing import assert_close

import symnets
from symnets import NeuralResponse, compatible, groups
from symnets.models.ridge import Ridge
from symnets.response.first_kernels import cosine
from symnets.response.reference import Literal

POOLINGS = {
    "max": {"pooling": "max"},
    "average": {"pooling": "average"},
    "weighted": {"pooling": "weighted"},
    "own weights": {"pooling": "weighted", "weights": lambda layer: _by_orbit(layer)},
    "second largest": {"pooling": lambda values: values[..., -2:][..., 0]},
    "soft max": {"pooling": lambda values: (20 * values).logsumexp(-1) / 20},
}
every_pooling = pytest.mark.parametrize("pooling", POOLINGS)
seeds = st.integers(0, 2**31)


def _by_orbit(layer):
    if isinstance(layer, compatible.ImageLayer):
        return 1 + layer.translations.norm(dim=-1).cos() ** 2
    return 1.5 + torch.cos(math.tau * (layer.translations[:, 0] + layer.inner / 2) / layer.outer)


def nested(depths=(2, 4)):
    """Patches of odd and even sizes, the last being the input's."""
    steps = st.lists(st.integers(1, 4), min_size=depths[0], max_size=depths[1])
    return steps.map(lambda each: (1 + torch.tensor(each).cumsum(0)).tolist())


def sparse_images(seed, side, channels=1, count=6):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(count, channels, side, side, generator=generator, dtype=torch.float64) ** 4


def words(seed, length, count=12):
    letters = torch.randint(4, (count, length), generator=torch.Generator().manual_seed(seed))
    return ["".join("ACGT"[k] for k in row) for row in letters]


def change(response, inputs, moved):
    return (response(inputs) - response(moved)).abs().max()


def isometries(images, group):
    turns = [images.rot90(k, (2, 3)) for k in (1, 2, 3)]
    return turns if group == "C4" else [*turns, *(each.mT for each in [images, *turns])]


@every_pooling
@settings(max_examples=8)
@given(seeds, nested(), st.sampled_from(["C4", "D4"]), st.integers(1, 3), st.sampled_from([1, 3]))
def test_theorem_1_on_images(pooling, seed, patches, group, stride, channels):
    images = sparse_images(seed, patches[-1], channels)
    response = NeuralResponse(patches, 5, invariant_to=group, stride=stride, **POOLINGS[pooling])
    response.fit(images)
    assert not compatible.check(response.layers(*images.shape[2:]), group)
    for moved in isometries(images, group):
        assert change(response, images, moved) < 1e-12
        assert_close(response.derived_kernel(images, moved).diagonal(), images.new_ones(6))
    assert torch.pdist(response(images)).min() > 1e-9
    assert change(response.float(), images.float(), moved.float()) < 1e-6


@every_pooling
@pytest.mark.parametrize("closed", [False, True])
@settings(max_examples=8)
@given(seeds, nested(), st.integers(1, 3))
def test_theorem_1_on_strings(pooling, closed, seed, patches, stride):
    strings = words(seed, patches[-1])
    options = {"invariant_to": "reversal", "stride": stride, "closed": closed}
    response = NeuralResponse(patches, 5, **options, **POOLINGS[pooling]).fit(strings)
    assert change(response, strings, [each[::-1] for each in strings]) < 1e-6
    assert torch.pdist(response(strings)).max() > 1e-5


def test_only_a_closed_string_can_be_shifted():
    strings = words(0, 9)
    shifted = [each[4:] + each[:4] for each in strings]
    for closed in (False, True):
        response = NeuralResponse((2, 4, 9), 8, "average", closed=closed).fit(strings)
        assert (change(response, strings, shifted) < 1e-6) == closed


@every_pooling
@pytest.mark.parametrize("patches", [(3, 6), (3, 5, 8), (2, 4, 6, 9)])
def test_theorem_1_fails_without_one_translation_or_an_invariant_kernel(pooling, patches):
    images, strings = sparse_images(0, patches[-1], count=40), words(0, patches[-1], 40)
    cases = [
        ("C4", images, images.rot90(1, (2, 3))),
        ("reversal", strings, [s[::-1] for s in strings]),
    ]
    for group, inputs, moved in cases:

        def error(inputs=inputs, moved=moved, **options):
            response = NeuralResponse(patches, 8, **POOLINGS[pooling], **options).double()
            return change(response.fit(inputs), inputs, moved) / response(inputs).std(0).max()

        extent = (patches[-1],) * (2 if group == "C4" else 1)
        whole = [layer.translations for layer in NeuralResponse(patches).layers(*extent)]
        assert error(translations=whole, kernel_invariant_to=group) < 1e-6
        assert error(invariant_to=group, kernel_invariant_to=None) > 1e-3
        for m in range(len(whole)):
            broken = [*whole[:m], whole[m][1:], *whole[m + 1 :]]
            assert error(translations=broken, kernel_invariant_to=group) > 1e-3
            assert error(translations=broken, invariant_to=group) < 1e-6


def test_a_kernel_that_is_invariant_by_itself_needs_no_orbits():
    images = sparse_images(0, 8)
    response = NeuralResponse((3, 5, 8), 6, first_kernel="histogram").fit(images)
    assert change(response, images, images.mT.flip(2)) < 1e-12


def test_c4_tells_mirror_images_apart():
    images = sparse_images(0, 9)
    response = NeuralResponse((4, 9), 8, invariant_to=groups.cyclic(4)).fit(images)
    assert change(response, images, images.flip(3)) > 0.01


def smooth(turn=0.0, scale=1.0):
    """Gaussian blobs, drawn exactly at any pose."""
    generator = torch.Generator().manual_seed(0)
    centres = scale * torch.polar(
        6 * torch.rand(12, 5, generator=generator),
        turn + 7 * torch.rand(12, 5, generator=generator),
    )
    steps = torch.arange(25.0) - 12
    distance = (steps + 1j * steps[:, None] - centres[..., None, None]).abs()
    return torch.exp(-((distance / (2.5 * scale)) ** 2)).amax(1, keepdim=True)


@pytest.mark.parametrize("patches", [(15, 25), (9, 15, 25)])
def test_c8_is_as_exact_as_sampling_allows(patches):
    def error(group):
        response = NeuralResponse(patches, 16, invariant_to=group, stride=2).fit(smooth())
        still, turned = response(smooth()), response(smooth(torch.pi / 4))
        return (still - turned).norm(dim=1).mean() / torch.pdist(still).mean()

    assert error("C8") < 0.25 * error("C4")
    response = NeuralResponse(patches, 16, invariant_to="C8", stride=2).fit(smooth())
    assert not compatible.check(response.layers(25, 25), "C8")
    assert change(response, smooth(), smooth().rot90(1, (2, 3))) < 1e-6


def test_corollary_1_a_kernel_blind_to_scale_does_not_make_the_response_so():
    """The kernel sees only whether a patch has ink, so no scaling of a patch changes it."""

    def inked(patches, templates):
        return (patches.flatten(1).any(1)[:, None] == templates.flatten(1).any(1)).float()

    images = functional.pad(torch.rand(4, 1, 4, 4) + 0.1, [6] * 4)
    doubled = functional.interpolate(images, scale_factor=2)[..., 8:24, 8:24]
    assert inked(images, doubled).min() == 1
    response = NeuralResponse((3, 16), 4, "average", first_kernel=inked).fit(images)
    assert change(response, images, doubled) > 0.1


def test_example_3_block_sums_are_equivariant_and_invariant_only_when_pooled_globally():
    images, z = sparse_images(0, 14), torch.rand(1, 1, 3, 3).double()
    round_z = sum(z.rot90(k, (2, 3)) for k in range(4))

    def blocks(images, z):
        return 16 * functional.avg_pool2d(functional.conv2d(images, z), 4)

    before, after = blocks(images, round_z), blocks(images.rot90(1, (2, 3)), round_z)
    assert_close(after, before.rot90(1, (2, 3)))
    assert (after - before).abs().max() > 1
    assert_close(after.sum((2, 3)), before.sum((2, 3)))
    unround = blocks(images.rot90(1, (2, 3)), z) - blocks(images, z).rot90(1, (2, 3))
    assert unround.sum((2, 3)).abs().max() > 0.1


@every_pooling
@pytest.mark.parametrize(
    "options",
    [
        {"patches": (3, 5, 8), "invariant_to": "D4", "stride": 2},
        {"patches": (2, 3, 5), "templates": (3, 4, 5), "first_kernel": "correlation"},
        {"patches": (2, 5), "translations": [[(0.5, 1.5), (-1.5, 0.5)], [(0.5, 0.5), (-1.5, 0.5)]]},
    ],
)
def test_images_follow_definition_1(pooling, options):
    images = sparse_images(1, 8, channels=2)
    response = NeuralResponse(**{"templates": 4} | options, **POOLINGS[pooling]).fit(images)
    assert_close(response(images[:1])[0], Literal(response, 8, 8).response(images[0]))


@every_pooling
@pytest.mark.parametrize("closed", [False, True])
def test_strings_of_any_length_follow_definition_1(pooling, closed):
    strings = [*words(0, 9, 3), *words(1, 5, 3), *words(2, 7, 3)]
    response = NeuralResponse((2, 5), 6, closed=closed, **POOLINGS[pooling]).fit(strings)
    for string, ours in zip(strings, response(strings), strict=True):
        one_hot = functional.one_hot(torch.tensor(["ACGT".index(c) for c in string]), 4).T.float()
        assert_close(ours, Literal(response, len(string)).response(one_hot))


def test_the_derived_kernel_is_a_normalised_kernel():
    images = sparse_images(0, 10, count=20)
    gram = NeuralResponse((3, 6, 10), 8).fit(images).derived_kernel(images)
    assert_close(gram.diagonal(), images.new_ones(20))
    assert gram.min() >= 0
    assert torch.linalg.eigvalsh(gram)[0] > -1e-12


def test_batches_and_saving_change_nothing(monkeypatch):
    images, strings = sparse_images(0, 10, count=20), words(0, 10)
    for inputs in (images, strings):
        response, loaded = NeuralResponse((3, 6), 8).fit(inputs), NeuralResponse((3, 6), 8)
        whole = response(inputs)
        loaded.load_state_dict(load(save(response.state_dict())))
        with monkeypatch.context() as patch:
            patch.setitem(symnets.response.hierarchy._VALUES_AT_ONCE, "cpu", 1)
            patch.setattr(symnets.response.pooling, "_GATHERED", 1)
            assert_close(loaded(inputs), whole)
        assert loaded(inputs[:0]).shape == (0, 8)


def test_templates_are_training_patches_and_avoid_blanks():
    images = functional.pad(torch.rand(30, 1, 6, 6), [4] * 4)
    templates = NeuralResponse((3, 14), 20).fit(images).levels[0].templates.flatten(1)
    patches = functional.unfold(images, 3).mT.flatten(0, 1)
    assert (templates[:, None] == patches).all(-1).any(-1).all()
    assert templates.any(1).all()
    assert len(templates.unique(dim=0)) == 20


@every_pooling
@pytest.mark.parametrize("kernel", ["cosine", "correlation", "histogram"])
def test_blank_inputs_give_finite_values(pooling, kernel):
    blank, images = torch.zeros(3, 1, 8, 8), torch.rand(3, 1, 8, 8)
    response = NeuralResponse((3, 5, 8), 4, first_kernel=kernel, **POOLINGS[pooling])
    for training in (blank, images):
        assert response.fit(training).derived_kernel(torch.cat([blank, images])).isfinite().all()
    assert response.fit(words(0, 8))(["xxxxxxxx"]).isfinite().all()


IMAGES = torch.rand(2, 1, 8, 8)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"patches": (5, 3, 8)}, IMAGES, r"patches: \(5, 3, 8\) are not nested"),
        ({"patches": (3, 3, 8)}, IMAGES, "not nested"),
        ({"patches": (3, 9)}, IMAGES, "patches: 9 is larger than the 8x8 image"),
        ({"patches": (8,)}, IMAGES, "patches: 8 is the whole input"),
        ({"templates": 73}, IMAGES, "templates: 73 is more than the 72 patches of size 3"),
        ({"templates": (4, 4)}, IMAGES, "templates: .* one for each of 1 layers"),
        ({"invariant_to": "Q4"}, IMAGES, "invariant_to: unknown group 'Q4'"),
        ({"invariant_to": "scale"}, IMAGES, "invariant_to: .*corollary 1"),
        ({"invariant_to": "reversal"}, IMAGES, "invariant_to: unknown group 'reversal'; allowed"),
        ({"invariant_to": "C4"}, words(0, 8), "invariant_to: unknown group 'C4' for strings"),
        ({"invariant_to": "C4"}, torch.rand(2, 1, 8, 10), "invariant_to: condition 2"),
        ({}, ["ACGTACGT", "ACG"], "string 1, 'ACG', has 3 characters and is shorter than"),
        ({}, "ACGTACGT", "a list of strings"),
        ({}, IMAGES.byte(), "must be floats"),
        ({"closed": True}, IMAGES, "closed: only strings"),
        ({"pooling": "median"}, IMAGES, "pooling: 'median' must be one of"),
        ({"translations": [[(4, 0)]]}, IMAGES, r"translations: the translation \(4, 0\)"),
        (
            {"first_kernel": lambda f, g: 2 * cosine(f, g)},
            IMAGES,
            r"first_kernel: .* K\(f, f\) = 1",
        ),
        (
            {
                "invariant_to": "C4",
                "pooling": "weighted",
                "weights": lambda h: h.translations[:, 0] + 9,
            },
            IMAGES,
            "weights: they must be constant on orbits",
        ),
    ],
)
def test_bad_input_is_named(options, inputs, message):
    with pytest.raises(ValueError, match=message):
        NeuralResponse(**{"patches": (3, 8), "templates": 4} | options).fit(inputs)(inputs)


def test_an_unfitted_response_says_so():
    with pytest.raises(ValueError, match="call `fit`"):
        NeuralResponse((3, 8))(IMAGES)


@pytest.mark.parametrize(("kind", "centres"), [("linear", 1), ("kernel", 1000), ("kernel", 60)])
def test_only_the_kernel_classifier_learns_a_ring(kind, centres):
    points = torch.randn(600, 2)
    labels = (points.norm(dim=1) > 1.18).long()
    ridge = Ridge(kind, 2, 1.0, centres)
    ridge.fit(points[:300], labels[:300])
    error = (ridge(points[300:]).argmax(1) != labels[300:]).float().mean()
    assert error < 0.08 if kind == "kernel" else error > 0.3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_pooling
def test_the_gpu_gives_the_cpus_response(pooling):
    images, strings = torch.rand(8, 2, 14, 14), words(0, 14)
    for inputs, group in ((images, "D4"), (images, "C8"), (strings, "reversal")):
        here, there = (
            NeuralResponse((4, 8, 14), 6, invariant_to=group, **POOLINGS[pooling]) for _ in range(2)
        )
        moved = inputs.cuda() if inputs is images else inputs
        expected = here.fit(inputs)(inputs)
        assert_close(there.cuda().fit(moved)(moved), expected.cuda())
        assert_close(here.cuda()(moved), expected.cuda())


def test_the_model_makes_large_images_small_unless_given_patches():
    images, labels = torch.rand(6, 3, 90, 120), torch.arange(6) % 2
    for options, size in (({}, 21), ({"patches": [80], "stride": 5}, 80)):
        model = symnets.build("neural-response", (3, 90, 120), 2, templates=4, **options)
        model.fit(images, labels)
        assert model.response.levels[0].templates.shape == (4, 3, size, size)
        assert model(images).shape == (6, 2)
