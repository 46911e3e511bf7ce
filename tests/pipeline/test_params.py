import subprocess
import sys
from pathlib import Path

import pytest

from symnets.backbones import sources
from symnets.own.home import SOURCE
from symnets.pipeline import params
from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.plan import make_plan

GRID = "{lr: [0.1, 0.2], filters: [3], hidden: 20, epochs: 2}"
HUGE = list(range(1, 1002))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "studies.tiny: unknown key 'seed' (did you mean seeds?)"),
        ("execution:", "exection:", "unknown key 'exection' (did you mean execution?)"),
        (
            "filters: [3]",
            "filtres: [3]",
            "convnet.grid: unknown key 'filtres' (did you mean filters",
        ),
        ("filters: [3]", "control_points: [3]", "convnet.grid: unknown key 'control_points'"),
        ("seeds: 2", "seeds: 2\n    seeds: 3", 'line 7: found duplicate key "seeds"'),
        ("filters: [3]", "filters: [3], filters: [4]", 'line 10: found duplicate key "filters"'),
        ("affine-symnet:", "symnet:", "studies.tiny.models.symnet: unknown model 'symnet'"),
        ("baseline: convnet", "baseline: cnn", "studies.tiny.baseline: unknown model 'cnn'"),
        ("name: digits", "name: digit", "studies.tiny.dataset.name: unknown data set 'digit'"),
        ("run: [tiny]", "run: [tine]", "run: unknown study 'tine'"),
        (GRID, "{}", "studies.tiny.models.convnet.grid: is empty"),
        (GRID, "", "studies.tiny.models.convnet.grid: is empty"),
        ("lr: [0.1, 0.2]", "lr: []", "convnet.grid.lr: is empty"),
        ("lr: [0.1, 0.2]", "lr: [0.1, 1e-1]", "convnet.grid.lr: 0.1 is listed twice"),
        ("lr: [0.1, 0.2]", "lr: [fast]", "convnet.grid.lr: 'fast' should be a valid number"),
        ("lr: [0.1, 0.2]", "lr: [.nan]", "convnet.grid.lr: nan should be a finite number"),
        ("lr: [0.1, 0.2]", "lr: [-1]", "convnet.grid.lr: -1.0 must be finite and more than 0"),
        ("filters: [3]", "filters: [2.5]", "convnet.grid.filters: 2.5 should be a valid integer"),
        ("filters: [3]", "filters: [true]", "convnet.grid.filters: True should be a valid integer"),
        ("filters: [3]", "filters: [0]", "convnet.grid.filters: 0 must be finite and at least 1"),
        ("filters: [3]", "filters: [100000000]", "weights; the limit is 1,000,000,000"),
        ("epochs: 2", "optimizer: adam", "grid.optimizer: 'adam' should be 'sgd' or 'adamw'"),
        ("epochs: 2", "devices: 11", "grid.devices: 11 is more than batch_size, 10"),
        ("{name: digits}", "{name: digits, test: 0.1}", "dataset: test does not go with name"),
        ("{name: digits}", "{}", "dataset: give either a name or a path"),
        ("{executor: serial}", "{address: 'http://head:8265'}", "use `symnets submit --address`"),
        (
            "[20, 40]",
            "[20, 8000]",
            "studies.tiny.sizes: 8000 is more than the 3500 training images",
        ),
        ("[20, 40]", "[5]", "studies.tiny.sizes: 5 is fewer than the 10 classes"),
        ("[20, 40]", "[20, 40", "params.yaml: line 6"),
        ("[12]", "[12, 29]", "symnet.grid.filter_size: 29 is larger than the 28x28 image"),
        ("seeds: 2", "seeds: 0", "studies.tiny.seeds: 0 should be greater than or equal to 1"),
        ("  tiny:", "  tiny; rm x:", "'tiny; rm x' should match pattern"),
        ("    baseline: convnet\n", "", "studies.tiny.baseline: is missing"),
        (GRID, f"{{filters: {HUGE}, hidden: {HUGE}}}", "more than the limit of 1,000,000"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_is_named_before_any_trial(project, old, new, message):
    project.edit(old, new)
    assert message in project.refuses("search", "tiny")
    assert not project.stored()


def test_a_missing_file_or_study_is_named(project):
    assert "unknown study 'huge'" in project.refuses("plan", "huge")
    assert "other.yaml: No such file" in project.refuses("plan", "tiny", "--params", "other.yaml")


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(12)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{k + 1}: &a{k + 1} {{<<: [*a{k}, *a{k}]}}\n" for k in range(50)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "line 7: aliases expand beyond the limit"),
        (MERGES, "the limit of"),
        ("run: &a [*a]", "line 1: the alias *a lies within itself"),
        ("run: " + "[" * 100_000, "line 1: it is nested deeper than the limit of 30"),
        ("- " * 100_000, "nested deeper"),
        ("run: 2020-13-45", "month must be"),
        ("run: " + "9" * 5000, "digits"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml_that_would_hang_or_overflow_is_refused(project, text, message):
    (project.root / "params.yaml").write_text(text)
    assert message in project.refuses("plan", "tiny")
    assert message in project.refuses(
        "train", "x", "--model", "m", "--out", "o", "--set", f"lr={text}"
    )


@pytest.mark.parametrize("grid", ["batch_size: 1", "batch_size: [3, 8], devices: 2"])
def test_batch_norm_needs_two_images_in_each_process(project, grid):
    project.edit("execution:", f"      augmented-cnn: {{grid: {{{grid}}}}}\nexecution:")
    assert "too small for this model's batch normalisation" in project.refuses("search", "tiny")


def test_a_model_without_it_may_have_batches_of_one(project):
    project.edit("epochs: 2}", "epochs: 2, batch_size: 1}")
    assert "14 trials" in project.run("plan", "tiny")


def test_exponents_are_numbers(project):
    project.edit("lr: [0.1, 0.2]", "lr: 1e-3")
    plan = make_plan(Study.open(project.root / "params.yaml", "tiny"))
    assert plan.configurations["convnet"][0].training["lr"] == 0.001


def test_the_shipped_studies_build_and_the_papers_have_their_whole_grids(backbones, monkeypatch):
    def tiny(name, *_):
        return Path(backbones["dino" if name == sources.DEFAULT else "resnet"])

    monkeypatch.setattr(sources, "fetch_snapshot", tiny)
    studies = params.load(SOURCE / "params.yaml").studies
    plans = {
        name: make_plan(
            Study.open(SOURCE / "params.yaml", name),
            (DATASETS[study.dataset.name or "affine-mnist"], ""),
        )
        for name, study in studies.items()
    }
    for configurations in plans["mnist-rot"].configurations.values():
        assert len(configurations) == 270
        assert {each.training["epochs"] for each in configurations} == {50}
    norb = plans["norb"]
    assert len(norb.configurations["convnet"]) + sum(norb.misfits["convnet"].values()) == 3888
    assert (len(norb.configurations["affine-symnet"]), norb.misfits["affine-symnet"]) == (1728, {})


@pytest.mark.parametrize("module", ["symnets.pipeline.cli", "symnets.pipeline.report.writing"])
def test_help_and_report_import_neither_torch_nor_ray(module):
    script = f"import sys, {module}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "ray"} & set(modules)
