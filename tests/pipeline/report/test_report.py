import csv
import json
import math

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import symnets

HOSTILE = ["<script>window.ran=1</script>", "=1+1", "_$x^$"]


def write_table(project, models=("symnet",), seeds=(0.99, 1, 1.01)):
    """The baseline's error is 8 / √n, and each model's half of that: a ratio of 4."""
    rows = [
        (model, size, seed, (8 if model == "cnn" else 4 * noise) / size**0.5)
        for model in ("cnn", *models)
        for size in (100, 400, 1600)
        for seed, noise in enumerate(seeds)
    ]
    with (project.root / "runs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("model", "n_train", "seed", "test_error"), *rows])


def ratios(project, table="runs.csv", out="out"):
    output = project.run("ratios", table, "--baseline", "CNN", "--out", out)
    return output, project.root / out


def test_the_files_of_a_known_table(project):
    write_table(project)
    output, out = ratios(project)
    assert "To match symnet with 100 labels, cnn needs 4.0 times as many" in output
    table = pd.read_csv(out / "ratios.csv", keep_default_na=False)
    assert ",".join(table).startswith(
        "model,baseline,n_train,error,ratio,ratio_low,ratio_high,bound"
    )
    assert table.ratio.tolist() == [4, 4, 1]
    assert table.bound.tolist() == ["", "", ">="]
    assert table.relative_error.tolist() == [0.5] * 3
    assert (out / "curves.csv").read_text().splitlines()[:2] == [
        "model,n_train,seeds,error,error_low,error_high,trials,search_seconds",
        "cnn,100,3,0.8,0.8,0.8,3,",
    ]
    assert json.loads((out / "metrics.json").read_text())["symnet"] == {
        "error": {"100": 0.4, "400": 0.2, "1600": 0.1},
        "ratio": {"100": 4, "400": 4},
        "ratio_at_least": {"1600": 1},
    }
    _, again = ratios(project, out="again")
    assert (again / "index.html").read_bytes() == (out / "index.html").read_bytes()


def test_one_seed_gets_no_intervals(project):
    write_table(project, seeds=[1])
    output, out = ratios(project)
    assert "none from one seed" in output
    assert pd.read_csv(out / "ratios.csv")[["ratio_low", "ratio_high"]].isna().all(axis=None)
    assert pd.read_csv(out / "curves.csv")[["error_low", "error_high"]].isna().all(axis=None)


def test_an_interval_that_includes_1_is_said_to(project):
    write_table(project, seeds=[0.5, 1.5])
    assert "The interval includes 1" in ratios(project)[0]


def test_a_clearly_worse_model_is_not_called_no_different(project):
    write_table(project)
    output = project.run("ratios", "runs.csv", "--baseline", "symnet", "--out", "out")
    assert "cnn is worse than symnet: 80.0% error against 40.0%" in output
    assert "includes 1" not in output


def test_the_baseline_alone_gives_its_curve(project):
    write_table(project, models=())
    _, out = ratios(project)
    assert (len(pd.read_csv(out / "curves.csv")), len(pd.read_csv(out / "ratios.csv"))) == (3, 0)


def test_bad_arguments_write_nothing(project):
    write_table(project)
    message = project.refuses("ratios", "runs.csv", "--baseline", "mlp", "--out", "out")
    assert "unknown baseline 'mlp'; allowed: cnn, symnet" in message
    assert not (project.root / "out").exists()
    original = (project.root / "runs.csv").rename(project.root / "results.csv").read_bytes()
    assert "overwrite" in project.refuses(
        "ratios", "results.csv", "--baseline", "cnn", "--out", "."
    )
    assert (project.root / "results.csv").read_bytes() == original


def test_names_stay_text_in_a_spreadsheet_and_read_back(project):
    write_table(project, HOSTILE)
    _, out = ratios(project)
    for name in ("results.csv", "curves.csv", "ratios.csv"):
        assert "'=1+1" in set(pd.read_csv(out / name).model)
    _, again = ratios(project, "out/results.csv", "again")
    assert_frame_equal(pd.read_csv(again / "ratios.csv"), pd.read_csv(out / "ratios.csv"))


@pytest.mark.slow
def test_pictures_of_an_earlier_search_stay_off_the_page(project):
    page = project.root / "reports/tiny/index.html"
    for stage in ("search", "inspect", "report"):
        project.run(stage, "tiny")
    assert page.read_text().partition("Inside the winners")[2].count("<img") == 4
    project.edit("[20, 40]", "[20]")
    for stage in ("search", "report"):
        project.run(stage, "tiny")
    assert "<img" not in page.read_text()
    assert "symnets inspect tiny" in page.read_text()


@pytest.mark.parametrize("width", [360, 1280])
def test_pages_in_a_browser(project, width, browser):
    project.run("search", "tiny")
    project.run("inspect", "tiny")
    project.run("report", "tiny")
    write_table(project, HOSTILE)
    pages = {
        project.root / "reports/tiny": [
            "affine-symnet",
            "500 validation labels",
            "stand-in",
            "kernel",
            "about 8",
        ],
        ratios(project)[1]: HOSTILE,
    }
    for folder, words in pages.items():
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.goto((folder / "index.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("window.ran") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "paired bootstrap" not in page.inner_text("body")
        for summary in page.locator("summary").all():
            summary.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(word in page.inner_text("body") for word in words)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth >= 28)")
        for figure in ("#curves svg", "#ratios svg"):
            assert page.locator(figure).bounding_box()["width"] > 300
            assert "training labels" in page.text_content(figure)


@pytest.mark.parametrize(
    ("cnn", "symnet", "said"),
    [
        ([[0] * 3, [0] * 3, [0, 0, 0.01]], [[0] * 3] * 3, "no difference is shown"),
        ([[0.01, 0, 0]] * 3, [[0] * 3] * 3, "no difference is shown between 0.0% error and 0.33%"),
        ([[0.3], [0.32], [0.31]], [[0.3], [0.32], [0.31]], "no difference is shown"),
        (
            [[0.2, 0.21], [0.9, 0.89], [0.1, 0.11]],
            [[0.3, 0.31], [0.2, 0.21], [0.15, 0.16]],
            "cnn rises, from 20.5% at 100 labels to 89.5% at 400",
        ),
        (
            [[0.2, 0.21], [0.15, 0.16], [0.1, 0.11]],
            [[0.3, 0.31], [0.2, 0.21], [0.15, 0.9]],
            "symnet rises, from 20.5% at 400 labels to 52.5% at 1,600",
        ),
    ],
)
def test_no_gain_is_made_of_noise_or_of_a_failed_size(project, cnn, symnet, said):
    rows = [
        f"{model},{100 * 4**k},{seed},{error}"
        for model, curve in {"cnn": cnn, "symnet": symnet}.items()
        for k, errors in enumerate(curve)
        for seed, error in enumerate(errors)
    ]
    (project.root / "runs.csv").write_text("\n".join(["model,n_train,seed,test_error", *rows]))
    output, out = ratios(project)
    assert said in output
    assert said in (out / "index.html").read_text()
    assert "at least" not in output
    assert not (pd.read_csv(out / "ratios.csv").ratio_low > 1).any()


def test_the_papers_claims_stand_only_beside_its_models(project):
    def claims(folder):
        return (
            (folder / "index.html")
            .read_text()
            .partition("Beside the paper")[2]
            .partition("<h2>")[0]
        )

    write_table(project)
    assert not claims(ratios(project)[1])
    project.edit(
        "execution:", "      other: {model: convnet, grid: {filters: 2, epochs: 1}}\nexecution:"
    )
    for baseline in ("convnet", "affine-symnet"):
        project.edit("baseline: convnet", f"baseline: {baseline}")
        for stage in ("search", "report"):
            project.run(stage, "tiny")
        shown = claims(project.root / "reports/tiny")
        assert ("affine-symnet, here" in shown) == bool(shown) == (baseline == "convnet")
        assert "other" not in shown


def test_an_open_interval_ends_in_an_arrow_and_a_worse_model_is_called_so(project):
    rows = [
        (model, size, seed, error * size**-0.3 * (1 + 0.01 * seed))
        for model, error in {"cnn": 1, "better": 0.2, "worse": 3}.items()
        for size in (100, 400)
        for seed in range(3)
    ]
    table = pd.DataFrame(rows, columns=["model", "n_train", "seed", "test_error"])
    result = symnets.ratios(table, "cnn")
    assert "With 100 labels, worse is worse than cnn: 76.1% error against 25.4%." in result.verdicts
    ends = (result.ratios.ratio_low == 0).sum() + (result.ratios.ratio_high == math.inf).sum()
    assert len(result.plot("ratios").findobj(lambda each: each.get_gid() == "open")) == ends == 4
