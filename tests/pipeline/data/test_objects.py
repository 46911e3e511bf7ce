"""NORB, on small files in its exact format, and COIL-20."""

import gzip
import hashlib
import re
import shutil
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from symnets.pipeline.catalogue import DATASETS, RemoteFile
from symnets.pipeline.data import coil, eth80, norb, prepared
from symnets.pipeline.errors import UserError

INFO = replace(DATASETS["norb"], train=42, validation=12, test=84)


def matrix(array, magic=None):
    magic = magic or {"uint8": 0x1E3D4C55, "int32": 0x1E3D4C54}[array.dtype.name]
    sizes = [*array.shape, 1, 1][: max(array.ndim, 3)]
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def fold(number, count=42):
    """The left image's grey level says which item it is, and the right one's which fold."""
    images = np.empty((count, 2, 108, 108), np.uint8)
    images[:, 0], images[:, 1] = np.arange(count)[:, None, None] % 256, 200 + number
    return images, np.arange(count, dtype=np.int32) % 6


def write(folder, contents):
    paths = [folder / file.name for file in INFO.files]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(gzip.compress(content, 1))
    return paths


def folds():
    return [matrix(array) for number in range(4) for array in fold(number)]


def test_the_published_label_file(outside_data):
    labels = norb.read_labels(next(outside_data.glob("smallnorb-*-training-cat.mat.gz")))
    assert np.array_equal(labels, np.arange(24_300) % 5)


def test_the_checksums_are_the_published_ones_of_the_folds_needed(outside_data):
    listed = {name: sha1 for sha1, name in map(str.split, (outside_data / "norb.sha1").open())}
    needed = sorted(name for name in listed if re.search(r"ing-0[12]-(dat|cat)", name))
    assert sorted((f.name, f.checksum) for f in INFO.files) == [
        (n, f"sha1:{listed[n]}") for n in needed
    ]


def test_shrinking_takes_the_mean_over_each_pixels_area():
    images = np.random.default_rng(0).integers(256, size=(2, 2, 108, 108), dtype=np.uint8)
    fine = images.repeat(4, axis=2).repeat(4, axis=3).reshape(2, 2, 48, 9, 48, 9)
    assert np.array_equal(norb.shrink(images, 48), fine.mean((3, 5)).round())


