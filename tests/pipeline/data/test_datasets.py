import hashlib
import io
import math
import shutil
import zipfile
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from symnets.pipeline.catalogue import DATASETS, RemoteFile
from symnets.pipeline.data import prepared
from symnets.pipeline.data.digits import (
    read_affine_mnist,
    read_centred_mnist,
    read_rotated_mnist,
    rotate,
)
from symnets.pipeline.data.splits import stratified_order


@given(counts=st.lists(st.integers(1, 60), min_size=2, max_size=8), seed=st.integers(0, 99))
def test_every_prefix_of_the_order_is_stratified(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    order = stratified_order(labels, seed)
    assert sorted(order) == list(range(len(labels)))
    assert np.array_equal(order, stratified_order(labels, seed))
    taken = np.cumsum(np.eye(len(counts))[labels[order]], axis=0)
    assert (taken[len(counts) - 1] == 1).all()
    assert (((taken - 1) / counts).max(1) <= (taken / counts).min(1)).all()


def test_seeds_draw_different_subsets():
    labels = np.arange(1000) % 10
    assert len(set(stratified_order(labels, 0)[:50]) & set(stratified_order(labels, 1)[:50])) < 15


def test_rotation_is_bilinear_about_the_centre():
    images = np.random.default_rng(0).integers(256, size=(2, 1, 9, 9), dtype=np.uint8)
    turned = rotate(images, np.array([math.pi / 2, 0.4]))
    assert np.array_equal(turned[0, 0], np.rot90(images[0, 0]))
    expected = ndimage.rotate(
        images[1, 0].astype(float), math.degrees(0.4), reshape=False, order=1, mode="grid-constant"
    )
    assert np.array_equal(turned[1, 0], expected.round())


def check_splits(splits, info):
    parts = (splits.train, splits.validation, splits.test)
    sizes = info.train, info.validation, info.test
    assert [part.images.shape for part in parts] == [(n, *info.image_shape) for n in sizes]
    assert len({image.tobytes() for part in parts for image in part.images}) == sum(sizes)


def test_digits_are_balanced_and_turned_every_way(project):
    splits = prepared.read(project.root / "data/prepared/tiny.safetensors")
    check_splits(splits, DATASETS["digits"])
    assert np.bincount(splits.test.labels).tolist() == [100] * 10
    mean_one = splits.train.images[splits.train.labels == 1].mean((0, 1))
    assert np.corrcoef(mean_one.ravel(), np.rot90(mean_one).ravel())[0, 1] > 0.97

    project.run("prepare", "tiny")
    again = prepared.read(project.root / "data/prepared/tiny.safetensors")
    assert again.digest == splits.digest


def test_rotated_mnist_from_files_placed_by_hand(project, outside_data):
    project.edit("name: digits", "name: rotated-mnist")
    assert "run `symnets prepare tiny`" in project.refuses("search", "tiny")
    shutil.copytree(outside_data / "mnist", project.root / "data/raw/rotated-mnist")
    project.run("download", "tiny")
    project.run("prepare", "tiny")
    splits = prepared.read(project.root / "data/prepared/tiny.safetensors")
    check_splits(splits, DATASETS["rotated-mnist"])
    assert splits.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert splits.test.labels[-10_000:][:5].tolist() == [7, 2, 1, 0, 4]


def test_mnist_rot_runs_every_stage_on_a_small_file_in_its_format(project, server, monkeypatch):
    pixels = np.random.default_rng(0).random((80, 784)).round(4)
    rows, content = np.c_[pixels, np.arange(80) % 10], io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for part, table in (("train_valid", rows[:50]), ("test", rows[50:])):
            with archive.open(f"mnist_all_rotation_normalized_float_{part}.amat", "w") as member:
                np.savetxt(member, table, fmt="%.6f", newline=" \n")
    server.replies["/rot.zip"] = [content.getvalue()]
    file = RemoteFile(
        "rot.zip", f"md5:{hashlib.md5(content.getvalue()).hexdigest()}", (server.url,)
    )
    info = replace(DATASETS["mnist-rot"], files=(file,), train=40, validation=10, test=30)
    monkeypatch.setitem(DATASETS, "mnist-rot", info)

    project.edit("name: digits", "name: mnist-rot")
    for stage in ("download", "prepare", "search", "report"):
        project.run(stage, "tiny")
    splits = prepared.read(project.root / "data/prepared/tiny.safetensors")
    check_splits(splits, info)
    np.testing.assert_allclose(splits.validation.images.reshape(10, -1), pixels[40:50], atol=1e-7)
    assert "Larochelle" in (project.root / "reports/tiny/index.html").read_text()


def test_affine_mnist_changes_size_and_place_and_keeps_the_ink(outside_data):
    info = replace(DATASETS["affine-mnist"], train=300, validation=50, test=100)
    splits = read_affine_mnist([outside_data / "mnist" / file.name for file in info.files], info)
    check_splits(splits, info)
    ink = splits.train.images[:, 0] / 255
    mass = ink.sum((1, 2))
    centres = ink.sum(1) @ (np.arange(40) - 19.5) / mass
    assert 2 < centres.std() < 3  # a shift of up to 4 pixels has 2.3
    assert np.log(mass).std() > 0.4  # upright digits have 0.35
    assert (mass - ink[:, 1:-1, 1:-1].sum((1, 2))).sum() < 0.002 * mass.sum()


def test_where_a_centred_digit_lies_tells_nothing_of_its_angle(outside_data):
    def offsets(name, reader):
        info = replace(DATASETS[name], train=300, validation=50, test=100)
        check_splits(
            splits := reader([outside_data / "mnist" / f.name for f in info.files], info), info
        )
        return np.hypot(
            *np.transpose([ndimage.center_of_mass(x[0]) for x in splits.train.images]) - 13.5
        )

    assert offsets("centred-mnist", read_centred_mnist).mean() < 0.02
    assert offsets("rotated-mnist", read_rotated_mnist).mean() > 0.5
