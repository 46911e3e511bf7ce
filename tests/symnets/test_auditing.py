import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

import symnets
from symnets import compatible
from symnets.auditing import AMOUNTS, check_strides, motions
from symnets.auditing.strides import Axis
from symnets.response import hierarchy

QUARTER = {"rotation": [90]}


def pictures(side, count=30):
    coarse = torch.rand(count, 1, 6, 6)
    return functional.interpolate(functional.pad(coarse, [2] * 4), (side, side), mode="bicubic")


def round_conv(*args, **options):
    layer = nn.Conv2d(*args, **options)
    layer.weight.data = sum(layer.weight.data.rot90(k, (2, 3)) for k in range(4))
    return layer


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def test_a_stride_of_2_breaks_quarter_turns_at_28_but_not_at_29():
    model = nn.Sequential(
        round_conv(1, 8, 3, padding=1),
        nn.ReLU(inplace=True),
        round_conv(8, 16, 3, stride=2, padding=1),
        nn.AdaptiveMaxPool2d(1),
    )
    odd, even = (symnets.audit(model, pictures(side), QUARTER) for side in (29, 28))
    assert odd.at("rotation", 90).invariance > 0.9999
    assert odd.at("rotation", 90).selectivity > 0.1
    assert odd.at("rotation", 90, "0").invariance < 0.5
    assert odd.strides.findings() == ["Every stride and padding meets condition 1."]
    assert even.at("rotation", 90).resampling == 0
    assert even.at("rotation", 90).model_error > 0.05
    assert [window.layer for window in even.strides.faults] == ["2"]
    assert "stride 2 and padding 1 on 28 rows" in even.strides.findings()[0]
    assert even.strides.sizes == [25, 27, 29, 31]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.ones(len(x), 5),
        lambda x: (x - 10).relu(),
        lambda x: 1 + 1e-7 * x,
        lambda x: x * torch.nan,
    ],
)
def test_a_constant_or_dead_layer_never_looks_good(function):
    for row in symnets.audit(Apply(function), pictures(12)).measurements:
        assert row.layer == "input" or (row.invariance, row.selectivity) == (0, 0)


def test_an_invariant_layer_that_confuses_images_has_little_selectivity():
    def at(function):
        return symnets.audit(Apply(function), pictures(12, 100), QUARTER).at("rotation", 90)

    mean = at(lambda x: x.mean((1, 2, 3))[:, None])
    assert mean.invariance > 0.9999
    assert mean.selectivity < 0.05 < 0.5 < at(lambda x: x).selectivity


def test_resampling_is_told_from_the_models_error():
    """A disc's mean square is invariant in the plane, but blur lowers it."""
    steps = torch.arange(21.0) - 10
    disc = torch.hypot(steps, steps[:, None]) < 9
    noise = torch.rand(30, 1, 21, 21) * torch.rand(30, 1, 1, 1) * disc
    power = Apply(lambda x: x.square().mean((1, 2, 3))[:, None])
    blurred = symnets.audit(power, noise, {"rotation": [30]}).at("rotation", 30)
    assert blurred.invariance < 0.97
    assert blurred.model_error == 0
    raw = symnets.audit(nn.Identity(), pictures(21), {"rotation": [30]}).at("rotation", 30)
    assert raw.resampling < 0.1 < 0.5 < raw.model_error


def test_each_motion_is_the_one_that_it_names():
    image = torch.zeros(1, 1, 9, 9)
    image[..., 6, 6] = 1  # at (2, 2)
    cases = {("rotation", 90): (-2, 2), ("reflection", 0): (2, -2), ("shift", 1): (3, 2)}
    for (name, amount), (x, y) in (cases | {("scale", 2): (4, 4), ("shear", 0.5): (3, 2)}).items():
        assert motions.move(image, motions.element(name, amount))[0, 0, 4 + y, 4 + x] == 1