def test_a_fold_is_never_in_memory_at_full_size(tmp_path):
    contents = [*map(matrix, fold(0, 3000)), *folds()[2:]]
    paths = write(tmp_path, contents)
    tracemalloc.start()
    norb.read_norb(paths, replace(INFO, train=3000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.6 * len(contents[0])


@pytest.mark.parametrize(
    ("index", "content", "message"),
    [
        (0, matrix(fold(0)[0], 0x1E3D4C51), "magic number is 0x1e3d4c51, not NORB's 0x1e3d4c55"),
        (0, matrix(fold(0)[0])[:-1], "shorter than its header says"),
        (1, matrix(fold(0)[1])[:-1], "shorter than its header says"),
        (4, b"UL=\x1e", "shorter than its header says"),
        (2, matrix(fold(0, 41)[0]), "it has 41 images, but .* 42 labels"),
        (0, matrix(fold(0)[0][..., :96, :96]), r"shape \(2, 96, 96\), not \(2, 108, 108\)"),
        (1, matrix(fold(0)[1] + 1), "labels must lie from 0 to 5"),
    ],
    ids=["magic", "short images", "short labels", "short header", "lengths", "shape", "labels"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, index, content, message):
    contents = folds()
    contents[index] = content
    with pytest.raises(UserError, match=rf"{INFO.files[index].name}: .*{message}"):
        norb.read_norb(write(tmp_path, contents), INFO)


def test_norb_runs_every_stage_on_files_served_locally(project, server, monkeypatch):
    files = []
    for file, content in zip(INFO.files, map(gzip.compress, folds()), strict=True):
        server.replies[f"/{file.name}"] = [content]
        files.append(
            RemoteFile(file.name, f"sha1:{hashlib.sha1(content).hexdigest()}", (server.url,))
        )
    monkeypatch.setitem(DATASETS, "norb", replace(INFO, files=tuple(files)))
    project.edit("name: digits", "name: norb")
    project.edit(
        "grid: {lr: [0.1, 0.2],",
        "skip_misfits: true\n        grid: {layers: 2, crop: [24, 48], pool_size: [2, 4],",
    )
    project.edit("filter_size: [12], control_points: [4]", "layers: 2, crop: [24, 48]")

    plan = project.run("plan", "tiny")
    assert "1 left out with crop 24, pool_size 4 (filter_size_2: 6 is larger than the 4x4" in plan
    assert "18 trials" in plan
    for stage in ("download", "prepare", "search", "inspect", "report"):
        project.run(stage, "tiny")

    splits = prepared.read(project.root / "data/prepared/tiny.safetensors")
    assert splits.train.images.shape == (42, 2, 48, 48)
    assert splits.train.images[:, :, 0, 0].tolist() == [[k, 200] for k in range(42)]
    assert splits.validation.images[:, :, 0, 0].tolist() == [[k, 201] for k in range(12)]
    assert splits.test.images[:, :, 0, 0].tolist() == [
        [k, f] for f in (202, 203) for k in range(42)
    ]
    assert splits.test.labels.tolist() == [k % 6 for k in range(84)]
    page = (project.root / "reports/tiny/index.html").read_text()
    assert all(words in page for words in ("section 6.2", "about 4", "second-layer filter points"))


def test_coils_splits_are_at_least_15_degrees_apart():
    train, validation, test = (np.array(coil.views_of(part)) for part in coil.ARCS)
    for one, other in ((train, validation), (train, test), (validation, test)):
        apart = (one[:, None] - other) % 72
        assert 5 * np.minimum(apart, 72 - apart).min() >= 15


def test_coil_draws_no_training_pixel_from_another_splits_views(
    outside_data, monkeypatch, tmp_path
):
    path = shutil.copy(outside_data / "COIL20.mat", tmp_path)
    info = replace(DATASETS["coil"], train=600, validation=180, test=300)
    splits = coil.read_coil([path], info)
    assert splits.train.images.shape == (600, 1, 48, 48)
    assert np.bincount(splits.test.labels).tolist() == [15] * 20

    views = coil.scipy.io.loadmat(path)["X"].reshape(20, 72, -1)
    views[:, np.setdiff1d(range(72), coil.views_of("train"))] = 0
    monkeypatch.setattr(coil.scipy.io, "loadmat", lambda _: {"X": views})
    blanked = coil.read_coil([path], info)
    assert np.array_equal(blanked.train.images, splits.train.images)
    assert blanked.test.images.std() == 0


def test_eth80s_splits_have_their_own_objects_which_take_turns(tmp_path):
    """In a file of its shape, only one test object, the second cow, can be seen."""
    info = replace(DATASETS["eth80"], train=80, validation=32, test=96)
    images = np.zeros((8, 10, 41, 8, 8, 3), np.uint8)
    masks = np.zeros((8, 10, 41, 8, 8), np.uint8)
    images[2, 8], masks[2, 8, :, 2:6, 2:6] = 255, 255
    np.savez(tmp_path / "a.npz", images=images.reshape(-1, 8, 8, 3), masks=masks.reshape(-1, 8, 8))
    splits = eth80.read_eth80([tmp_path / "a.npz"], info)
    assert splits.train.images.std() == splits.validation.images.std() == 0
    seen = np.flatnonzero(splits.test.images[:, 0, 24, 24] > 200)
    assert (seen % info.test_views).tolist() == [2 * 3 + 1] * 4
    assert {info.classes[label] for label in splits.test.labels[seen]} == {"cow"}
