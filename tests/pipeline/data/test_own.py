"""A user's images, as people have them."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from symnets.images.decoding import decode
from symnets.images.preprocessing import Preprocessing
from symnets.pipeline.data.own.preparation import prepare
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_noise_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def noise(*shape, top=256, kind=np.uint8):
    return RNG.integers(top, size=shape or (12, 12)).astype(kind)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def prepared(path, validation=0.0, size=None, group=None):
    return prepare(list_source(path, group=group), size, (validation, 0.2))


def same(one, other):
    assert one[1].classes == other[1].classes
    for name, array in replace(one[0], names=None).arrays().items():
        np.testing.assert_array_equal(array, other[0].arrays()[name], name)


@pytest.fixture
def folder(tmp_path):
    for label in ("cat", "dög"):
        for number in range(10):
            save(tmp_path / "images" / label / f"{number}.png", noise())
    return tmp_path / "images"


def rows_of(folder):
    return [(f"images/{label}/{k}.png", label) for label in ("cat", "dög") for k in range(10)]


def test_every_kind_of_source_gives_the_same_arrays(folder):
    clean, rows = prepared(folder), rows_of(folder)
    assert (clean[1].train, clean[1].test, clean[1].classes) == (16, 4, ("cat", "dög"))
    images = np.stack([np.asarray(Image.open(folder.parent / path)) for path, _ in rows])
    words, numbers = [label for _, label in rows], np.arange(20) // 10
    for arrays in (
        {"images": images, "labels": words},
        {"images": images[:, None], "labels": numbers[:, None] * 1.0, "classes": ["cat", "dög"]},
        {
            "Images": images[..., None].repeat(3, -1),
            "labels": np.eye(2)[numbers],
            "classes": ["cat", "dög"],
        },
    ):
        np.savez(folder.parent / "a.npz", **arrays)
        same(prepared(folder.parent / "a.npz"), clean)


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path,label\n", "{},{}\n", "utf-8"),
        ("My images;;\r\n;;\r\nFile Name;notes;Class\r\n", "{};a, b;{}\r\n;;\r\n", "cp1252"),
        ("LABEL\tPATH\n", "{1} \t {0}\n\n", "utf-16"),
        ('sep=,\n"image","label"\n', '"{}","{}"\r', "utf-8-sig"),
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(folder, header, row, encoding):
    rows = [
        (path.replace("/", "\\") if ";" in row else path, label) for path, label in rows_of(folder)
    ]
    rows[-1] = rows[-1][0], "DÖG"
    sheet = folder.parent / "list.CSV"
    sheet.write_bytes((header + "".join(row.format(*each) for each in rows)).encode(encoding))
    found = prepared(sheet)
    same(found, prepared(folder))
    assert found[1].notes == ("Read the label 'DÖG' as 'dög'.",)


def test_litter_is_passed_over_and_other_files_are_mentioned(folder):
    clean = prepared(folder)
    for name in (
        ".DS_Store",
        "cat/._0.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/0.png",
        "cat/notes.txt",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("litter")
    (folder / "cat/3.png").rename(folder / "cat/3.PNG")
    found = prepared(folder)
    same(found, clean)
    assert found[1].notes == (f"Passed over, as not images: {folder}/cat/notes.txt.",)


def deep_png(path, pixels):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
    return path


def test_files_decode_to_what_they_show(tmp_path):
    grey, deep, colour = (
        noise(6, 8),
        noise(6, 8, top=4096, kind=np.uint16),
        noise(6, 8, 3, top=4096, kind=np.uint16),
    )
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    cases = {
        save(tmp_path / "exif.png", grey, exif=exif): np.rot90(grey, -1),
        save(tmp_path / "exif.tif", grey, exif=exif): np.rot90(grey, -1),
        save(tmp_path / "deep.png", deep): deep,
        save(tmp_path / "deep.tif", deep, compression="tiff_lzw"): deep,
        save(tmp_path / "float.tif", deep / np.float32(7)): deep / np.float32(7),
        deep_png(tmp_path / "colour.png", colour): colour,
        save(tmp_path / "bits.png", grey > 127): 255 * (grey > 127),
        save(tmp_path / "ink.png", np.dstack([0 * grey, 255 * (grey > 127).astype(np.uint8)])): 128
        * (grey <= 127),
    }
    for path, expected in cases.items():
        np.testing.assert_array_equal(
            decode(path).settled(False).pixels.squeeze(), expected, path.name
        )
    photo = save(
        tmp_path / "photo.jpg", np.kron(grey[:2, :3], np.ones((80, 80), np.uint8)), exif=exif
    )
    seen = Preprocessing((1, 30, 20))(photo)[0, 5::10, 5::10]
    assert seen == pytest.approx(np.rot90(grey[:2, :3], -1) / 255, abs=0.02)


def test_mixed_images_get_one_form_and_a_saved_model_sees_the_same(folder):
    save(folder / "cat/0.png", noise(40, 20, 3))
    save(folder / "cat/1.png", noise(12, 12, 4))
    save(folder / "cat/2.png", noise(top=4096, kind=np.uint16))
    splits, info = prepared(folder)
    assert (info.image_shape, str(info.levels)) == ((3, 12, 12), "0 to 4095")
    arrays = np.concatenate([splits.train.images, splits.test.images])
    for file in folder.glob("cat/*"):
        assert (Preprocessing(info.image_shape, info.levels)(file) == arrays).all((1, 2, 3)).any()
    tall = Preprocessing((3, 12, 12))(folder / "cat/0.png")
    assert np.ptp(tall[0, :, :3]) == 0 < np.ptp(tall[0, :, 3])


def test_groups_and_copies_never_straddle_splits(tmp_path):
    images, groups = noise(300, 8, 8), RNG.integers(60, size=300)
    images[290:], labels = images[:10], RNG.integers(3, size=300)
    np.savez(tmp_path / "a.npz", images=images, labels=labels, patients=groups)
    keys = {}
    for image, group in zip(images, groups, strict=True):
        keys.setdefault(image.tobytes(), set()).update({image.tobytes(), group})

    def held(split):
        return set().union(*(keys[image.tobytes()] for image in split.images))

    splits, _ = prepared(tmp_path / "a.npz", 0.2, group="patients")
    train, validation, test = map(held, (splits.train, splits.validation, splits.test))
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    assert 40 <= len(splits.test.labels) <= 80
    carved, _ = prepared(tmp_path / "a.npz", group="patients")
    for size in (30, 200):
        train, validation = carved.subset(size, seed=1)
        assert len(train.labels) + len(validation.labels) == size
        assert 0.1 * size <= len(validation.labels) <= 0.3 * size
        assert not held(train) & held(validation)


def test_a_sources_own_splits_are_kept_less_any_leak(tmp_path):
    parts = {name: noise(count, 8, 8) for name, count in (("train", 12), ("val", 4), ("test", 6))}
    parts["train"][0] = parts["test"][0]
    arrays = {f"{k}_images": v for k, v in parts.items()}
    arrays |= {f"{k}_labels": np.arange(len(v))[:, None] % 2 for k, v in parts.items()}
    np.savez(tmp_path / "medmnist.npz", **arrays)
    for name, images in parts.items():
        for number, image in enumerate(images):
            save(tmp_path / "f" / name.title() / str(number % 2) / f"{number}.png", image)
    for source in ("medmnist.npz", "f"):
        _, info = prepared(tmp_path / source)
        assert (info.train, info.validation, info.test) == (11, 4, 6)
        assert "Left out, as copies" in info.notes[0]


def test_a_class_may_be_called_train(folder):
    (folder / "cat").rename(folder / "train")
    assert prepared(folder)[1].classes == ("dög", "train")


def _sheet(folder, text):
    (folder.parent / "a.csv").write_text(text)
    return folder.parent / "a.csv"


def _arrays(folder, **arrays):
    np.savez(
        folder.parent / "a.npz", **{"images": noise(20, 8, 8), "labels": np.arange(20) % 2} | arrays
    )
    return folder.parent / "a.npz"


def _cut(file, keep):
    file.write_bytes(file.read_bytes()[:keep])
    return file


def _huge(file):
    header = b"IHDR" + struct.pack(">IIBBBBB", 40_000, 40_000, 8, 0, 0, 0, 0)
    content = file.read_bytes()
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def _stack(file):
    Image.fromarray(noise()).save(file, save_all=True, append_images=[Image.fromarray(noise())])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: _cut(f / "cat/3.png", 0) and f, r"cat/3.png: it is not an image"),
        (lambda f: _cut(f / "cat/3.png", 90) and f, r"cat/3.png: .*truncated"),
        (lambda f: _huge(f / "cat/3.png") or f, r"cat/3.png: it has more pixels than the limit"),
        (lambda f: _stack(f / "cat/z.tif") or f, r"cat/z.tif: it is a stack"),
        (lambda f: save(f / "cat/n.tif", np.full((4, 4), np.nan, "f")) and f, "n.tif: it has NaN"),
        (lambda f: save(f / "loose.png", noise()) and f, "loose.png: in no class folder"),
        (lambda f: (f / "cat/loop").symlink_to(f) or f, "leads back to a folder above"),
        (lambda f: f / "cat", "in no class folder"),
        (lambda f: f / "nowhere", "nowhere: no such file or folder"),
        (lambda f: _sheet(f, "path,label\nimages/no.png,a"), r"no such file: .*no.png \(line 2\)"),
        (lambda f: _sheet(f, "path,label\nimages/cat/1.png,"), "no image has a label"),
        (lambda f: _sheet(f, "path,kind\na.png,b"), "no column label"),
        (lambda f: _sheet(f, "path,label,patient,specimen\na,b,c,d"), "name one with --group"),
        (lambda f: _sheet(f, "path,label,split\na,b,spare"), "split 'spare' must be train, val or"),
        (
            lambda f: _sheet(
                f, "path,label,split,patient\nimages/cat/1.png,a,train,p\nimages/cat/2.png,b,test,p"
            ),
            "group 'p' is in both train and test",
        ),
        (lambda f: _arrays(f, labels=np.array([None] * 20)), "labels needs pickle"),
        (
            lambda f: _arrays(
                f, images=np.where(np.arange(20) == 7, np.nan, 0)[:, None, None] + noise(8, 8)
            ),
            "image 7: it has NaN",
        ),
        (lambda f: _arrays(f, labels=np.arange(19)), "one value for each of 20"),
        (lambda f: _arrays(f, labels=[np.nan] * 20), "no image has a label"),
        (lambda f: _arrays(f, labels=[1] * 20), "from 2 to 10,000 classes"),
        (lambda f: _arrays(f, images=noise(20, 64)), "must be numbers of shape"),
        (lambda f: _cut(_arrays(f), 200), "not a whole .npz"),
    ],
)
def test_bad_data_is_named(folder, spoil, message):
    with pytest.raises(UserError, match=message):
        prepared(spoil(folder))


def test_too_many_images_or_bytes_are_refused_before_all_are_read(folder, monkeypatch):
    monkeypatch.setattr("symnets.pipeline.data.own.preparation.make_thumbnails", None)
    monkeypatch.setattr("symnets.pipeline.data.own.preparation.MAX_BYTES", 100)
    with pytest.raises(UserError, match="set a smaller size"):
        prepared(folder)
    monkeypatch.setattr("symnets.pipeline.data.own.listing.MAX_IMAGES", 19)
    with pytest.raises(UserError, match="more images than the limit of 19"):
        prepared(folder)


@pytest.mark.parametrize("top", [0.001, 0.3, 1.02, 16, 200, 4000])
def test_floats_of_any_range_come_out_bright(folder, top):
    splits, info = prepared(_arrays(folder, images=RNG.uniform(0, top, (20, 8, 8, 4))))
    assert info.image_shape == (4, 8, 8)
    assert splits.train.images.min() < 0.01 < 0.75 < splits.train.images.max() <= 1


def test_a_model_of_bytes_takes_arrays_with_alpha():
    ink = np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)
    assert Preprocessing((1, 1, 2))(ink).ravel() == pytest.approx([0, 0.5], 0.01)
