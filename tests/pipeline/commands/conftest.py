import numpy as np
import pytest

LINEAR = """
from torch import nn

def build(image_shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, n_classes))
"""


@pytest.fixture
def small(project):
    """`a.npz`, `net.py`, and the study `tiny` of one on the other, prepared."""
    images = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
    np.savez(project.root / "a.npz", images=images, labels=np.array(["cat", "dog"] * 15))
    (project.root / "net.py").write_text(LINEAR)
    (project.root / "params.yaml").write_text(
        "run: [tiny]\nexecution: {executor: serial}\nstudies:\n  tiny:\n"
        "    {dataset: {path: a.npz}, sizes: [12], seeds: 1, baseline: net,\n"
        "     models: {net: {model: 'net.py:build', grid: {steps: 4}}}}\n"
    )
    project.run("prepare", "tiny")
    return project
