"""Digests of an image, by which its duplicates are found. The image cannot be restored from them.

A record has these fields:

key        A hash of the pixels, which is the same under quarter turns and mirroring.
signature  A perceptual hash: the lowest 12x12 DCT coefficients of the local contrast at 16x16.
           Recompression, resizing and a change of exposure barely move it.
radius     The distance from the signature within which another image is a near-duplicate.
drawing    For a noise-free drawing on a flat background, a code for its size. Otherwise 0.
outline    For such a drawing, a hash of its foreground mask, which exposure does not change.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter, maximum_filter

from symnets.images import conventions
from symnets.images.picture import Picture, Pixels, opaque
from symnets.images.preprocessing import colourless

Fingerprints = NDArray[np.void]

_COARSE_SIDE, FREQUENCY_COUNT = 16, 12
FINE_SIDE, _MIN_FINE_SIDE = 64, 40
RECORD = np.dtype(
    [
        ("key", "V16"),
        ("signature", "i1", (FREQUENCY_COUNT, FREQUENCY_COUNT)),
        ("radius", "<f2"),
        ("drawing", "<u4"),
        ("outline", "<u4"),
    ]
)
_BATCH_SIZE = 4_096
_CONTRAST_FLOOR = 0.05  # of an image's mean contrast, so that flat regions stay flat
_MAX_TONE_COUNT = 256
_FAINT_LEVEL, _MAX_FAINT_FRACTION = 16, 0.15


@dataclass(frozen=True, slots=True)
class Thumbnails:
    """What is kept of a decoded image until its fingerprint is computed and compared."""

    key: bytes
    coarse: NDArray[np.float16]
    fine: NDArray[np.uint8] | None  # for registration. Small or sparse images have none
    drawing: int
    outline: int
    tones: NDArray[np.float16] | None  # of a drawing's foreground pixels
    is_sparse: bool  # most of its pixels have exactly the background's value


def list_orientations(pixels: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the eight quarter turns and mirrorings, over the first two axes."""
    turns = pixels, pixels.swapaxes(0, 1)
    return [each[::down, ::across] for each in turns for down in (1, -1) for across in (1, -1)]


