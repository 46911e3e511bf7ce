"""The crop, the stretch and the resolution that training images call for."""

import json

import numpy as np
import pytest
from PIL import Image

import symnets
from symnets.images.framing import Framing
from symnets.images.preprocessing import Preprocessing
from symnets.pipeline.api.images import source
from symnets.pipeline.data.own.arrays import list_arrays
from symnets.pipeline.data.own.preparation import prepare


def blobs(count=40, side=160, reach=8, peak=250, noise=0):
    """One blob or two, within `reach` pixels of the centre."""
    rng, (y, x) = np.random.default_rng(0), np.indices((side, side)) - (side - 1) / 2
    images = rng.normal(3 * noise, noise, (count, side, side))
    for number, image in enumerate(images):
        for u, v in rng.uniform(-reach, reach, (1 + number % 2, 2)):
            image += peak * np.exp(-((x - u) ** 2 + (y - v) ** 2) / 12)
    return images.clip(0, 255).astype(np.uint8)


def prepared(tmp_path, images, test=None, **options):
    test = np.random.default_rng(0).permuted(images[:4], axis=1) if test is None else test
    arrays = {"train_images": images, "test_images": test}
    labels = {f"{k[:-7]}_labels": np.arange(len(v)) % 2 for k, v in arrays.items()}
    np.savez(tmp_path / "a.npz", **arrays, **labels)
    return prepare(list_arrays(tmp_path / "a.npz", True, None), None, (0, 0.2), **options)


@pytest.mark.parametrize("noise", [0, 6])
def test_a_small_object_in_the_middle_keeps_all_its_pixels(tmp_path, noise):
    images = blobs(noise=noise)
    splits, info = prepared(tmp_path, images)
    side = info.image_shape[1]
    assert 20 <= side <= 48
    assert np.array_equal(
        splits.train.images[:, 0], images[:, *[slice(80 - side // 2, 80 + side // 2)] * 2]
    )
    assert "cropped to the central" in " ".join(info.notes)
    assert prepared(tmp_path, images, whole=True)[1].framing == Framing()


def test_objects_that_may_lie_anywhere_are_not_cropped(tmp_path):
    assert prepared(tmp_path, blobs(reach=70))[1].framing.crop == 1


def test_the_test_images_decide_nothing(tmp_path):
    textures = np.random.default_rng(0).integers(256, size=(90, 160, 160), dtype=np.uint8)
    one, other = (prepared(tmp_path, blobs(), test)[0] for test in (None, textures))
    assert np.array_equal(one.train.images, other.train.images)


@pytest.mark.parametrize(("grain", "side"), [(8, 64), (100, 128)])
def test_the_resolution_follows_the_detail(tmp_path, grain, side):
    noise = np.random.default_rng(0).integers(256, size=(12, grain, grain), dtype=np.uint8)
    images = np.stack([Image.fromarray(each).resize((200, 200)) for each in noise])
    info = prepared(tmp_path, images)[1]
    assert (info.image_shape, info.framing) == ((1, side, side), Framing())


def test_faint_objects_on_a_dark_ground_are_brightened(tmp_path):
    images = blobs(side=48, reach=20, peak=30)
    images[0] = blobs(1, 48)
    splits, info = prepared(tmp_path, images)
    assert info.framing.power < 0.6
    assert np.median(splits.train.images.max((1, 2, 3))) > 70


@pytest.mark.parametrize("shape", [(30, 30), (31, 31), (20, 44)])
def test_the_crop_turns_with_the_image(shape):
    how = Preprocessing((1, 16, 16), None, Framing(0.45))
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert abs(how(image[::-1, ::-1].copy()) - how(image)[:, ::-1, ::-1]).max() < 0.01


def test_a_saved_model_frames_new_images_alike_and_its_network_sees_them_whole(project):
    images = blobs(reach=25)
    np.savez(project.root / "a.npz", images=images, labels=np.arange(40) % 2)
    settings = "--set", "steps=2", "--set", "channels=8", "--set", "group=C8"
    output = project.run("train", "a.npz", "--model", "deep-symnet", *settings, "--out", "model")
    assert "At 1x64x64" in output
    assert "It sees 64x64 pixels" in output
    assert (
        json.loads((project.root / "model/model.json").read_text())["hyperparameters"]["stem"] == 2
    )
    splits, _ = prepared(project.root, images)
    seen = symnets.load(project.root / "model").predict.preprocess(images[0])
    assert np.array_equal((255 * seen).round(), splits.train.images[0])


def prepare_images(images, labels, **options):
    return prepare(source(images, labels), None, (0, 0.2), **options)


def add_corner_object(images):
    images[..., 5:17, 5:17] = 250


@pytest.mark.parametrize("indices", [[7], [1, 3, 5, 7]])
def test_a_crop_keeps_an_object_that_few_training_images_have(indices):
    images, labels = blobs(60), np.isin(range(60), indices)
    for index in indices:
        add_corner_object(images[index])
    assert prepare_images(images, labels if indices[1:] else np.arange(60) % 2)[1].framing.crop == 1


def test_an_image_whose_object_the_crop_removes_is_flagged_at_prediction():
    settings = {"steps": 1, "filters": 2, "hidden": 2}
    model = symnets.train(blobs(), np.arange(40) % 2, model="convnet", set=settings)
    add_corner_object((images := blobs(3))[1])
    with pytest.warns(UserWarning, match="the model's crop removes an object"):
        assert symnets.predict(model, images).out_of_distribution.tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="image 1: the model's crop removes an object"):
        model.predict(images)


@pytest.mark.parametrize("is_informative", [False, True])
def test_the_images_size_is_kept_only_if_it_tells_the_classes_apart(is_informative):
    generator = np.random.default_rng(0)
    sides = [20 + 20 * (index % 2) + index % 3 // 2 for index in range(40)]
    images = [generator.integers(256, size=(side, side), dtype=np.uint8) for side in sides]
    splits, info = prepare_images(images, np.arange(40) // (1 if is_informative else 2) % 2)
    assert ("size tells the classes apart" in " ".join(info.notes)) == is_informative
    has_blank_row = np.ptp(splits.train.images[:, 0, 4], axis=1) == 0
    assert has_blank_row.tolist() == (is_informative & (splits.train.labels == 0)).tolist()


def test_a_folds_preprocessing_does_not_depend_on_its_test_images():
    images = np.random.default_rng(0).uniform(100, 200, (30, 12, 12))
    before, _ = prepare_images(images, np.arange(30) % 2, folds=3)
    images[before.folds == 1] += 15
    after, _ = prepare_images(images, np.arange(30) % 2, folds=3)
    assert np.array_equal(before.fold(1).train.images, after.fold(1).train.images)
    assert not np.array_equal(before.fold(0).test.images, after.fold(0).test.images)


def test_the_users_intensity_range_sets_the_levels():
    images = np.random.default_rng(0).integers(-1000, 3000, (20, 8, 8))
    options = {"model": "convnet", "set": {"steps": 1, "filters": 2, "hidden": 2, "filter_size": 3}}
    model = symnets.train(images, np.arange(20) % 2, intensity_range=(-160, 240), **options)
    expected = ((images[0] + 160) / 400).clip(0, 1)
    np.testing.assert_allclose(model.predict.preprocess(images[0])[0], expected, atol=1e-6)
    with pytest.raises(ValueError, match="intensity_range"):
        symnets.train(images, np.arange(20) % 2, intensity_range=(5, 5), **options)
