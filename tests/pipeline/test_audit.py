"""The neural response in a study, and the audit through the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import symnets
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.data import prepared
from symnets.pipeline.params import Dataset

RESPONSE = """\
      neural-response:
        grid: {patches: [[19], [13, 21]], templates: 16, invariant_to: C4, stride: 3}
execution:"""


@pytest.mark.slow
def test_a_study_tunes_the_response_and_audits_its_winners(project):
    project.edit("execution:", RESPONSE)
    for stage in ("search", "inspect", "report"):
        project.run(stage, "tiny")
    rows = project.table().query("model == 'neural-response'")
    assert rows.config.nunique() == 2
    assert rows.query("wave == 'final'").test_error.nunique() == 4
    folder = project.root / "results/tiny/models/neural-response-40"
    test = prepared.read(project.root / "data/prepared/tiny.safetensors").test
    guesses = symnets.load(folder)(torch.tensor(test.images) / 255).argmax(1).numpy()
    winner = rows.query("wave == 'final' and seed == 0 and n_train == 40")
    assert (guesses != test.labels).mean() == pytest.approx(winner.test_error.item())

    audit = pd.read_csv(project.root / "reports/tiny/audit.csv")
    quarter = audit.query("layer == 'output' and amount == 90 and transform == 'rotation'")
    invariance = quarter.set_index("model").invariance
    assert invariance["convnet"] < 0.7 < 0.999 < invariance["neural-response"]
    assert "invariance to rotation" in (project.root / "reports/tiny/index.html").read_text()

    np.savez(project.root / "some.npz", images=test.images[:30])
    output = project.run("audit", folder, "some.npz", "--out", "audit")
    assert "exactly invariant to rotation 90, 180." in output
    arrays = "data/prepared/tiny.safetensors"
    assert "rotation 90, 180." in project.run("audit", folder, arrays, "--images", 9, "--out", "a")
    columns = pd.read_csv(project.root / "audit/audit.csv").columns
    assert list(columns[:5]) == ["layer", "transform", "amount", "invariance", "selectivity"]

    (folder / "weights.safetensors").write_bytes(b"cut")
    assert "weights.safetensors is not" in project.refuses(
        "audit", folder, "some.npz", "--out", "o"
    )
    assert "model.json: No such file" in project.refuses("audit", "no", "some.npz", "--out", "o")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("patches: [5, 13, 28]", "patches: 5 must be a list. In a grid"),
        ("patches: [[13, 5]]", "patches: (13, 5) are not nested"),
        ("patches: [[5, 30]]", "patches: 30 is larger than the 28x28 image"),
    ],
)
def test_bad_patches_are_refused_before_any_trial(project, new, message):
    project.edit("execution:", RESPONSE.replace("patches: [[19], [13, 21]]", new))
    assert f"models.neural-response.grid.{message}" in project.refuses("search", "tiny")
    assert not project.stored()


@pytest.mark.parametrize(("tested", "seeds", "amounts"), [(50, 1, 6), (1_000, 4, 21)])
def test_a_studys_audit_is_a_small_share_of_its_work(project, tested, seeds, amounts):
    arrays = project.root / "data/prepared/tiny.safetensors"
    data = prepared.read(arrays)
    data = replace(
        data, validation=data.validation.take(slice(50)), test=data.test.take(slice(tested))
    )
    info = replace(DATASETS["digits"], validation=50, test=tested)
    prepared.write(arrays, data, Dataset(name="digits"), info)
    project.edit("seeds: 2", f"seeds: {seeds}\n    pictures: false")
    for stage in ("search", "inspect"):
        project.run(stage, "tiny")
    audits = json.loads((project.root / "results/tiny.inspection.json").read_text())["audits"]
    (count,) = {each["images"] for each in audits}
    assert 6 <= count < 20
    assert {len({(r["transform"], r["amount"]) for r in each["rows"]}) for each in audits} == {
        amounts
    }
