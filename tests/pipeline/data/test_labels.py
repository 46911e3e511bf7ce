"""Labels, splits, groups and copies, as people really write them."""

import io
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

from symnets.pipeline.data.own.preparation import prepare
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
LABELS = np.arange(60) % 2


def prepared(path):
    return prepare(list_source(path), None, (0, 0.2))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


@pytest.fixture
def sheet(tmp_path):
    for k, image in enumerate(IMAGES):
        save(tmp_path / f"{k}.png", image)

    def write(header, row, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes("\n".join([header, *map(row, range(60))]).encode(encoding))
        return tmp_path / "a.csv"

    return write


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return tmp_path / "a.npz"

    return write


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((names, "utf-8") for names in ("αβ", "жя", "猫犬", "àé", "±µ", ("Ã©", "é"))),
        *(("αβ", encoding) for encoding in ("utf-8-sig", "utf-16")),
        *((names, "cp1252") for names in ("àé", "±µ", "œ€")),
    ],
)
def test_text_is_read_as_it_was_written(sheet, names, encoding):
    listing = list_source(sheet("path,label", lambda k: f"{k}.png,{names[k % 2]}", encoding))
    assert listing.labels == list(names) * 30


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        (["# 1", "#2", "'NA", "'None"], ("#2", "# 1", "NA", "None"), ""),
        ("AaBb", ("A", "a", "B", "b"), "Kept apart"),
        ("EEEEEEEEEexx", ("E", "e", "x"), "Kept apart"),
        (["Cat", *["cat", "dog"] * 14], ("cat", "dog"), "'Cat' as 'cat'"),
        (["a  b", "a b", "é", "e\u0301"], ("a b", "é"), "'a  b' as 'a b'"),
        (["0.0", "1.0", "0", "1", "1e0", '"1,0"', "-0"], ("0", "1"), "'0.0' as '0'"),
        (["2.1", "2.10", "2.2", "2.20"], ("2.1", "2.2", "2.10", "2.20"), "they may be codes"),
    ],
)
def test_spellings_of_labels(sheet, labels, classes, note):
    _, info = prepared(sheet("label,path", lambda k: f"{labels[k % len(labels)]},{k}.png"))
    assert (info.classes, info.train + info.test) == (classes, 60)
    assert note in " ".join(info.notes)


def test_a_comment_is_passed_over_with_a_note(sheet):
    def row(k):
        return f"{k}.png,{k % 2}" + "\n# so far, so good, I think\n# gone.png,1" * (k == 9)

    listing = list_source(sheet("# path,label", row))
    assert (len(listing.items), listing.notes) == (
        60,
        ["Passed over, as a comment: line 12 and 1 more."],
    )


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("path,label", lambda k: f"{k}.png,{k / 97:.4f}", "look continuous"),
        ("path,label", lambda k: f"{k}.png,{20 + k * 2 // 3}", "look continuous"),
        (
            "label,path",
            lambda k: f"{'# ' * (k == 5)}{k % 2},{k}.png",
            "line 7: '# 1' may be a comment",
        ),
        (
            "path,label,notes",
            lambda k: f"{k}.png,{k % 2}," + '"' * (k in (3, 4)),
            "line 5: a quote is not closed",
        ),
        (
            "path,label,set",
            lambda k: f"{k}.png,{k % 2},{'train' if k else 'spare'}",
            "line 2: set 'spare'",
        ),
        (
            "path,label,set,phase",
            lambda k: (
                f"{k}.png,{k % 2},{'test' if k < 9 else 'train'},{'train' if k < 40 else 'test'}"
            ),
            "set and phase could each be the split",
        ),
    ],
)
def test_an_ambiguous_sheet_is_refused(sheet, header, row, message):
    with pytest.raises(UserError, match=message):
        prepared(sheet(header, row))


@pytest.mark.parametrize(
    ("title", "train", "test"),
    [
        ("set", "train", "test"),
        ("Data Split", "Training Set", "Testing Set"),
        ("Usage", "Training", "PrivateTest"),
        ("whatever", "TRAIN", "hold-out"),
        ("is_train", "True", "False"),
        ("isTest", "0", "1"),
    ],
)
@pytest.mark.parametrize("group", ["Patient Number", "subjectID", "participant_no"])
def test_columns_by_their_usual_names(sheet, title, train, test, group):
    header = f"path,label,{title},{group},fold"
    listing = list_source(
        sheet(header, lambda k: f"{k}.png,{k % 2},{train if k < 30 else test},{k // 6},{k % 5}")
    )
    assert listing.splits == ["train"] * 30 + ["test"] * 30
    assert len(set(listing.groups)) == 10


@pytest.mark.parametrize("spellings", [("P{}", "p{}"), ("{}", "{}.0")])
def test_a_group_is_one_however_it_is_spelt(sheet, spellings):
    splits, _ = prepared(
        sheet(
            "path,label,patient", lambda k: f"{k}.png,{k % 2},{spellings[k % 3 % 2].format(k // 6)}"
        )
    )
    assert np.unique(splits.clusters, return_counts=True)[1].tolist() == [6] * 8


