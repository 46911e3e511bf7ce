"""Pixels come back as they were written, and levels stand up to what cameras do."""

import gzip
import io
import warnings

import numpy as np
import pytest
import tifffile
import torch
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from imagecodecs import png_encode
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from torch import nn

from symnets.images import levels
from symnets.images.decoding import decode
from symnets.images.picture import Picture
from symnets.images.preprocessing import Preprocessing
from symnets.saved.predictor import Predictor

WHOLE = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("images") / "image"


def values(kind, *shape, seed=0):
    rng = np.random.default_rng(seed)
    if kind[0] == "f":
        return (1000 * rng.normal(size=shape)).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


shapes = st.tuples(st.integers(5, 40), st.integers(5, 40), st.sampled_from([1, 2, 3, 4, 5, 13]))


@settings(max_examples=300)
@given(
    st.sampled_from([*WHOLE, "f2", "f4", "f8"]),
    shapes,
    st.sampled_from(["contig", "separate"]),
    st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
            "tile": st.sampled_from([None, (16, 16)]),
            "bigtiff": st.booleans(),
            "metadata": st.sampled_from([None, {}]),
        }
    ),
    st.booleans(),
)
def test_a_tiff_of_any_type_and_layout_reads_back(file, kind, shape, planes, options, colour):
    pixels, bands = values(kind, *shape), shape[2]
    colour &= bands >= 3
    written = pixels.transpose(2, 0, 1) if planes == "separate" else pixels
    if bands > 1:
        options |= {"planarconfig": planes, "extrasamples": [0] * (bands - 1 - 2 * colour) or None}
    tifffile.imwrite(
        file, written.squeeze(), photometric="rgb" if colour else "minisblack", **options
    )
    picture = decode(file)
    assert_array_equal(picture.pixels, pixels, strict=True)
    assert picture.alpha is None


@given(st.sampled_from([*WHOLE, "f4", "f8"]), shapes, st.sampled_from(["first", "later", "gzip"]))
def test_a_fits_file_of_any_type_reads_back(file, kind, shape, way):
    pixels = values(kind, *shape)
    cube = pixels.transpose(2, 0, 1)
    parts = [fits.PrimaryHDU(cube[None])]
    if way == "later":
        parts = [
            fits.PrimaryHDU(),
            fits.ImageHDU(0 * cube, name="ERR"),
            fits.ImageHDU(cube, name="SCI"),
        ]
    fits.HDUList(parts).writeto(content := io.BytesIO())
    file.write_bytes(gzip.compress(content.getvalue()) if way == "gzip" else content.getvalue())
    assert_array_equal(decode(file).pixels, pixels)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_sixteen_bits_keep_their_values_beside_alpha(file, bands):
    pixels, opaque = values("u2", 6, 8, bands), bands % 2
    tiff = io.BytesIO()
    options = {
        "photometric": "rgb" if bands > 2 else "minisblack",
        "extrasamples": None if opaque else [2],
    }
    tifffile.imwrite(tiff, pixels.squeeze(), **options)
    for content in (png_encode(pixels.squeeze()), tiff.getvalue()):
        file.write_bytes(content)
        picture = decode(file)
        assert_array_equal(
            picture.pixels if opaque else np.dstack([picture.pixels, picture.alpha]), pixels
        )


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "I;16", "F"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_that_pillow_wrote_is_what_pillow_shows(file, mode, orientation):
    image, exif = Image.fromarray(values("u1", 6, 8, 4)), Image.Exif()
    exif[274] = orientation
    base = {"I;16": "L", "F": "L", "P": "RGB"}.get(mode)
    (image.convert(base) if base else image).convert(mode).save(file, "TIFF", exif=exif)
    with file.open("rb") as stream:
        shown = decode(ImageOps.exif_transpose(Image.open(stream)))
    assert_array_equal(decode(file).settled(False).pixels, shown.settled(False).pixels)


