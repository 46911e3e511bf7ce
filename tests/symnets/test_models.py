import subprocess
import sys

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import symnets
from symnets.alignment import align
from symnets.layers import GaussNewton

SMALL = {"filters": 4, "filter_size": 6, "hidden": 16}
every_model = pytest.mark.parametrize("name", ["convnet", "affine-symnet"])


def build(name="affine-symnet", shape=(1, 12, 12), **options):
    """With the output layer, which starts at zero, made to show what reaches it."""
    model = symnets.build(name, shape, 3, **SMALL | options)
    torch.nn.init.normal_(model.head.output.weight)
    return model


@every_model
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("shape", [(1, 24, 24), (2, 48, 48), (3, 21, 26)])
def test_every_parameter_gets_a_gradient(name, layers, shape):
    model = build(name, shape, layers=layers)
    logits = model(torch.rand(5, *shape))
    functional.cross_entropy(logits, torch.arange(5) % 3).backward()
    assert logits.shape == (5, 3)
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


@every_model
@pytest.mark.parametrize("layers", [1, 2])
def test_an_image_gets_the_same_logits_in_any_batch(name, layers):
    model, images = build(name, (1, 24, 24), layers=layers), torch.rand(6, 1, 24, 24)
    assert_close(torch.cat([model(part) for part in images.split([1, 0, 5])]), model(images))


@pytest.mark.parametrize("size", [12, 13])
@pytest.mark.parametrize("pooling", ["max", "sum"])
@pytest.mark.parametrize("iterations", [0, 4])
def test_symnet_is_invariant_to_quarter_turns(size, pooling, iterations):
    images = torch.rand(4, 1, size, size)

    def change(**options):
        model = build(shape=(1, size, size), pooling=pooling, iterations=iterations, **options)
        return (model(images) - model(images.rot90(1, (2, 3)))).abs().max()

    assert change(control_points=8) < 1e-4
    assert change(control_points=7) > 1e-2
    assert change(control_points=8, rotation_width=1.0) > 1e-2


@pytest.mark.parametrize("options", [{}, {"pooling": "sum", "prior": "scattered", "readouts": 3}])
def test_symnet_agrees_across_back_ends_and_precisions(options):
    model, images = build(**options), torch.rand(4, 1, 12, 12)
    plain = build(backend="reference", **options)
    plain.load_state_dict(model.state_dict())
    assert_close(model(images), plain(images), atol=1e-4, rtol=0)
    assert_close(plain(images), model.double()(images.double()).float(), atol=1e-4, rtol=0)


def test_the_unaligned_layer_is_alignment_with_no_steps():
    layer, images = build(iterations=0).layer, torch.rand(4, 1, 12, 12)
    problem = build().layer.problem(GaussNewton(iterations=0))
    _, responses = align(images, layer.weight, problem)
    assert_close(layer(images).values, torch.sigmoid(responses + layer.bias[:, None]))


def test_the_two_layer_symnet_has_the_papers_points():
    model = build(shape=(2, 48, 48), layers=2, spacing=2, filter_size_2=6)
    radii = model.layer.control_points[:, :2, 2].norm(dim=1).round()
    assert radii.long().bincount().tolist() == [8, 0, 64, 0, 128]
    assert len(model.layer_2.control_points) == 16
    assert not model.layer_2.control_points[:, :2, 2].any()
    assert_close(model.layer_2.filter_points[:, :2, 2].norm(dim=1), torch.full((64,), 3.0).double())


@every_model
def test_a_crop_sees_the_centre_alone(name):
    model, images = build(name, (2, 48, 48), layers=2, crop=24), torch.rand(2, 2, 48, 48)
    centre = functional.pad(images[..., 12:36, 12:36], (12,) * 4)
    assert_close(model(centre), model(images))


def test_alignment_raises_the_response():
    images = functional.interpolate(torch.rand(8, 1, 5, 5), size=16, mode="bilinear")
    aligned, fixed = (build(shape=(1, 16, 16), filter_size=10, iterations=k) for k in (4, 0))
    fixed.load_state_dict(aligned.state_dict())
    assert (aligned.layer(images).values > fixed.layer(images).values).float().mean() > 0.8


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("convnet", {"layers": 3}, "layers: 3 must be 1 or 2"),
        ("convnet", {"layers": 2}, "filter_size_2: 6 is larger than the 3x3 map below"),
        ("resnet", {}, "unknown model 'resnet'"),
        ("convnet", {"filter_size": 13}, "filter_size: 13 is larger than the 12x12 image"),
        ("convnet", {"pool_size": 8}, "pool_size: 8 is larger than the 7x7 map"),
        ("affine-symnet", {"filter_size": 13}, "filter_size: 13 is larger than the 12x12 image"),
        ("affine-symnet", {"control_points": 0}, "control_points: 0"),
        ("affine-symnet", {"damping": 0}, "damping: 0"),
        ("affine-symnet", {"shift_width": float("nan")}, "shift_width: nan"),
        ("affine-symnet", {"pooling": "mean"}, "pooling: 'mean' must be one of max, sum"),
    ],
)
def test_bad_hyperparameters_are_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        build(name, **options)


@every_model
@pytest.mark.parametrize("images", [torch.rand(2, 12, 12), torch.ones(2, 1, 12, 12).byte()])
def test_bad_images_are_named(name, images):
    with pytest.raises(ValueError, match=r"floats of shape \(batch, 1, 12, 12\)"):
        build(name)(images)


def test_building_a_convnet_imports_no_more_than_torch():
    script = "import sys, symnets; symnets.build('convnet', (1, 9, 9), 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "pytorch_lightning", "pandas", "ray"} & set(modules)