def test_splits_in_the_paths_of_a_sheet(sheet, tmp_path):
    for name in ("train", "test"):
        (tmp_path / name).symlink_to(".")
    assert (
        prepared(sheet("path,label", lambda k: f"{'train' if k < 30 else 'test'}/{k}.png,{k % 2}"))[
            1
        ].test
        == 30
    )


def test_arrays_by_their_usual_names(npz):
    parts = {"train": slice(30), "test": slice(30, 60)}
    for images, labels in (
        ("x_{}", "y_{}"),
        ("{}ing_images", "{}ing_labels"),
        ("Images_{}", "Labels_{}"),
    ):
        arrays = {
            name.format(k): each[v]
            for k, v in parts.items()
            for name, each in ((images, IMAGES), (labels, LABELS))
        }
        assert prepared(npz(**arrays))[1].test == 30
    more = {"split": np.repeat(list(parts), 30), "patient_id": np.arange(60) // 6, "notes": [None]}
    splits, _ = prepared(npz(images=IMAGES, labels=LABELS, **more))
    assert np.bincount(splits.test_groups)[5:].tolist() == [6] * 5


def tree(root, place):
    for k, image in enumerate(IMAGES):
        save(root / place(k, ["cat", "dog"][k % 2]) / f"{k}.png", image)
    return root


@pytest.mark.parametrize(
    ("pattern", "train", "test"),
    [
        ("{split}/{label}", "training_set", "test_set"),
        ("{split}/{label}", "1 Train Data", "2 Test Data"),
        ("{split}/{label}", "train2017", "val2017"),
        ("{split}/{split}/{label}", "seg_train", "seg_test"),
        ("{label}/{split}", "Training", "Testing"),
        ("archive/{split}/images/{label}", "train", "test"),
        ("{split}/site{site}/{label}", "train", "test"),
        ("Batch {site}/{split}/{label}", "train", "test"),
    ],
)
def test_split_folders_are_used_and_never_classes(tmp_path, pattern, train, test):
    def place(k, label):
        return pattern.format(split=train if k < 30 else test, label=label, site=k % 3)

    _, info = prepared(tree(tmp_path, place))
    assert (info.classes, info.train, info.test) == (("cat", "dog"), 30, 30)


@pytest.mark.parametrize(
    "place",
    [
        lambda k, label: f"site{k % 3}/{label}",
        lambda k, label: f"site{k % 2}/{label}",
        lambda k, label: f"site{k // 30}/{label.title() if k >= 30 else label}",
        lambda k, label: f"Hospital {['North', 'South'][k // 30]}/{label}",
        lambda k, label: f"2024-0{k % 3 + 1}/{label}",
        lambda k, label: f"{label}/day {k % 3}",
        lambda k, label: f"{label}/{label} breed {k % 3}",
        lambda k, label: f"{label}/images",
        lambda k, label: f"{label}/{'extra' * (k > 50)}",
        lambda k, label: f"photos/{label}",
    ],
)
def test_other_folders_are_not_classes(tmp_path, place):
    assert prepared(tree(tmp_path, place))[1].classes == ("cat", "dog")


def test_a_class_may_be_called_train_within_a_split_and_folders_may_be_groups(tmp_path):
    tree(tmp_path / "a", lambda k, _: f"{'train' if k < 40 else 'test'}/{['train', 'bus'][k % 2]}")
    assert prepared(tmp_path / "a")[1].classes == ("bus", "train")
    splits, _ = prepared(tree(tmp_path / "b", lambda k, label: f"patient_{k // 6}/{label}"))
    assert np.unique(splits.test_groups, return_counts=True)[1].tolist() == [6, 6]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (
            lambda k, label: f"{['oslo', 'rome'][k // 30]}/{label}",
            "could be oslo, rome, or .* cat, dog",
        ),
        (lambda k, label: f"{['oslo', 'rome'][k // 30]}/{label * bool(k)}", "could be oslo, rome"),
        (lambda k, _: f"day{k % 2}/run{k % 3}", "could be day0, day1, or .* run0"),
        (lambda k, _: ["training_set", "test_set"][k // 30], "in no class folder"),
        (lambda k, label: f"{['train', 'test', 'spare'][k // 20]}/{label}", "spare lies beside"),
        (lambda k, label: f"{label}{'/a' * 60 * (k == 0)}", "nested deeper than the limit"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, place, message):
    with pytest.raises(UserError, match=message):
        prepared(tree(tmp_path, place))


def textures(count, *shape):
    noise = np.random.default_rng(0).normal(size=(count, *shape))
    smooth = gaussian_filter(noise, (0, 3, 3))
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("suffix", "shape"),
    [("png", (9, 9)), ("png", (91, 70)), ("jpg", (50, 45)), ("jpg", (301, 270))],
)
def test_turned_and_mirrored_copies_stay_in_one_split(tmp_path, suffix, shape):
    for k, image in enumerate(textures(28, *shape)):
        copy = np.asarray(Image.fromarray(image).transpose(k % 7))
        save(tmp_path / f"{k % 2}/{k}.{suffix}", image, quality=95)
        save(tmp_path / f"{k % 2}/{k} copy.{suffix}", np.dstack([copy] * 3))
    splits, _ = prepared(tmp_path)
    for groups in (splits.clusters, splits.test_groups):
        assert set(np.unique(groups, return_counts=True)[1]) == {2}


def test_a_turned_copy_of_a_test_image_does_not_train_and_two_labels_are_named(npz):
    train = np.concatenate([IMAGES[:40], IMAGES[40:42, ::-1], IMAGES[:1]])
    labels = np.r_[LABELS[:42], 1]
    _, info = prepared(
        npz(
            train_images=train,
            train_labels=labels,
            test_images=IMAGES[40:],
            test_labels=LABELS[40:],
        )
    )
    assert info.train == 41
    assert "two labels: train_0 ('0') and train_42 ('1')" in info.notes[0]
    assert "copies of validation or test images: train_40, train_41" in info.notes[1]


@pytest.mark.parametrize("kind", ["u1", "u2", "f8"])
def test_test_images_decide_nothing(tmp_path, kind):
    def trained_on(spoil):
        for k, image in enumerate(IMAGES[:30].astype(kind)):
            file = tmp_path / ("train" if k < 10 else "test") / str(k % 2) / f"{k}.tif"
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = image if k < 10 else spoil(image)
            tifffile.imwrite(file, pixels, photometric="rgb" if pixels.ndim == 3 else None)
        splits, info = prepared(tmp_path)
        return splits.train.images.tobytes(), info.levels, info.image_shape

    clean = trained_on(lambda image: image)
    assert (
        trained_on(lambda image: np.where(image == image.max(), 65535, image.astype("u2"))) == clean
    )
    assert trained_on(lambda image: np.dstack([image, image, image // 2]).repeat(2, 0)) == clean
    with pytest.raises(UserError, match="levels are 0 to 255"):
        trained_on(lambda image: 200 * image.astype("u2"))


def test_images_that_our_split_sends_to_test_decide_nothing(npz):
    images = IMAGES - 300.0
    splits, info = prepared(npz(images=images, labels=LABELS))
    (item,) = (k for k in range(60) if np.allclose(images[k], 255 * splits.test.images[0, 0] - 300))
    images[item] *= 1.2
    again, changed = prepared(npz(images=images, labels=LABELS))
    assert (again.train.images.tobytes(), changed.levels) == (
        splits.train.images.tobytes(),
        info.levels,
    )


@pytest.mark.parametrize(
    ("fourth", "options", "bands"),
    [("mask", {}, 3), ("mask", {"extrasamples": [0]}, 4), ("dim", {}, 4), ("noise", {}, 4)],
)
def test_a_fourth_band_is_alpha_only_if_the_file_says_so_and_it_is_a_mask(
    tmp_path, fourth, options, bands
):
    pixels = np.random.default_rng(0).integers(4096, size=(20, 8, 8, 4), dtype=np.uint16)
    pixels[..., 3] = {"mask": [0, *[65535] * 7], "dim": 9, "noise": pixels[..., 3]}[fourth]
    for k, image in enumerate(pixels):
        (tmp_path / str(k % 2)).mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"{k % 2}/{k}.tif", image, photometric="rgb", **options)
    splits, info = prepared(tmp_path)
    assert info.image_shape == (bands, 8, 8)
    seen = (4095 * splits.train.images[0, :3]).round().transpose(1, 2, 0)
    assert (seen[:, 1:] == pixels[:, :, 1:, :3]).all((1, 2, 3)).sum() == 1
    assert (splits.train.images[..., 0] == 0.5).all() == (bands == 3)


@pytest.mark.parametrize("bands", [2, 5, 13])
def test_any_number_of_bands_first_or_last(npz, bands):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, bands), dtype=np.uint8)
    last, _ = prepared(npz(images=images, labels=LABELS[:20]))
    first, info = prepared(npz(images=images.transpose(0, 3, 1, 2), labels=LABELS[:20]))
    assert (first.digest, info.image_shape) == (last.digest, (bands, 8, 8))
    with pytest.raises(UserError, match="could be first or last"):
        prepared(npz(images=np.zeros((20, 8, 8, 8)), labels=LABELS[:20]))


@pytest.mark.parametrize(
    ("key", "kind", "shape"),
    [
        ("images", "|u1", (10**6, 100, 100)),
        ("images", "<f8", (60, 10**9, 10**9)),
        ("labels", "<U0", (60, 10**11)),
    ],
)
def test_a_header_that_lies_is_refused(npz, key, kind, shape):
    path = npz(
        **{name: each for name, each in {"images": IMAGES, "labels": LABELS}.items() if name != key}
    )
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": kind, "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{key}.npy", header.getvalue() + bytes(100))
    with pytest.raises(UserError, match=f"a.npz: {key}: its header claims"):
        prepared(path)
