"""Every built-in model, through all that torch does with any module."""

import copy
import math
from functools import cache, partial

import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import symnets
from symnets import groups, poses
from symnets.backbones.cache import Folder, caching
from symnets.inputs import Grid
from symnets.layers import GaussNewton, SymnetLayer
from symnets.sampling.warp import sample

SHAPE = (1, 16, 16)
SMALL = {"filters": 3, "hidden": 8}
ALIGNED = SMALL | {"filter_size": 7, "control_points": 4, "iterations": 2}
FROZEN = {"bfloat16": False, "side": 16}
CASES = {
    "convnet": SMALL,
    "convnet, two layers": SMALL | {"layers": 2, "filter_size": 3, "filter_size_2": 3},
    "affine-symnet": ALIGNED,
    "affine-symnet, reference": ALIGNED | {"backend": "reference", "iterations": 1},
    "affine-symnet, fixed": ALIGNED | {"iterations": 0, "pooling": "sum"},
    "affine-symnet, two layers": SMALL | {"layers": 2, "filter_size": 3, "filter_size_2": 5},
    "neural-response": {"templates": 8, "invariant_to": "C8"},
    "neural-response, deep": {"templates": 6, "patches": [7, 11], "invariant_to": "D4"},
    "augmented-cnn": {"channels": 4, "side": 12},
    "deep-symnet": {"channels": 8},
    "deep-symnet, no pose": {"channels": 4, "group": "C2+scale", "pose": False},
    "deep-symnet, pooled": {"channels": 4, "group": "C4", "layout": "pooled"},
    "linear-probe": FROZEN | {"backbone": "resnet", "group": "C3"},
    "fine-tuned": {"backbone": "dino", "side": 16},
    "pretrained-symnet": FROZEN | {"backbone": "dino", "group": "D1"},
    "auto": FROZEN | {"backbone": "resnet", "channels": 4, "effort": 0.001},
}


def bars(count, seed):
    """Of three classes, on noise, so that no two responses tie."""
    images = torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(seed)) / 2
    for k, image in enumerate(images):
        image[:, 6 - k % 3 : 9 + k % 3, 3 + k % 2 : 12] += 0.4
    return images


@pytest.fixture(scope="module")
def models(backbones):
    @cache
    def trained(case):
        torch.manual_seed(0)
        options = dict(CASES[case])
        options |= {"backbone": backbones[options["backbone"]]} if "backbone" in options else {}
        build = partial(symnets.build, case.partition(",")[0], SHAPE, 3, **options)
        model = build()
        if case == "auto":  # without the minutes that it would take to earn a share
            model.pretrained.fit(bars(12, 0), torch.arange(12) % 3)
            model.networks.append(model.network("translations"))
            model.share.fill_(0.5)
        elif hasattr(model, "fit"):
            model.fit(bars(12, 0), torch.arange(12) % 3)
        for weight in model.parameters():
            if weight.ndim == 2 and not weight.any():  # as output layers start
                nn.init.normal_(weight)
        loaded = build()  # which has never run, as when it comes from a file
        loaded.load_state_dict(model.state_dict())
        return loaded.eval(), model.eval()

    return trained


def near(got, expected, share=1e-3):
    got, expected = got.detach().double(), expected.detach().double()
    assert expected.norm() > 0
    assert (got - expected).norm() <= share * expected.norm()


def logits(model, images):
    """With no rounding of a backbone's features, which it does for its cache."""
    return model(images.clone().requires_grad_()).detach()


def slope(model, images):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(model(images).square().sum(), images)[0]


def input_gradient(model, images, other, _):
    """Against finite differences, but for alignment, whose poses count as fixed."""
    found = slope(model, images)
    assert found.isfinite().all()
    if getattr(getattr(model, "layer", None), "alignment", None):
        near(found, slope(model.double(), images.double()), 0.01)
        return
    model, images, step = model.double(), images.double(), 1e-4 * found / found.norm()
    ahead, behind = (logits(model, images + each).square().sum() for each in (step, -step))
    near((found * step).sum(), (ahead - behind) / 2, 0.05)


def forward_mode(model, images, other, _):
    along = torch.rand_like(images)
    expected = (slope(model, images) * along).sum()
    model.requires_grad_(False)
    value, change = torch.func.jvp(model, (images,), (along,))
    near(2 * (value * change).sum(), expected, 0.01)
    with torch.no_grad(), forward_ad.dual_level():
        near(forward_ad.unpack_dual(model(forward_ad.make_dual(images, along))).tangent, change)


