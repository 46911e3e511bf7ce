"""What the docs say of whole models. The one-layer and the deep symnet have their own files."""

import pytest
import torch

import symnets

SHAPE = (1, 24, 24)
MOVES = {"rotation": lambda x: x.rot90(1, (2, 3)), "mirror": lambda x: x.flip(3)}
TWO = {"layers": 2, "filters": 3, "hidden": 8, "filter_size": 5}


@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("affine-symnet", TWO | {"rotation_width_2": None, "scalings": 1}, {"rotation"}),
        ("affine-symnet", TWO | {"rotation_width_2": None}, set()),
        ("affine-symnet", TWO | {"scalings": 1}, set()),
        ("neural-response", {"templates": 8, "invariant_to": "C4"}, {"rotation"}),
        ("neural-response", {"templates": 8, "invariant_to": "D4"}, {"rotation", "mirror"}),
        ("linear-probe", {"group": "C4", "bfloat16": False}, {"rotation"}),
        ("linear-probe", {"group": "D1", "bfloat16": False}, {"mirror"}),
        ("fine-tuned", {"group": "D1"}, {"mirror"}),
        ("fine-tuned", {"group": "D4"}, {"rotation", "mirror"}),
    ],
)
def test_a_model_is_invariant_to_what_it_claims_and_no_more(backbones, name, options, kept):
    pretrained = {"backbone": backbones["dino"], "side": 16} if "group" in options else {}
    model, images = symnets.build(name, SHAPE, 3, **options | pretrained), torch.rand(12, *SHAPE)
    if hasattr(model, "fit"):
        model.fit(images, torch.arange(12) % 3)
    for weight in model.parameters():
        if weight.ndim == 2 and not weight.any():  # as output layers start
            torch.nn.init.normal_(weight)
    logits = model.eval()(images)
    changes = {k: (model(move(images)) - logits).abs().max() for k, move in MOVES.items()}
    assert {k for k, change in changes.items() if change < 0.01 * logits.std(0).mean()} == kept
