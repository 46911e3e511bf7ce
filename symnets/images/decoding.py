"""Read an image of any kind. A file's first bytes say which library does it, not its name."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from symnets.images.conventions import holds_bytes
from symnets.images.picture import (
    ANIMATION,
    MAX_PIXELS,
    ORIENTATION,
    Picture,
    check_size,
    opaque,
    upright,
)
from symnets.images.pillow_files import open_original

Source = str | PathLike[str] | NDArray[Any] | Image.Image
LazySource = Callable[[], Source]  # such as an item of a Dataset, which is loaded when it is needed

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".fits", ".fit", ".fts", ".fits.gz", ".fits.fz"),
)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FITS = (b"SIMPLE  =", b"\x1f\x8b")  # the second is gzip's
_DEEP = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_PNG_DEPTH = slice(24, 26)  # its bits, and its kind of colour, of which 0 is grey


def _of_image(image: Image.Image) -> Picture:
    image = ImageOps.exif_transpose(image)
    if image.mode not in _DEEP:
        base = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        image = image.convert(base + "A" * image.has_transparency_data)
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode in _DEEP and (transparent_value := image.info.get("transparency")) is not None:
        return Picture(pixels, np.uint8(255) * (pixels != transparent_value))
    return _of_samples(pixels)


def _of_array(array: NDArray[Any]) -> Picture:
    pixels = np.atleast_3d(array)
    check_size(*pixels.shape)
    if pixels.dtype == np.bool_:
        pixels = pixels * np.uint8(255)
    if pixels.shape[2] == 4 and pixels.dtype.kind in "uif":
        if pixels[..., 3].max() == 255 and holds_bytes(pixels):
            pixels = pixels.astype(np.uint8, copy=False)
        alpha = pixels[..., 3:]
        if pixels.dtype == np.uint8 or (alpha.min() >= 0 and alpha.max() == opaque(alpha)):
            return Picture(pixels[..., :3], alpha, doubtful=True, unmarked=True)
    return Picture(pixels)


def _of_samples(pixels: NDArray[Any]) -> Picture:
    """Grey or colour, each with or without alpha."""
    return (
        Picture(pixels[..., :-1], pixels[..., -1:])
        if pixels.shape[2] in (2, 4)
        else Picture(pixels)
    )


def _through_pillow(stream: BinaryIO, start: bytes, side: int | None) -> Picture:
    """From a stream: given a name, Pillow maps a plain TIFF to memory and garbles a turned one."""
    try:
        image = Image.open(stream)
    except Image.DecompressionBombError:
        raise ValueError(f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        raise ValueError("it is not an image") from None
    width, height = image.size
    check_size(height, width)
    # An MPO file is a photograph with previews, and `tiff` has checked a TIFF's other pages.
    if getattr(image, "is_animated", False) and image.format not in ("MPO", "TIFF", "PSD"):
        raise ValueError(ANIMATION)
    if image.format == "PNG" and start[_PNG_DEPTH] > b"\x10\0":  # Pillow would keep only 8 bits
        from imagecodecs import png_decode

        orientation = image.getexif().get(ORIENTATION, 1)
        stream.seek(0)
        return _of_samples(upright(png_decode(stream.read()), orientation))
    image.draft(None, (2 * side, 2 * side) if side else None)
    picture, shrunk = _of_image(image), round(width / image.width)
    turned = picture.pixels.shape[:2] != (image.height, image.width)
    extent = (width, height) if turned else (height, width)
    return replace(picture, extent=extent, shrunk=shrunk)


def _of_file(stream: BinaryIO, side: int | None) -> tuple[Picture, bool]:
    """The picture, and whether its format has a way to say that a pixel has no data."""
    start = stream.read(32)
    stream.seek(0)
    if start.startswith(_FITS):
        from symnets.images import fits

        return fits.read(stream), True
    if start.startswith(_TIFF):
        from symnets.images import tiff

        if found := tiff.read(stream):
            return found
    return _through_pillow(stream, start, side), False


def _of_encoded(
    source: str | PathLike[str] | Image.Image, side: int | None
) -> tuple[Picture, bool]:
    stream = open_original(source) if isinstance(source, Image.Image) else Path(source).open("rb")  # noqa: SIM115
    try:
        if stream is None:
            assert isinstance(source, Image.Image)
            return _of_image(source), False
        with stream:
            return _of_file(stream, side)
    except (ValueError, ImportError):
        raise
    except Exception as error:  # each codec has its own kinds, for a damaged file
        raise ValueError(str(error) or f"it is damaged ({error!r})") from None


def decode(source: Source | LazySource, side: int | None = None) -> Picture:
    """An array is (height, width), or has bands after those. A JPEG file may come smaller, but with
    twice `side` pixels at least. A fault in the image is a `ValueError`."""
    source = source() if callable(source) else source
    if isinstance(source, np.ndarray):
        picture, may_lack = _of_array(source), False
    else:
        picture, may_lack = _of_encoded(source, side)
    pixels = picture.pixels
    if pixels.dtype.kind not in "uif":
        raise ValueError(f"its values are {pixels.dtype}, not real numbers")
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        if not may_lack:
            raise ValueError("it has NaN or infinite pixels; write -9999 where there is no data")
        if not finite.any():
            raise ValueError("it has NaN or no data at every pixel")
        return replace(picture, pixels=np.where(finite, pixels, np.nan))
    return picture
