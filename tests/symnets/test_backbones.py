"""A backbone gets its own preprocessing, and the hub's failures are named."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants, hf_api
from PIL import Image
from torch.testing import assert_close

import symnets
from symnets.backbones import sources
from symnets.backbones.network import Backbone

SIDE = 32
UNRESIZED = {"do_resize": False, "do_center_crop": False}
PROCESSORS = {
    "its class's defaults": {"image_processor_type": "ViTImageProcessor"},
    "stated": {
        "image_processor_type": "BitImageProcessor",
        "image_mean": [0.1, 0.2, 0.7],
        "image_std": [0.3, 0.9, 0.5],
    },
    "not normalised": {"image_processor_type": "ViTImageProcessor", "do_normalize": False},
    "BGR": {"image_processor_type": "MobileViTImageProcessor"},
    "normalised twice": {"image_processor_type": "EfficientNetImageProcessor"},
}


@pytest.fixture
def directory(backbones, tmp_path):
    return Path(shutil.copytree(backbones["resnet"], tmp_path / "backbone"))


def write_processor(directory, name="stated"):
    (directory / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[name] | UNRESIZED))


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_features_are_those_of_its_own_processor(directory, name):
    write_processor(directory, name)
    pixels = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    processor = transformers.AutoImageProcessor.from_pretrained(directory, backend="pil")
    network = transformers.AutoModel.from_pretrained(directory)
    expected = network(**processor(Image.fromarray(pixels), return_tensors="pt"))
    actual = Backbone(str(directory), SIDE)(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)
    assert_close(actual[-1], expected.last_hidden_state, atol=1e-3, rtol=1e-3)


def test_the_preprocessing_is_in_the_key_wherever_it_is_stated(directory):
    identities = {Backbone(str(directory), SIDE).source.identity}
    for settings in (PROCESSORS["stated"], PROCESSORS["BGR"]):
        (directory / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
        identities.add(Backbone(str(directory), SIDE).source.identity)
    assert len(identities) == 3


@pytest.mark.parametrize(
    "config",
    [
        transformers.SwinConfig(
            image_size=64, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=4
        ),
        transformers.HieraConfig(
            image_size=[64, 64], embed_dim=8, depths=[1] * 4, num_heads=[1] * 4
        ),
        transformers.ViTMAEConfig(
            image_size=64, hidden_size=8, num_hidden_layers=1, num_attention_heads=1
        ),
    ],
    ids=lambda config: config.model_type,
)
def test_a_network_with_a_fixed_size_runs_at_it_and_is_deterministic(config, tmp_path):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    model = symnets.build("linear-probe", (3, 20, 20), 2, backbone=str(tmp_path)).eval()
    assert Backbone(str(tmp_path), 20).side == 64
    images = torch.rand(2, 3, 20, 20)
    assert torch.equal(model.features(images), model.features(images))


@pytest.fixture
def connected_hub(hub, monkeypatch):
    endpoint = hub.environment["HF_ENDPOINT"]
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", hub.environment["HF_HUB_CACHE"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return hub


def test_a_name_may_have_a_revision(connected_hub, directory):
    first = connected_hub.publish("lab/net", directory, "v1")
    write_processor(directory)
    second = connected_hub.publish("lab/net", directory)
    names = {"lab/net": second, "lab/net@v1": first, f"lab/net@{first}": first}
    assert {name: sources.find(name)[0].revision for name in names} == names
    connected_hub.requests.clear()
    assert {name: sources.find(name)[0].revision for name in names} == names
    assert not connected_hub.requests


def test_a_cache_without_the_processor_is_completed_or_refused(
    connected_hub, directory, monkeypatch
):
    write_processor(directory)
    connected_hub.publish("lab/net", directory)
    expected = Backbone("lab/net", SIDE).preprocessing
    processor_file = sources.find("lab/net")[1] / "preprocessor_config.json"
    processor_file.unlink()
    assert Backbone("lab/net", SIDE).preprocessing == expected
    processor_file.unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match=r"only partly in the cache.*hf download lab/net"):
        Backbone("lab/net", SIDE)


def test_a_saved_model_keeps_its_preprocessing_when_the_cache_loses_it(
    connected_hub, directory, monkeypatch, tmp_path
):
    write_processor(directory)
    connected_hub.publish("lab/net", directory)
    images = torch.rand(8, 3, 16, 16)
    model = symnets.build("linear-probe", (3, 16, 16), 2, backbone="lab/net", side=SIDE).eval()
    model.fit(images, torch.arange(8) % 2)
    symnets.save(model, tmp_path / "model")
    (sources.find("lab/net")[1] / "preprocessor_config.json").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_close(symnets.load(tmp_path / "model")(images), model(images))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lab/absent", "no such model"),
        ("lab/net@v9", "no such revision"),
        ("lab/gated", "it is gated"),
        ("lab/pickled", "no safetensors weights"),
    ],
)
def test_a_failed_download_names_its_cause(connected_hub, directory, name, cause):
    for repository in ("lab/net", "lab/gated"):
        connected_hub.publish(repository, directory)
    connected_hub.gated.add("lab/gated")
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    connected_hub.publish("lab/pickled", directory)
    with pytest.raises(ValueError, match=cause):
        sources.find(name)


def test_a_read_only_cache_is_named(connected_hub, directory, monkeypatch):
    def refuse_directory(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    connected_hub.publish("lab/net", directory)
    monkeypatch.setattr("os.mkdir", refuse_directory)
    with pytest.raises(ValueError, match=r"is read-only\. Set HF_HUB_CACHE"):
        sources.find("lab/net")