def test_bands_are_told_from_stacks_and_previews(file):
    pixels = values("u2", 20, 24, 6)
    planes = pixels.transpose(2, 0, 1)
    for written, options in (
        (pixels, {}),
        (planes, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (planes, {"ome": True, "metadata": {"axes": "CYX"}}),
    ):
        tifffile.imwrite(file, written, **options)
        assert_array_equal(decode(file).pixels, pixels)
    with tifffile.TiffWriter(file) as writer:
        writer.write(planes[0, ::4, ::4], subfiletype=1)
        writer.write(planes[0])
    assert_array_equal(decode(file).pixels, pixels[..., :1])
    for options in ({}, {"imagej": True, "metadata": {"axes": "ZYX"}}):
        tifffile.imwrite(file, planes, **options)
        with pytest.raises(ValueError, match="a stack"):
            decode(file)


def test_a_file_may_say_which_pixels_have_no_data(file):
    pixels = values("i2", 6, 8)
    pixels[0] = 1234
    tifffile.imwrite(file, pixels, extratags=[(42113, "s", 0, "1234")])
    assert np.isnan(decode(file).pixels).sum() == 8
    fits.writeto(file, np.where(pixels == 1234, np.nan, pixels), overwrite=True)
    planes = Preprocessing((1, 6, 8), levels.Levels((-32768,), (32767,)))(file)[0]
    assert_allclose(planes, (pixels != 1234) * (pixels + 32768.0) / 65535, atol=1e-6)


@pytest.mark.parametrize(
    "write", [tifffile.imwrite, lambda *given: fits.writeto(*given, overwrite=True)]
)
@pytest.mark.parametrize("keep", [10, 100, 3000])
def test_a_file_that_is_cut_short_is_refused(file, write, keep):
    write(file, values("i2", 64, 64))
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"\w"):
        decode(file)


def bars(count=40, thickness=1):
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 0.2, (count, 16, 16, 1))
    for image, row in zip(images, rng.integers(3, 12, count), strict=True):
        image[row : row + thickness, 2:14] = 1
    images[::2] = images[::2].swapaxes(1, 2)
    return images


def marked(images, where, value):
    images = images.copy()
    images[where] = value
    return images


def trained(images):
    found = levels.find([levels.sample_of(Picture(each), len(images)) for each in images])
    return Preprocessing((images.shape[3], 16, 16), found)


TWELVE = (4095 * bars()).astype("u2")
ONE, EACH, STRIP = np.s_[3, 0, 0], np.s_[:, 0, 0], np.s_[::2, :2]
SPOILT = {
    "tiny": 1e-3 * bars(),
    "beyond float32": 1e-50 * bars(),
    "huge": 1e30 * bars(),
    "offset": (30_000 + 1500 * bars()).astype("u2"),
    "an offset beyond float32": 1e9 + bars(),
    "negative": (1000 * bars() - 5000).astype("i2"),
    "saturated bars": (65535 * bars()).astype("u2"),
    "dark bytes": (40 * bars()).astype("u1"),
    "a hot pixel": marked(TWELVE, ONE, 65535),
    "a hot byte": marked((40 * bars()).astype("u1"), ONE, 255),
    "a stuck pixel": marked(TWELVE, EACH, 60_000 + np.arange(40)[:, None]),
    "a stuck cluster": marked(TWELVE, np.s_[:, :2, :2], 50_000),
    "a dead pixel": marked((30_000 + 1500 * bars()).astype("u2"), EACH, 0),
    "-9999": marked(bars(), STRIP, -9999),
    "-32768": marked(TWELVE.astype("i2"), STRIP, -32768),
    "65535": marked(TWELVE, STRIP, 65535),
    "0 beside an offset": marked((30_000 + 1500 * bars()).astype("u2"), STRIP, 0),
    "the least float": marked(bars().astype("f4"), STRIP, np.finfo("f4").min),
    "two marks and a hot pixel": marked(
        marked(marked(bars(), STRIP, -9999), np.s_[1::2, 0], 9999), ONE, 70
    ),
}


@pytest.mark.parametrize("name", SPOILT)
def test_levels_bring_out_the_same_bars(name):
    how = trained(SPOILT[name])
    planes, strays, _ = zip(*(how.process(decode(each)) for each in SPOILT[name]), strict=True)
    seen, clean = np.array(planes)[:, 0, 2:, 2:].ravel(), bars()[:, 2:, 2:].ravel()
    assert np.corrcoef(seen, clean)[0, 1] > 0.995
    assert np.ptp(seen) > 0.6
    assert name == "a stuck cluster" or not any(strays)