def _hash_pixels(pixels: Pixels) -> bytes:
    """The same in all eight orientations. A few pixels choose the one to hash, unless they tie."""
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    step, views = max(1, min(pixels.shape[:2]) // 12), list_orientations(pixels)
    probes = [(view.shape, view[::step, ::step].tobytes()) for view in views]
    shape, _ = least = min(probes)
    chosen = (view for view, probe in zip(views, probes, strict=True) if probe == least)
    digest = min(hashlib.sha256(view.tobytes()).digest() for view in chosen)
    return hashlib.sha256(repr(shape).encode() + digest).digest()[:16]


def _canonicalise_pixels(picture: Picture) -> Pixels:
    """Return the same array for each way of writing one image, with any alpha as a last band."""
    pixels, alpha = conventions.denormalise_pixels(picture.pixels), picture.alpha
    if alpha is not None and (alpha != opaque(alpha)).any():
        is_data = picture.doubtful and alpha.dtype == pixels.dtype
        pixels = (
            np.dstack([pixels, alpha])
            if is_data or pixels.dtype != np.uint8
            else picture.settled(False).pixels
        )
    if (original := conventions.recover_unit_bytes(pixels)) is not None:
        pixels = original
    elif conventions.holds_bytes(pixels):
        pixels = pixels.astype(np.uint8, copy=False)
    return colourless(pixels)


def _to_grey(pixels: Pixels) -> NDArray[np.float32]:
    """Return the mean of the bands, scaled to 0..255 unless they are bytes."""
    if pixels.dtype == np.uint8:
        bands = (pixels[..., band].astype(np.float32) for band in range(pixels.shape[2]))
        return np.asarray(sum(bands) / pixels.shape[2], np.float32)  # `mean(2)` is far slower
    grey = (pixels / np.float64(pixels.shape[2])).sum(2)
    grey = np.nan_to_num(grey, nan=np.fmin.reduce(grey, None, initial=np.inf), posinf=0)
    return np.asarray(255 * ((grey - grey.min()) / (np.ptp(grey) or 1)), np.float32)


def _is_drawing(grey: NDArray[np.float32]) -> bool:
    """Return whether a sparse image has no noise or JPEG ringing around its objects. Independent
    drawings can be closer to each other than copies are."""
    is_foreground = grey != grey[0, 0]
    is_faint = maximum_filter(abs(grey - grey[0, 0]), 5)[is_foreground] <= _FAINT_LEVEL
    return bool(np.count_nonzero(is_faint) <= _MAX_FAINT_FRACTION * len(is_faint))


def _hash_outline(grey: NDArray[np.float32]) -> int:
    """Independent drawings often share a symmetric mask, so then the pixels themselves are
    hashed."""
    mask, *others = list_orientations(grey != grey[0, 0])
    is_symmetric = any(np.array_equal(mask, other) for other in others)
    return int.from_bytes(_hash_pixels(grey if is_symmetric else mask)[:4])


def _sample_tones(grey: NDArray[np.float32]) -> NDArray[np.float16]:
    """Return foreground values, from the same pixels of any drawing that has the same outline."""
    background = grey[0, 0]
    view = min(list_orientations(grey), key=lambda v: (v.shape, (v != background).tobytes()))
    values = view[view != background]
    return np.asarray(values[:: 1 + len(values) // _MAX_TONE_COUNT], np.float16)


def make_thumbnails(picture: Picture) -> Thumbnails:
    pixels = _canonicalise_pixels(picture)
    grey = _to_grey(pixels)
    # A JPEG that is decoded smaller fills only part of its last pixel.
    height, width = (
        min(size / picture.shrunk, length)
        for size, length in zip(picture.size, grey.shape, strict=True)
    )
    image = Image.fromarray(grey)

    def resize_image(side: int) -> NDArray[np.float32]:
        resized = np.asarray(
            image.resize((side, side), Image.Resampling.BILINEAR, (0, 0, width, height))
        )
        return np.asarray((resized - resized.min()) / max(1e-2, np.ptp(resized)))

    short_side, long_side = sorted(picture.size)
    is_sparse = bool(2 * np.count_nonzero(grey == grey[0, 0]) > grey.size)
    drawing = (short_side * 65_521 + long_side) % 2**32 if is_sparse and _is_drawing(grey) else 0
    outline = _hash_outline(grey) if drawing else 0
    has_fine = short_side >= _MIN_FINE_SIDE and not is_sparse
    fine = (255 * resize_image(FINE_SIDE)).round().astype(np.uint8) if has_fine else None
    return Thumbnails(
        _hash_pixels(pixels),
        resize_image(_COARSE_SIDE).astype(np.float16),
        fine,
        drawing,
        outline,
        _sample_tones(grey) if drawing else None,
        is_sparse,
    )


def normalise_contrast(images: NDArray[Any], sigma: float) -> NDArray[np.float32]:
    """Return the detail of (..., height, width), divided by its local magnitude. So faint detail
    counts as much as strong, and exposure does not count."""
    values, axes = images.astype(np.float32), (-2, -1)
    detail = values - gaussian_filter(values, sigma, axes=axes)
    magnitude = np.sqrt(gaussian_filter(detail**2, 2 * sigma, axes=axes))
    floor = _CONTRAST_FLOOR * detail.std(axes, keepdims=True) + 1e-6
    return np.asarray(detail / (magnitude + floor))


def compute_fingerprints(thumbnails: Sequence[Thumbnails]) -> Fingerprints:
    """Return a record for each image. Its radius is 0 until `duplicates` has set it."""
    records = np.zeros(len(thumbnails), RECORD)
    records["key"] = [each.key for each in thumbnails]
    records["drawing"] = [each.drawing for each in thumbnails]
    records["outline"] = [each.outline for each in thumbnails]
    for start in range(0, len(thumbnails), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        detail = normalise_contrast(np.stack([each.coarse for each in thumbnails[batch]]), 1)
        spectra = dctn(detail, axes=(1, 2), norm="ortho")[:, :FREQUENCY_COUNT, :FREQUENCY_COUNT]
        spectra[:, 0, 0] = 0
        largest = abs(spectra).max((1, 2), keepdims=True).clip(min=1e-3)
        records["signature"][batch] = (127 * spectra / largest).round()
    return records
