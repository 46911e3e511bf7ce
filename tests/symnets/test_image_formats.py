"""An image gives the same pixels by every route, or is refused with the cause."""

import copy
import io

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from imagecodecs import png_encode
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from symnets.images import levels
from symnets.images.decoding import decode
from symnets.images.picture import Picture
from symnets.images.preprocessing import Preprocessing

COLOUR = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
GREY, OTHER = COLOUR[..., 0], COLOUR[..., 1]
CHANNELS = COLOUR.transpose(2, 0, 1)
PREPROCESS = Preprocessing((3, 16, 16))
NORMALISATIONS = {
    "ImageNet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CLIP": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "Inception": (0.5, 0.5),
}


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("overshoot", [1.0001, 1.2, -0.1])
def test_an_overshoot_is_clipped_in_training_and_at_prediction(white, overshoot):
    clean = np.random.default_rng(0).uniform(0, white, (16, 16, 3))
    clean[0, 0] = white * np.clip(overshoot, 0, 1)
    spoilt = clean.copy()
    spoilt[0, 0] = white * overshoot
    assert_allclose(PREPROCESS(spoilt), PREPROCESS(clean), atol=1e-6)
    first, second = (levels.find([levels.sample_of(Picture(each), 1)]) for each in (clean, spoilt))
    assert first == second


@pytest.mark.parametrize("name", NORMALISATIONS)
def test_a_common_normalisation_is_undone(name):
    mean, std = map(np.float32, NORMALISATIONS[name])
    assert_array_equal(PREPROCESS((COLOUR / np.float32(255) - mean) / std), PREPROCESS(COLOUR))


def test_another_normalisation_is_refused_by_a_model_of_plain_images():
    with pytest.raises(ValueError, match="it looks normalised"):
        PREPROCESS((COLOUR / 255 - 0.31) / 0.17)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_an_rgba_array_gives_what_its_file_gives(tmp_path, scale):
    pixels = np.dstack([COLOUR, np.uint8(255) * (GREY > 60)])
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_allclose(PREPROCESS(pixels * scale), PREPROCESS(tmp_path / "a.png"), atol=0.003)


WRITERS = {
    "16-bit colour.png": lambda path: path.write_bytes(png_encode(COLOUR.astype("u2") * 16)),
    "channels.tif": lambda path: tifffile.imwrite(
        path, CHANNELS, imagej=True, metadata={"axes": "CYX"}
    ),
    "inverted.tif": lambda path: tifffile.imwrite(
        path, GREY.astype("u2") * 257, photometric="miniswhite"
    ),
    "photograph.avif": lambda path: Image.fromarray(COLOUR).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_pillow_image_gives_what_its_file_gives(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    for source in (path, io.BytesIO(path.read_bytes())):
        assert_array_equal(decode(Image.open(source)).pixels, decode(path).pixels)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "gif", "webp"])
def test_a_pillow_image_may_be_closed_or_copied(tmp_path, suffix):
    Image.fromarray(GREY).save(path := tmp_path / f"a.{suffix}")
    with Image.open(path) as image:
        image.load()
    for source in (image, copy.deepcopy(image)):
        assert_array_equal(decode(source).pixels, decode(path).pixels)


def test_a_pillow_image_that_was_edited_keeps_the_edit(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    (image := Image.open(tmp_path / "a.png")).paste(7, (0, 0, 16, 16))
    assert (decode(image).pixels == 7).all()


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero_at_any_depth(tmp_path, dtype):
    white = np.iinfo(dtype).max
    pixels = GREY.astype(dtype) * (white // 255)
    tifffile.imwrite(tmp_path / "a.tif", white - pixels, photometric="miniswhite")
    assert_array_equal(decode(tmp_path / "a.tif").pixels[..., 0], pixels)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_transparent_grey_value_is_alpha_at_any_depth(tmp_path, dtype):
    Image.fromarray(GREY.astype(dtype)).save(tmp_path / "a.png", transparency=int(GREY[0, 0]))
    assert_array_equal(decode(tmp_path / "a.png").alpha[..., 0] > 0, GREY[0, 0] != GREY)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_an_animation_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(GREY).save(path, save_all=True, append_images=[Image.fromarray(OTHER)])
    for source in (path, Image.open(path)):
        with pytest.raises(ValueError, match="animation"):
            decode(source)


def test_channels_with_display_palettes_are_bands(tmp_path):
    palette = np.outer([257, 0, 0], np.arange(256)).astype("u2")
    options = {"photometric": "palette", "colormap": palette, "metadata": {"axes": "CYX"}}
    tifffile.imwrite(tmp_path / "a.ome.tif", CHANNELS[:2], **options)
    assert_array_equal(decode(tmp_path / "a.ome.tif").pixels, COLOUR[..., :2])


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7])
def test_a_truncated_tiff_is_refused(tmp_path, kind, fraction):
    path, channels = tmp_path / "a.tif", np.tile(CHANNELS, (1, 4, 4))
    options = {kind: True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}
    tifffile.imwrite(path, channels, **options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"truncated|damaged"):
        decode(path)


def test_an_ome_tiff_that_lacks_one_of_its_files_is_refused(tmp_path):
    parts = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(2)
    )
    for index in range(2):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYCZT" SizeX="16" SizeY="16" SizeC="2" SizeZ="1" SizeT="1">'
            f"{parts}</Pixels></Image></OME>"
        )
        path = tmp_path / f"{index}.ome.tif"
        tifffile.imwrite(path, CHANNELS[index], description=description, metadata=None)
    assert_array_equal(decode(tmp_path / "0.ome.tif").pixels, COLOUR[..., :2])
    path.unlink()
    with pytest.raises(ValueError, match="OME metadata names is missing"):
        decode(tmp_path / "0.ome.tif")


def write_fits(path, extensions):
    hdus = [fits.ImageHDU(pixels, name=name) for name, pixels in extensions.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


@pytest.mark.parametrize(
    "extensions",
    [
        {"BEAM": OTHER[:5, :5], "SCI": GREY},
        {"PSF": OTHER, "CONTINUUM": GREY},
        {"VARIANCE": OTHER, "IMAGE": GREY, "SEGMAP": OTHER},
    ],
    ids="-".join,
)
def test_the_science_image_of_a_fits_file_is_read(tmp_path, extensions):
    assert_array_equal(decode(write_fits(tmp_path / "a.fits", extensions)).pixels[..., 0], GREY)


def test_fits_extensions_that_could_each_be_the_image_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"extensions \(KERNEL, FIELD\)"):
        decode(write_fits(tmp_path / "a.fits", {"KERNEL": OTHER[:5, :5], "FIELD": GREY}))
