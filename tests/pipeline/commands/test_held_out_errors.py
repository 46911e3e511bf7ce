"""A printed error is of images that nothing was fitted or selected on."""

import contextlib
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn

import symnets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"steps": 2, "rotation": 0}


def make_textures(sigmas, seed=0, side=24):
    generator = np.random.default_rng(seed)
    noise = [gaussian_filter(generator.normal(size=(side, side)), sigma) for sigma in sigmas]
    return np.uint8([(128 + 40 * each / each.std()).clip(0, 255) for each in noise])


def build_linear(image_shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(24 * 24, n_classes))


def train_model(images, labels, **options):
    """Return the model, and the line that states its error."""
    with contextlib.redirect_stdout(output := io.StringIO()):
        model = symnets.train(images, labels, **options)
    return model, re.findall(r"labels: (.*)", output.getvalue())[-1]


def parse_error(line):
    return float(re.search(r"error ([\d.]+)%", line)[1]) / 100


@pytest.fixture
def frozen_options(backbones):
    return {"model": "pretrained-symnet", "set": {"backbone": backbones["resnet"], "side": 32}}


def test_evaluate_leaves_out_training_images_and_their_copies(frozen_options, tmp_path):
    images, labels = make_textures([1.5] * 40), np.arange(40) % 2
    symnets.train(images[:30], labels[:30], out=tmp_path, **frozen_options)
    copies = [Image.fromarray(image // 2).resize((36, 36)) for image in images[:10]]
    with pytest.warns(UserWarning, match="training images or duplicates of them: 40 of 50"):
        result = symnets.evaluate(tmp_path, [*images, *copies], [*labels, *labels[:10]])
    assert result.items.item.tolist() == list(map(str, range(30, 40)))
    assert result.metrics["training_images_left_out"] == 40
    with pytest.raises(ValueError, match="all 10 images are the model's training images"):
        symnets.evaluate(tmp_path, copies, labels[:10])


def test_an_interval_counts_duplicates_once():
    images, labels = make_textures([1.5] * 60), np.arange(60) % 2
    model = symnets.train(images[:30], labels[:30], model=build_linear, set=QUICK)
    once, repeated = (
        symnets.evaluate(model, images[30:].repeat(count, 0), labels[30:].repeat(count)).metrics
        for count in (1, 8)
    )
    assert repeated["error_low"] == pytest.approx(once["error_low"], abs=0.03)


def test_a_warm_start_is_tested_on_new_images_and_remembers_the_old_ones():
    images, labels = make_textures([1.5] * 80), np.arange(80) % 2
    first = symnets.train(images[:40], labels[:40], model=build_linear, set=QUICK)
    unseen_count = len(symnets.evaluate(first, images, labels).items)
    second, line = train_model(images, labels, from_=first, set={"lr": 0.01})
    tested = set(symnets.evaluate(second, images, labels).items.item)
    assert f"on {len(tested)} images" in line
    assert len(tested) < unseen_count
    assert tested <= set(symnets.evaluate(first, images, labels).items.item)


def test_recompressed_copies_in_memory_do_not_leak_across_folds(frozen_options):
    def recompress_image(pixels, quality):
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(stream).copy()

    images = [recompress_image(each, q) for each in make_textures([1.5] * 40) for q in (70, 80, 90)]
    _, line = train_model(images, np.arange(120) // 3 % 2, **frozen_options)
    assert 0.3 < parse_error(line) < 0.7


def test_a_grids_error_comes_from_nested_cross_validation(backbones):
    images, labels = make_textures([1] * 20, side=8), [0, 1] * 10
    settings = {"backbone": backbones["dino"], "side": 16}
    _, line = train_model(images, labels, model="linear-probe", set=settings)
    options = {"models": ["linear-probe"], "sizes": [16], "seeds": 1, "folds": 5, "set": settings}
    trials = symnets.compare(images, labels, **options).trials.query("wave == 'final'")
    assert parse_error(line) == pytest.approx(trials.test_error.mean())
    assert parse_error(line) > trials.val_error.mean()


def test_no_error_is_printed_for_classes_of_two_images(frozen_options):
    _, line = train_model(make_textures([1.5] * 12), np.arange(12) // 2, **frozen_options)
    assert line.startswith("no error is given")


def test_a_rare_class_is_not_ignored_and_the_balanced_error_leads(frozen_options):
    def make_data(rare_count, seed):
        sigmas = np.repeat([1.0, 1.6], [rare_count, 120])
        return make_textures(sigmas, seed), np.where(sigmas == 1, "defect", "ok")

    model, line = train_model(*make_data(6, 0), **frozen_options)
    assert re.match(r"balanced error [\d.]+% \(95% interval", line)
    result = symnets.evaluate(model, *make_data(30, 1))
    assert result.verdicts[0].startswith("The balanced error")
    assert result.metrics["balanced_error"] < 0.25

    options = {"model": build_linear, "set": QUICK | {"steps": 30, "balance": False}}
    result = symnets.evaluate(symnets.train(*make_data(6, 0), **options), *make_data(30, 1))
    assert "misses most images of defect" in result.verdicts[0]
    assert result.doubtful.empty


def test_a_model_at_chance_doubts_no_label():
    images, labels = make_textures([1.5] * 120), np.arange(120) % 2
    model = symnets.train(images[:40], labels[:40], model=build_linear, set=QUICK)
    model[1].weight.data *= 1e4
    result = symnets.evaluate(model, images[40:], labels[40:])
    assert ((result.items.label != result.items.truth) & (result.items.confidence > 0.9)).any()
    assert result.doubtful.empty


def test_suggest_avoids_the_test_splits_groups_and_copies(project):
    images = make_textures([1.5] * 30)
    images[20] = np.rot90(images[0])
    labels, split = np.array(["a", "b"] * 5 + [""] * 20), ["test"] * 4 + ["train"] * 26
    patients = [0, 1, 2, 3, *range(10, 16), *[0] * 10, *range(20, 30)]
    np.savez(project.root / "a.npz", images=images, labels=labels, split=split, patient=patients)
    project.run("suggest", "a.npz", "--count", 9, "--backbone", "none", "--out", "next.csv")
    assert sorted(pd.read_csv(project.root / "next.csv").iloc[:, 0]) == list(range(21, 30))


def test_each_fold_chooses_its_own_best_model_and_forecasts_keep_their_intervals(tmp_path):
    def build_other(image_shape, n_classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(24 * 24, 3), nn.Linear(3, n_classes))

    result = symnets.compare(
        make_textures([1.5] * 60),
        np.arange(60) % 2,
        models={"a": build_linear, "b": build_other},
        sizes=[12, 24, 40],
        seeds=2,
        folds=5,
        set=QUICK,
        out=tmp_path,
    )
    finals = result.trials.query("wave == 'final' and n_train == 40")
    means = finals.groupby(["fold", "model"])[["val_error", "test_error"]].mean()
    chosen = means.loc[means.groupby("fold").val_error.idxmin()]
    assert chosen.index.get_level_values("model").nunique() == 2
    assert result.best_error == pytest.approx(chosen.test_error.mean())
    assert f"{result.best_error:.1%}" in result.verdicts[0]
    for table in (result, tmp_path):
        forecast = symnets.forecast(table).table
        assert forecast.error_low.tolist() == pytest.approx(result.forecast.error_low, rel=1e-3)