def test_small_bright_objects_are_not_taken_for_hot_pixels():
    noise = np.random.default_rng(0).uniform(0, 50, (40, 16, 16, 1))
    for spot in (np.s_[:, 5, 5], np.s_[::2, 5:7, 5:7]):
        assert trained(marked(noise, spot, 4000)).levels.white == (4095,)


def test_a_band_in_other_units_gets_levels_of_its_own():
    images = np.concatenate([4000 * bars(), 3000 * bars()], axis=3)
    assert trained(images).levels.white == (4095,)
    images[..., 1] /= 3e6
    assert_allclose(trained(images)(images[0])[1], bars()[0, ..., 0], atol=1e-3)


def predictor(shape, how=None):
    model = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 2))
    return Predictor(model, ("a", "b"), how or Preprocessing(shape))


@pytest.mark.parametrize("scale", [255, 63])
@pytest.mark.parametrize("kind", ["u1", "f4"])
def test_the_same_values_get_the_same_answer_in_any_type(scale, kind):
    images = (scale * bars()).astype("u1")
    predict = predictor(
        (1, 12, 12), Preprocessing((1, 12, 12), trained(images.astype(kind)).levels)
    )
    for other in ("u2", "i8", "f4", ">f8"):
        assert predict(images.astype(other) // 2) == predict(images // 2)


def test_floats_from_0_to_1_and_bytes_are_one_scale():
    images = (255 * bars()).astype("u1")
    for how in (trained(images), trained(bars())):
        assert_allclose(how(images[0] / 255), how(images[0]), atol=1e-6)


@pytest.mark.parametrize(
    ("train", "given", "ranges"),
    [
        (TWELVE, 16 * TWELVE, "to 65520, .* 0 to 4095"),
        (TWELVE, 16 * TWELVE[0], "to 65520, .* 0 to 4095"),
        (16 * TWELVE, TWELVE, "to 4095, .* 0 to 65535"),
        (TWELVE, 65535 * (bars() == 1), "to 65535, .* 0 to 4095"),
        (30_000 + TWELVE, TWELVE, "to 4095, .* 30000 to 34095"),
        ((255 * bars()).astype("u1"), TWELVE, "to 4095, .* 0 to 255"),
    ],
)
def test_images_on_another_scale_are_refused_with_both_ranges(train, given, ranges):
    with pytest.raises(ValueError, match=ranges):
        predictor((1, 16, 16), trained(train))(given)


def test_one_bright_object_gets_a_warning_and_a_hot_pixel_none():
    predict = predictor((1, 16, 16), trained(TWELVE))
    with pytest.warns(UserWarning, match="image 3: .* to 9000"):
        predict(marked(TWELVE, np.s_[3, :2, :2], 9000))
    with warnings.catch_warnings(action="error"):
        assert len(predict(marked(TWELVE, EACH, 65535))) == 40


@pytest.mark.parametrize("bands", [1, 3, 6])
@pytest.mark.parametrize("side", [12, 20])
def test_predict_takes_one_image_or_many_in_any_form(bands, side, tmp_path):
    predict, images = predictor((bands, 12, 12)), values("u1", 12, side, side, bands)
    expected, planes = predict(list(images)), torch.tensor(images).permute(0, 3, 1, 2)
    batches = [images, planes, planes.numpy(), planes / 1, *[images[..., 0]] * (bands == 1)]
    for batch in batches:
        assert predict(batch) == predict(iter(batch)) == expected
        assert predict(batch[0]) == [(expected[0][0], pytest.approx(expected[0][1]))]
    assert len(predict((planes[0] / 255).requires_grad_().bfloat16())) == 1
    if bands < 6:
        (picture := Image.fromarray(images[0].squeeze())).save(tmp_path / "a.png")
        assert predict(picture) == predict(tmp_path / "a.png") == predict(images[0])
    with pytest.raises(ValueError, match=r"shape \(12,\) is not an image"):
        predict(np.zeros(12))
