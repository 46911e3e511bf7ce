"""Pooling over a group, backbones, their cache, and the models that rest on them."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import symnets
from symnets import auditing
from symnets.backbones import cache
from symnets.backbones.encoder import Encoder
from symnets.layers.pooled import kernel, seen
from symnets.models import block_ridge, folds
from symnets.models.outlines import Outlines

D4 = list(kernel("D4"))


def shapes(count, kind, side=16, bands=1):
    """Noisy images of two classes. `upright` ones differ only by a quarter turn, `chiral` ones only
    by a mirroring, and the others in shape. All but the first are in any pose that keeps the class.
    """
    labels, images = torch.arange(count) % 2, 0.2 * torch.rand(count, bands, side, side)
    for image, label in zip(images, labels.tolist(), strict=True):
        image[:, 3:13, 3:6] = image[:, 10:13, 3:9] = 1
        if kind == "shape" and label:
            image[:, 3:6, 3:13] = 1
        view = D4[torch.randint({"upright": 1, "chiral": 4, "shape": 8}[kind], ())]
        image.copy_(seen(image[None], (0.25 * (kind == "upright" and label), False))[0])
        image.copy_(seen(seen(image[None], (0, kind == "chiral" and bool(label))), view)[0])
    return images, labels


def moved(model, images, view):
    return (model(images) - model(seen(images, view))).abs().max() / model(images).std(0).mean()


@pytest.mark.parametrize("shape", [(8, 8), (6, 9)])
@pytest.mark.parametrize(
    ("group", "kept"),
    [("C1", 1), ("D1", 2), ("C2", 2), ("D2", 4), ("C4", 4), ("D4", 8), ("C8", 4), ("D6", 4)],
)
def test_any_network_becomes_invariant_to_its_group_and_no_more(group, kept, shape):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(9, 20), nn.Tanh())
    pooled, images = symnets.Pooled(network, group), torch.rand(5, 1, *shape)
    invariant = {view for view in D4 if moved(pooled, images, view) < 1e-4}
    assert invariant == set(D4) & set(kernel(group))
    assert len(invariant) == kept


def test_the_kernels_width_says_how_invariant_it_is():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 20), nn.Tanh())
    images = torch.rand(9, 1, 8, 8)
    changes = [moved(symnets.Pooled(network, "C4", width=w), images, D4[1]) for w in (0.3, 2, 50)]
    assert changes[0] > changes[1] > 10 * changes[2]
    assert_close(symnets.Pooled(network, "C4", width=0.01)(images), network(images))
    assert torch.equal(symnets.Pooled(nn.Identity(), "D1")(images), (images + images.flip(3)) / 2)


@pytest.mark.parametrize("grouped", [False, True])
def test_leaving_out_in_closed_form_is_fitting_again(grouped):
    """Centred on all items, with more features than items: the usual formula is far too low."""
    features, targets = torch.randn(12, 200).double(), torch.eye(3)[torch.arange(12) % 3].double()
    features, groups = features - features.mean(0), torch.arange(12) // (1 + 2 * grouped)
    products = features @ features.T / 200
    expected = torch.empty(12).double()
    for group in groups.unique():
        kept, whole = groups != group, products + 10
        duals = torch.linalg.solve(
            whole[kept][:, kept] + 0.011 * torch.eye(kept.sum()), targets[kept]
        )
        expected[~kept] = (targets[~kept] - whole[~kept][:, kept] @ duals).square().sum(1)
    assert_close(block_ridge.left_out(products, 0.01, targets, groups), expected, rtol=1e-4, atol=0)
    assert expected.mean() > 0.5


def ridge(features, labels, groups=None, tuned=100):
    half = features.shape[1] // 2
    head = block_ridge.BlockRidge([half] * 2, [False] * 2, torch.eye(2), [1, 1], 2, tuned)
    return head, head.fit(features, labels, folds.usable(groups, labels))


def test_cross_validation_finds_nothing_in_noise_nor_in_who_the_patient_is():
    labels, patients = torch.arange(80) // 4 % 2, torch.arange(80) // 4
    features = torch.randn(20, 60)[patients] + 0.1 * torch.randn(80, 60)

    def error(*arguments):
        return (ridge(*arguments)[1].argmax(1) != labels).float().mean()

    assert error(features, labels) < 0.05 < 0.3 < error(features, labels, patients)
    assert error(torch.randn(80, 60), labels) > 0.3


@pytest.mark.parametrize(("count", "anchors"), [(60, 3000), (400, 3000), (400, 40)])
def test_the_block_that_tells_gets_the_weight(count, anchors, monkeypatch):
    monkeypatch.setattr(block_ridge, "_ANCHORS", anchors)
    labels = torch.arange(2 * count) % 2
    features = torch.randn(2 * count, 100) + labels[:, None] * (torch.arange(100) < 50) * 0.8
    head, _ = ridge(features[:count], labels[:count])
    assert head.weight[:50].norm() > 1.3 * head.weight[50:].norm()
    assert (head(features[count:]).argmax(1) != labels[count:]).float().mean() < 0.05


def test_outlines_follow_a_shape_through_any_rotation():
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 48)] * 2, indexing="ij")

    def drawn(angle, lobe):
        u, v = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
        return sum(
            w * torch.exp(-((u - c) ** 2 + v * v) / 0.02) for c, w in ((-0.3, 1), (0.3, lobe))
        )

    images = torch.stack([drawn(0, 0.3), drawn(0.7, 0.3), drawn(0, 1), drawn(0, 0) * 0])[:, None]
    (outlines := Outlines()).fit(images)
    features = outlines(images)
    assert features.isfinite().all()
    assert features[0].dist(features[1]) < features[0].dist(features[2]) / 10
    assert_close(outlines(images.mT), features, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("kind", "group"), [("shape", "D4"), ("chiral", "C4"), ("upright", None)])
def test_the_labels_choose_the_group(backbones, kind, group):
    model = symnets.build("pretrained-symnet", (1, 16, 16), 2, backbone=backbones["dino"])
    model.fit(*shapes(60, kind))
    images, labels = shapes(40, kind)
    assert (model(images).argmax(1) == labels).float().mean() > 0.9
    if group:
        assert model.chosen == (group, None)
        assert max(moved(model, images, view) for view in kernel(group)) < 1e-3
    else:
        assert moved(model, images, D4[1]) > 1


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize(("name", "shape"), [("vit", (3, 20, 13)), ("resnet", (5, 16, 16))])
def test_it_is_invariant_for_any_backbone_shape_and_precision(backbones, name, shape, bfloat16):
    options = {"backbone": backbones[name], "group": "D2", "side": 24, "bfloat16": bfloat16}
    model, images = symnets.build("pretrained-symnet", shape, 2, **options), torch.rand(12, *shape)
    model.fit(images, torch.arange(12) % 2)
    assert max(moved(model, images, view) for view in kernel("D2")) < 1e-3
    assert not [key for key in model.state_dict() if "backbone" in key]
    (other := symnets.build("pretrained-symnet", shape, 2, **options)).load_state_dict(
        dict(model.state_dict())
    )
    assert torch.equal(other(images), model(images))


@pytest.mark.parametrize("bands", [2, 4, 13, 40])
@pytest.mark.parametrize("name", ["linear-probe", "fine-tuned"])
def test_every_band_counts(backbones, name, bands):
    model = symnets.build(name, (bands, 8, 8), 2, backbone=backbones["dino"]).eval()
    images = torch.rand(1, bands, 8, 8).repeat(1 + bands, 1, 1, 1)
    images[1:][range(bands), range(bands)] = 1
    features = (model.features if name == "linear-probe" else model.pooled.network.features)(images)
    assert (features[1:] - features[0]).abs().amax(1).min() > 0.01


def test_any_module_can_be_the_filter():
    network = nn.Sequential(nn.Conv2d(1, 12, 5), nn.BatchNorm2d(12), nn.ReLU())
    model = symnets.build("pretrained-symnet", (1, 16, 16), 2, backbone=network, outlines=False)
    model.train().fit(*shapes(40, "shape"))
    images, labels = shapes(20, "shape")
    assert torch.equal(model(images).argmax(1), labels)
    assert not network[1].num_batches_tracked


def test_a_view_is_encoded_once_for_its_weights(backbones, tmp_path):
    calls = []

    def encoder(name, side=None):
        made = Encoder(backbones[name], (1, 8, 8), side)
        made.backbone.register_forward_hook(lambda *_: calls.append(name))
        return symnets.Pooled(made, "D4")

    images = torch.rand(3, 1, 8, 8)
    plain = encoder("dino")(images)
    with cache.caching(cache.Folder(tmp_path)):
        calls.clear()
        first = encoder("dino")(images)
        assert_close(first, plain, atol=2e-3, rtol=0)
        assert_close(encoder("dino")(images.mT.flip(0)), first.flip(0))
        assert len(calls) == 3
        for file, content in zip(tmp_path.glob("*/*"), (b"", b"\0" * 260), strict=False):
            file.write_bytes(content)
        assert torch.equal(encoder("dino")(images), first)
        assert len(calls) == 4
        for other in (encoder("vit"), encoder("dino", 16)):
            assert not torch.allclose(other(images), first, atol=0.01)


def test_balance_weighs_a_rare_class_up(backbones):
    images, labels = torch.rand(60, 1, 8, 8), (torch.arange(60) % 6 == 0).long()
    model = symnets.build("linear-probe", (1, 8, 8), 2, backbone=backbones["dino"])
    rates = []
    for balance in (False, True):
        model.fit(images, labels, balance=balance)
        rates.append(model(torch.rand(200, 1, 8, 8)).softmax(1)[:, 1].mean())
    assert rates[0] < 0.3 < rates[1] < 0.7


@pytest.mark.parametrize("name", ["linear-probe", "fine-tuned", "pretrained-symnet", "auto"])
def test_each_is_saved_with_its_revision_and_exports(backbones, tmp_path, name):
    own = Path(shutil.copytree(backbones["dino"], tmp_path / "own"))
    options = {"effort": 0.02, "channels": 8} if name == "auto" else {}
    options |= {} if name == "fine-tuned" else {"bfloat16": False}
    model = symnets.build(name, (1, 16, 16), 2, backbone=str(own), **options).eval()
    images, labels = shapes(30, "shape")
    if name == "fine-tuned":
        nn.init.normal_(model.pooled.network.head.weight)
    else:
        model.fit(images, labels if name != "auto" else labels[torch.randperm(30)])
    assert name != "auto" or len(model.networks) == 3  # on random labels, neither is far ahead
    symnets.save(model, tmp_path / "named")
    symnets.save(model, tmp_path / "whole", self_contained=True)
    assert_close(symnets.load(tmp_path / "named")(images), model(images))
    shutil.copy(Path(backbones["vit"], "model.safetensors"), own)
    with pytest.raises(ValueError, match="own no longer has the weights that this model was made"):
        symnets.load(tmp_path / "named")
    shutil.rmtree(own)
    symnets.save(symnets.load(tmp_path / "whole"), tmp_path / "whole")
    assert_close((loaded := symnets.load(tmp_path / "whole"))(images), model(images))
    batch = [{0: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(loaded, (images[:3],), dynamic_shapes=batch).module()
    assert_close(exported(images).softmax(1), model(images).softmax(1), atol=0.01, rtol=0)


def test_auto_skips_a_network_that_is_far_behind(backbones):
    model = symnets.build("auto", (1, 16, 16), 2, backbone=backbones["dino"], effort=0.001)
    images, labels = shapes(60, "shape")
    assert torch.equal(model.fit(images, labels).argmax(1), labels)
    assert not model.networks
    assert torch.equal(model(images), model.pretrained(images))


def test_auto_leans_on_the_network_where_the_backbone_is_blind():
    blind = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Threshold(2, 0))
    model = symnets.build("auto", (3, 12, 12), 2, backbone=blind, effort=0.02, channels=16).eval()
    labels = torch.arange(90) % 2
    images = 0.5 * torch.rand(90, 3, 12, 12) + 0.3 * functional.one_hot(labels, 3)[..., None, None]
    model.fit(images[:60], labels[:60])
    assert model.ahead
    assert model.share >= 0.5
    assert (model.pretrained(images[60:]).argmax(1) != labels[60:]).sum() > 5
    assert torch.equal(model(images[60:]).argmax(1), labels[60:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "nowhere"}, "'nowhere' must be a folder with config.json"),
        ({"backbone": "some/one"}, "run `hf download some/one`"),
        ({"backbone": "text"}, "is not a network for colour images"),
        ({"backbone": "cut"}, "cannot be loaded"),
        ({"backbone": "mixed"}, "the weights of .* lack"),
        ({"backbone": 3}, "backbone: 3 must be a name"),
        ({"backbone": "dino", "side": 30}, "side: 30 must be a multiple of 8"),
        ({"backbone": "dino", "group": "C4+affine"}, "use symnets.Aligned"),
        ({"backbone": "dino", "width": 1}, "width: 1 needs a group"),
    ],
)
def test_bad_hyperparameters_are_named(backbones, tmp_path, options, message):
    folders = dict(backbones)
    for name, other, end in (("cut", "dino", 999), ("mixed", "resnet", None)):
        folders[name] = str(shutil.copytree(backbones["dino"], tmp_path / name))
        weights = Path(backbones[other], "model.safetensors").read_bytes()[:end]
        (tmp_path / name / "model.safetensors").write_bytes(weights)
    options = options | {"backbone": folders.get(options["backbone"], options["backbone"])}
    with pytest.raises(ValueError, match=message):
        symnets.build("pretrained-symnet", (1, 16, 16), 2, **options)


def test_an_audit_does_not_fault_strides_that_pooling_makes_harmless():
    network = nn.Sequential(nn.Conv2d(1, 2, 3, 2), nn.Flatten())
    images, amounts = torch.rand(4, 1, 8, 8), {"rotation": [90]}
    alone, pooled = (
        auditing.audit(nn.Sequential(symnets.Pooled(network, group)), images, amounts)
        for group in ("C1", "C4")
    )
    assert alone.strides.faults
    assert not pooled.strides.faults
    assert pooled.at("rotation", 90).invariance > 0.999 > alone.at("rotation", 90).invariance


@pytest.mark.parametrize("groups", [None, [0, 0, 0, 0], [0, 0, 1, 1]])
def test_auto_fits_the_fewest_labels_even_of_blank_images(backbones, groups):
    model = symnets.build("auto", (1, 8, 8), 2, backbone=backbones["dino"], effort=0.001).eval()
    images, labels = torch.zeros(4, 1, 8, 8), torch.arange(4) % 2
    assert model.fit(images, labels, groups and torch.tensor(groups)).isfinite().all()
    assert model(torch.rand(2, 1, 8, 8)).isfinite().all()
