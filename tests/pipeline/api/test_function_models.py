"""A model from a notebook outlives its version of Python."""

import sys
from functools import partial

import numpy as np
import pytest
from torch import nn

import symnets

IMAGES = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
WIDTHS = {"hidden": 5}


class Doubled(nn.Linear):
    def forward(self, features):
        return 2 * super().forward(features)


def build_network(image_shape, n_classes, bias: bool = True, activation=nn.Tanh):
    hidden = nn.Linear(36, WIDTHS["hidden"], bias)
    return nn.Sequential(nn.Flatten(), hidden, activation(), Doubled(WIDTHS["hidden"], n_classes))


def save_under_another_python(builder, directory):
    settings = {"steps": 2, "rotation": 0}
    model = symnets.train(IMAGES, [0, 1] * 10, model=builder, set=settings, out=directory)
    (file,) = directory.glob("code/build_*.py")
    file.write_text(file.read_text().replace(str(sys.version_info[:2]), "(3, 0)"))
    file.with_name("function.pickle").write_bytes(b"bytecode of another version")
    return model.predict(IMAGES)


@pytest.mark.parametrize("builder", [build_network, partial(build_network, bias=False)])
def test_the_saved_source_builds_the_model(builder, tmp_path):
    expected = save_under_another_python(builder, tmp_path)
    assert symnets.load(tmp_path, trust_code=True).predict(IMAGES) == expected


def test_load_takes_the_function_again_and_save_stores_it(tmp_path):
    trained_layer = nn.Linear(36, 4)

    def build_model(image_shape, n_classes):
        return nn.Sequential(nn.Flatten(), trained_layer, nn.Linear(4, n_classes))

    expected = save_under_another_python(build_model, tmp_path / "old")
    with pytest.raises(ValueError, match="build=function"):
        symnets.load(tmp_path / "old", trust_code=True)
    model = symnets.load(tmp_path / "old", build=build_model)
    assert model.predict(IMAGES) == expected
    symnets.save(model, tmp_path / "new")
    assert symnets.load(tmp_path / "new", trust_code=True).predict(IMAGES) == expected


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
@pytest.mark.parametrize("is_file", [False, True])
def test_an_annotation_may_name_what_is_not_imported(tmp_path, header, is_file):
    (file := tmp_path / "annotated.py").write_text(
        f"{header}\nfrom torch import nn\n"
        "def build(image_shape: Shape, n_classes: int, width: int = 3) -> Network:\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(36, width), nn.Linear(width, 2))\n"
    )
    exec(compile(file.read_text(), file, "exec"), namespace := {"__name__": "__main__"})
    model = f"{file}:build" if is_file else namespace["build"]
    train = partial(symnets.train, IMAGES, [0, 1] * 10, model=model)
    assert train(set={"steps": 1, "rotation": 0, "width": 4})[1].out_features == 4
    with pytest.raises(ValueError, match="width"):
        train(set={"width": "wide"})
