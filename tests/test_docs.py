"""The examples in the docs run, and show what the text says they do."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_readmes_model(example):
    assert example("README.md", "The models are")["logits"].shape == (8, 10)


def test_shapes_in_space(example):
    errors = example("docs/library.md", "## Shapes in space")["errors"]
    assert errors["with the group"] < 0.1 < 0.4 < errors["without"]


def test_the_parts_of_the_deep_symnet(example):
    shown = example("docs/library.md", "## The parts of")
    rotated = shown["aligned"](shown["images"].rot90(1, (2, 3))).mean((1, 3, 4))
    assert (rotated - shown["logits"]).abs().max() < 1e-3 * shown["logits"].std(0).min()


def test_pooling_any_network(example):
    shown = example("docs/library.md", "## Pooling any network")
    assert shown["change"].abs().max() < 1e-4 * shown["pooled"](shown["images"]).std(0).min() + 1e-6


def test_strings(example):
    errors = example("docs/library.md", "## Strings")["errors"]
    assert errors["with the group"] < 0.1 < 0.4 < errors["without"]


def test_your_own_group_stays_within_it_when_aligned(example):
    points = example("docs/library.md", "## Your own group")["maps"].control_points
    assert points.shape == (4, 8, 7, 3, 3)
    assert points[..., 0, 1].unique().numel() > 100
    assert (points[..., 1, 0] == 0).all()


def test_the_neural_response(example):
    shown = example("docs/response.md", "# The neural response")
    assert (shown["similarity"].diagonal() > 1 - 1e-6).all()
    assert shown["of_strings"].shape == (3, 8)
    shown = example("docs/response.md", "## Compatible sets")
    assert "the turn by 90° takes the translation (2, 1) to (-1, 2)" in str(shown["fault"])
    assert (len(shown["mended"].translations), len(shown["symmetries"])) == (5, 4)


def test_the_audit(example):
    assert "25x25, 27x27, 29x29, 31x31" in example("docs/audit.md", "For any")["advice"][-1]


def test_the_map_of_the_papers_names_what_exists():
    names = re.findall(r"`([\w/]+\.py):(\w+)`", (ROOT / "docs/papers.md").read_text())
    assert len(names) > 60
    for file, name in names:
        source = (ROOT / ("tests/symnets" if "test_" in file else "symnets") / file).read_text()
        assert re.search(rf"(def|class) {name}\b", source), (file, name)
