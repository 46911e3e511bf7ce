"""The ways in which libraries write an 8-bit image as floats: in 0..1, or normalised."""

import numpy as np

from symnets.images.picture import Pixels

# The mean and std of ImageNet's, CLIP's and Inception's normalisation.
_NORMALISATIONS = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    ((0.5,), (0.5,)),
)
_ROUNDING_TOLERANCE = 0.002  # in grey levels
_MIN_DISTINCT_VALUES = 8  # for it to be no coincidence that all of them are whole grey levels
_MAX_OVERSHOOT, _MAX_MEAN_OVERSHOOT = 0.5, 0.015  # as fractions of the range
_MAX_NORMALISED_VALUE, _MAX_BRIGHT_NORMALISED_VALUE = 32, 3


def holds_bytes(pixels: Pixels) -> bool:
    """Whole numbers from 0 to 255, in whatever type."""
    if pixels.dtype == np.uint8:
        return True
    whole = pixels.dtype.kind != "f" or (
        pixels.flat[0] % 1 == 0 and (pixels == pixels.round()).all()
    )
    return bool(whole and pixels.min() >= 0 and pixels.max() <= 255)


def is_within_range(pixels: Pixels, white: float) -> bool:
    """Return whether the values lie in 0..`white`, apart from the slight overshoot that bicubic
    resampling or rounding gives. NaN is ignored."""
    low, high = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))
    if low >= 0 and high <= white:
        return True
    if not max(-low, high - white) <= _MAX_OVERSHOOT * white:
        return False
    return bool(np.nanmean(abs(pixels - pixels.clip(0, white))) <= _MAX_MEAN_OVERSHOOT * white)


def _invert_normalisation(
    pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]
) -> Pixels | None:
    if pixels.dtype.kind != "f" or len(mean) not in (1, pixels.shape[2]):
        return None
    for part in (pixels[len(pixels) // 2], pixels):  # one row rules out most images
        with np.errstate(over="ignore", invalid="ignore"):
            levels = 255 * (part * np.array(std, np.float32) + np.array(mean, np.float32))
            if not abs(levels - levels.round().clip(0, 255)).max() <= _ROUNDING_TOLERANCE:
                return None
    return np.asarray(levels.round(), np.uint8)


def _has_many_values(pixels: Pixels) -> bool:
    return int(np.count_nonzero(np.bincount(pixels.ravel()))) >= _MIN_DISTINCT_VALUES


def recover_unit_bytes(pixels: Pixels) -> Pixels | None:
    """Return the bytes that give `pixels` when divided by 255, if there are any."""
    return _invert_normalisation(pixels, (0,), (1,))


def is_scaled_from_bytes(pixels: Pixels) -> bool:
    original = recover_unit_bytes(pixels)
    return original is not None and _has_many_values(original)


def denormalise_pixels(pixels: Pixels) -> Pixels:
    """Return the 8-bit image that a common normalisation maps exactly to `pixels`, or else
    `pixels` as they are."""
    for mean, std in _NORMALISATIONS:
        original = _invert_normalisation(pixels, mean, std)
        if original is not None and (
            pixels.min() < 0 or pixels.max() > 1 or _has_many_values(original)
        ):
            return original
    return pixels


def check_not_normalised(pixels: Pixels) -> None:
    """Reject floats that are neither in 0..1 nor on the scale of bytes. As bytes they are black."""
    if pixels.dtype.kind != "f" or is_within_range(pixels, 1) or holds_bytes(pixels):
        return
    low, high = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))
    limit = _MAX_NORMALISED_VALUE if low < -_MAX_OVERSHOOT / 2 else _MAX_BRIGHT_NORMALISED_VALUE
    if max(-low, high) <= limit:
        raise ValueError(
            f"its values run from {low:.3g} to {high:.3g}, so it looks normalised, but the "
            "training images' levels are 0 to 1, or 0 to 255; remove the normalisation, such as "
            "`Normalize`"
        )
