"""TIFF files, through tifffile."""

import math
import struct
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from symnets.images.picture import (
    ORIENTATION,
    STACK,
    Picture,
    Pixels,
    band_axis,
    check_size,
    opaque,
    upright,
    without,
)

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_NO_DATA = 42113  # GDAL's tag


def _main_series(file: Any) -> Any:
    """Smaller ones are previews, and masks are no images."""
    shown = [series for series in file.series if not series.keyframe.is_mask]
    areas = [series.keyframe.imagelength * series.keyframe.imagewidth for series in shown]
    if not shown:
        raise ValueError("it holds no image")
    if areas.count(max(areas)) > 1:
        raise ValueError(STACK)
    return shown[areas.index(max(areas))]


def _layout(series: Any) -> tuple[list[int], int]:
    """The shape on three axes, and which of them holds the bands."""
    named = [(a, n) for a, n in zip(series.axes, series.shape, strict=True) if n > 1 or a in "YX"]
    axes, shape = "".join(axis for axis, _ in named), [length for _, length in named]
    if axes == "YX":
        return [*shape, 1], 2
    if axes in ("YXS", "YXC", "SYX", "CYX"):
        return shape, 2 * axes.startswith("YX")
    # Given (height, width, bands) and told nothing, tifffile writes a page for each row.
    if axes == "QYX" and band_axis(shape) == 2 and shape[2] < min(shape[:2]):
        return shape, 2
    raise ValueError(STACK)


def _split_alpha(pixels: Pixels, page: Any) -> tuple[Pixels, Pixels | None]:
    extra = list(page.extrasamples)
    marked = [k for k, kind in enumerate(extra) if kind != EXTRASAMPLE.UNSPECIFIED]
    if not marked or pixels.shape[2] <= len(extra):
        return pixels, None
    band = pixels.shape[2] - len(extra) + marked[0]
    colour, alpha = np.delete(pixels, band, 2), pixels[..., band, None]
    if extra[marked[0]] == EXTRASAMPLE.ASSOCALPHA:  # the colour was multiplied by it
        whole = colour / np.where(alpha > 0, alpha / opaque(alpha), 1)
        whole = whole if colour.dtype.kind == "f" else whole.round().clip(max=opaque(alpha))
        colour = whole.astype(colour.dtype)
    return colour, alpha


def _check_complete(file: Any, series: Any) -> None:
    """tifffile fills a missing page with zeros, and reads a file that is cut short as one of fewer
    pages. Either would lose channels."""
    if any(page is None for page in series.pages):
        raise ValueError("it is truncated, or a file that its OME metadata names is missing")
    declared_count = (file.imagej_metadata or {}).get("images", 0) if file.is_imagej else 0
    is_short = declared_count * series.keyframe.size > sum(each.size for each in file.series)
    for page in series.pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        is_short = is_short or max(ends, default=0) > page.parent.filehandle.size
    if is_short or _has_dangling_page(file):
        raise ValueError("it is truncated")


def _has_dangling_page(file: Any) -> bool:
    """Return whether the last readable page links to one beyond the end of the file."""
    handle, position = file.filehandle, file.pages.next_page_offset
    handle.seek(position)
    content = handle.read(file.tiff.offsetsize)
    if len(content) < file.tiff.offsetsize:
        return False
    return bool(struct.unpack(file.tiff.offsetformat, content)[0] >= handle.size)


def _get_white_level(pixels: Pixels, page: Any) -> float:
    """Return the value from which a MINISWHITE image is subtracted to give brightness."""
    if pixels.dtype.kind == "u":
        return 255 if pixels.dtype == np.uint8 else 2 ** int(np.max(page.bitspersample)) - 1
    return -1 if pixels.dtype.kind == "i" else 1


def _picture(file: Any) -> tuple[Picture, bool] | None:
    series = _main_series(file)
    page, (shape, bands) = series.keyframe, _layout(series)
    check_size(*(shape if bands else (*shape[1:], shape[0])))
    colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    _check_complete(file, series)
    # A microscope's palette is only the colour in which a channel is displayed.
    is_channel = page.photometric == PHOTOMETRIC.PALETTE and (
        shape[bands] > 1 or page.bitspersample > 8
    )
    if page.photometric not in _PLAIN and not colour and not is_channel:
        if shape[bands] > page.samplesperpixel:
            raise ValueError(STACK)
        return None
    pixels = np.moveaxis(series.asarray(maxworkers=1).reshape(shape), bands, 2)
    pixels = upright(pixels, page.tags.valueof(ORIENTATION, 1))
    if pixels.dtype in (np.bool_, np.uint8) and np.max(page.bitspersample) < 8:
        pixels = (pixels * (255 / (2 ** np.array(page.bitspersample) - 1))).round().astype(np.uint8)
    pixels, alpha = _split_alpha(pixels, page)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    white = _get_white_level(pixels, page) if is_inverted else None
    inverted_at = None if pixels.dtype == np.uint8 else white
    no_data = float(page.tags.valueof(_NO_DATA, "inf").replace(",", "."))
    if math.isfinite(no_data) and pixels.dtype != np.uint8:
        pixels = without(pixels, no_data)
    pixels = pixels if white is None else white - pixels
    doubtful = pixels.shape[2] == 3 and tuple(page.extrasamples) == (EXTRASAMPLE.UNASSALPHA,)
    return Picture(pixels, alpha, doubtful, inverted_at=inverted_at), _NO_DATA in page.tags


def read(stream: BinaryIO) -> tuple[Picture, bool] | None:
    """The picture, and whether it may lack data. `None` if it needs a palette or a conversion of
    colours, as from CMYK, which Pillow does."""
    with tifffile.TiffFile(stream) as file:
        return _picture(file)