def second_derivatives(model, images, other, _):
    """Reverse over reverse, against forward over reverse, for the images and the weights."""

    def loss(images, weights):
        return torch.func.functional_call(model, weights, images).square().sum()

    weights, images = dict(model.named_parameters()), images.requires_grad_()
    given = [images, *weights.values()]
    along = [torch.randn_like(each) for each in given]
    first = torch.autograd.grad(loss(images, weights), given, create_graph=True, allow_unused=True)
    total = sum((a * b).sum() for a, b in zip(first, along, strict=True) if a is not None)
    second = torch.autograd.grad(total, given, materialize_grads=True)
    tangents = along[0], dict(zip(weights, along[1:], strict=True))
    _, (to_images, to_weights) = torch.func.jvp(
        torch.func.grad(loss, (0, 1)), (images, weights), tangents
    )
    near(second[0], to_images, 0.01)
    if weights:
        flat = (torch.cat([x.flatten() for x in e]) for e in (second[1:], to_weights.values()))
        near(*flat, 0.01)


def gradients_of_each_image(model, images, other, _):
    one = torch.func.grad(lambda image: model(image[None]).square().sum())
    near(torch.func.vmap(one)(images), slope(model, images), 0.01)


def cast(dtype, share):
    def check(model, images, other, _):
        expected, got = model(images), model.to(dtype)(images.to(dtype))
        assert got.dtype == dtype
        near(got, expected, share)

    return check


def under_autocast(model, images, other, _):
    expected = model(images)
    with torch.autocast("cpu"):
        near(model(images), expected, 0.2)


def compiled(backend):
    def check(model, images, other, _):
        torch.compiler.reset()
        fast = torch.compile(model, backend=backend)
        with torch.no_grad():
            got = fast(images)
        near(got, logits(model, images))
        if backend == "aot_eager":
            near(slope(fast, images), slope(model, images), 0.01)

    return check


def _program(model, images):
    return torch.export.export(model, (images,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])


def exported(model, images, other, _):
    near(_program(model, images).module()(other), logits(model, other))


def in_onnx(model, images, other, folder):
    torch.onnx.export(_program(model, images), f=folder / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (got,) = session.run(None, {session.get_inputs()[0].name: other.numpy()})
    near(torch.from_numpy(got), logits(model, other), 0.01)


def nan(model, images, other, _):
    expected = model(images)
    images[0, 0, 7, 8] = math.nan
    got = model(images)
    assert got[0].isnan().all()
    near(got[1:], expected[1:])


QUICK = {
    "input gradient": input_gradient,
    "forward mode": forward_mode,
    "second derivatives": second_derivatives,
    "vmap of grad": gradients_of_each_image,
    "float": cast(torch.float32, 1e-6),
    "double": cast(torch.float64, 1e-3),
    "half": cast(torch.float16, 0.03),
    "bfloat16": cast(torch.bfloat16, 0.2),
    "autocast": under_autocast,
    "nan": nan,
}
SLOW = {"export": exported, "compile": compiled("aot_eager"), "onnx": in_onnx}


def test_every_model_has_a_case():
    cases = {(case.partition(",")[0], each.get("layers", 1)) for case, each in CASES.items()}
    assert cases == {(name, layers) for name, kinds in symnets.MODELS.items() for layers in kinds}


@pytest.mark.parametrize(
    "use", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
@pytest.mark.parametrize("case", CASES)
def test_a_model_works_with(models, case, use, tmp_path):
    fresh, used = models(case)
    model = copy.deepcopy(fresh)
    (QUICK | SLOW)[use](model, bars(3, 1), bars(5, 2), tmp_path)
    if use in SLOW:
        assert_close(model(bars(2, 3)), used(bars(2, 3)))  # it has kept nothing of that use


@pytest.mark.slow
def test_the_aligned_symnet_compiles_with_the_default_back_end(models):
    compiled("inductor")(models("affine-symnet")[1], bars(3, 1), None, None)


@pytest.mark.parametrize("use", ["forward mode", "second derivatives", "bfloat16", "nan"])
def test_so_does_a_layer_that_aligns_in_any_other_group(use):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            points = poses.lattice(5, 5), poses.rotations(4)
            grid, solver = Grid(1, SHAPE[1:]), GaussNewton(1)
            self.layer = SymnetLayer(groups.rigid_motions(), grid, 2, *points, alignment=solver)

        def forward(self, images):
            return self.layer(images).values.flatten(1)

    QUICK[use](Network(), bars(3, 1), None, None)


@pytest.mark.parametrize("outside", ["zeros", "border"])
@pytest.mark.parametrize("shape", [(5, 7), (3, 4, 5)])
def test_sampling_under_a_transform_is_torchs(outside, shape):
    signal = torch.rand(2, 3, *shape).double().requires_grad_()
    places = (3 * torch.rand(2, *[3] * len(shape), len(shape)).double() - 1.5).requires_grad_()
    read = partial(sample, outside=outside)
    assert_close(torch.func.vmap(read)(signal[None], places[None])[0], read(signal, places))
    assert torch.autograd.gradcheck(read, (signal, places), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(read, (signal, places), fast_mode=True)


def test_the_cache_of_features_hides_no_derivative(models, tmp_path):
    with caching(Folder(tmp_path)):
        forward_mode(copy.deepcopy(models("linear-probe")[0]), bars(3, 1), None, None)