def test_every_call_is_measured_and_the_model_is_left_as_it_was():
    shared = nn.ReLU(inplace=True)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), shared, nn.BatchNorm2d(2), nn.Dropout(), shared)
    model[3].eval()
    images = pictures(10)
    rows = symnets.audit(model, images).measurements
    assert list(dict.fromkeys(r.layer for r in rows)) == [
        *["input", "0", "1", "2", "3"],
        "1 #2",
        "output",
    ]
    assert len(rows) == 7 * sum(map(len, AMOUNTS.values()))
    assert [module.training for module in model] == [True, True, True, False, True]
    assert model[2].num_batches_tracked == 0
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_the_librarys_models_show_their_layers(monkeypatch):
    images = pictures(12)
    symnet = symnets.build("affine-symnet", (1, 12, 12), 3, filter_size=6, control_points=8)
    found = symnets.audit(symnet, images, QUARTER)
    assert found.at("rotation", 90, "layer").invariance < 0.9
    assert found.at("rotation", 90, "readout").invariance > 0.999
    fixed = symnets.build("affine-symnet", (1, 12, 12), 3, filter_size=6, iterations=0)
    assert check_strides(fixed, images).findings() == []
    monkeypatch.setitem(hierarchy._VALUES_AT_ONCE, "cpu", 30_000)
    response = symnets.NeuralResponse((3, 6, 12), 16, invariant_to="C4").fit(images)
    found = symnets.audit(response, images, QUARTER)
    assert found.at("rotation", 90, "levels.0").invariance < 0.9
    assert found.at("rotation", 90, "levels.1").invariance > 0.999


def test_a_windows_symmetry_is_condition_1_and_torchs_own():
    for span, stride, pad, ceil, size in itertools.product(
        (2, 3, 4), (1, 2, 3), (0, 1), (False, True), range(5, 11)
    ):
        axis, ramp = Axis(span, stride, (pad, pad), ceil), torch.arange(size * 1.0)[None]
        pool = nn.MaxPool1d(span, stride, pad, ceil_mode=ceil)
        assert axis.count(size) == pool(ramp).shape[1]
        starts = stride * torch.arange(axis.count(size)) - pad + (span - size) / 2
        layer = compatible.image_layer(span, size, torch.cartesian_prod(starts, starts))
        assert axis.symmetric(size) == all(v.condition != 1 for v in compatible.check(layer, "D4"))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(round_conv(1, 2, 3, 2, 1), round_conv(2, 2, 3, padding="same"))
        self.skip = round_conv(1, 2, 1, 2)

    def forward(self, x):
        return functional.max_pool2d(self.main(x) + self.skip(x), 3, stride=2)


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (Residual(), ["main.0", "skip", "the model"]),
        (nn.Sequential(nn.AvgPool2d(3), round_conv(1, 1, 2, dilation=2, stride=2)), ["0"]),
        (nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), round_conv(1, 1, 3, 2)), ["1"]),
        (round_conv(1, 1, 3, 2, 1, padding_mode="reflect"), ["the model"]),
        (nn.MaxPool2d(3, 3, ceil_mode=True), ["the model"]),
    ],
)
def test_the_sizes_that_it_suggests_do_mend_the_network(model, layers):
    strides = check_strides(model, pictures(28))
    assert [window.layer for window in strides.faults] == layers
    assert strides.sizes
    for side in [*strides.sizes, 28]:
        images = torch.rand(2, 1, side, side)
        turned = model(images.rot90(1, (2, 3))).rot90(-1, (2, 3))
        assert torch.allclose(turned, model(images), atol=1e-5) == (side != 28)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("model", [nn.Conv2d(1, 1, 4, padding="same"), nn.AvgPool2d((1, 2))])
def test_what_no_size_mends_is_said(model):
    assert "No image size" in check_strides(model, pictures(12)).findings()[-1]


@pytest.mark.parametrize(
    ("images", "amounts", "message"),
    [
        (torch.zeros(5, 1, 8, 8), QUARTER, "not all the same"),
        (torch.rand(1, 1, 8, 8), QUARTER, "from 2 to"),
        (torch.rand(5, 8, 8), QUARTER, "must be finite floats of shape"),
        (torch.rand(5, 1, 8, 8), {"twist": [1]}, "unknown transform 'twist'"),
        (torch.rand(5, 1, 8, 8), {"scale": [0]}, "0 is no amount of scale"),
    ],
)
def test_bad_input_is_named(images, amounts, message):
    with pytest.raises(ValueError, match=message):
        symnets.audit(nn.Identity(), images, amounts)
