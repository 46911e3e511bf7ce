"""Copies are found from pixels alone, and images that merely look alike are not."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, shift

from symnets.images.decoding import decode
from symnets.images.duplicates import find_duplicates, match_known_images
from symnets.images.fingerprints import make_thumbnails


def make_surfaces(count, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, 80, 80))
    surfaces = sum(sigma * gaussian_filter(noise, (0, sigma, sigma)) for sigma in (1, 4))
    return (120 + 30 * surfaces / surfaces.std()).clip(0, 255).astype(np.uint8)


def search_images(images, labels=None):
    return find_duplicates([make_thumbnails(decode(image)) for image in images], labels)


def recompress_image(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(stream))


EDITS = {
    "as floats": lambda pixels: pixels / 255,
    "as colour": lambda pixels: Image.fromarray(pixels).convert("RGB"),
    "turned and recompressed": lambda pixels: recompress_image(np.rot90(pixels)),
    "resized": lambda pixels: Image.fromarray(pixels).resize((50, 50)),
    "darker": lambda pixels: pixels // 3,
    "gamma": lambda pixels: np.uint8(255 * (pixels / 255) ** 0.6),
    "16 bits": lambda pixels: pixels.astype("u2") * 9 + 300,
}


@pytest.mark.parametrize("name", EDITS)
def test_a_copy_joins_its_original_and_is_known_to_a_record(name):
    originals = make_surfaces(24)
    copies = [EDITS[name](pixels) for pixels in originals[:6]]
    assert search_images([*originals, *copies]).clusters.tolist() == [*range(24), *range(6)]
    queries = search_images([*copies, *make_surfaces(6, seed=1)]).fingerprints
    is_known = match_known_images(queries, search_images(originals).fingerprints)
    assert is_known.tolist() == [True] * 6 + [False] * 6


def test_exposures_with_their_own_crop_and_noise_are_one_cluster():
    generator = np.random.default_rng(0)
    exposures = [
        gain * surface[offset : offset + 76, 2:78] + generator.normal(0, 1, (76, 76))
        for surface in make_surfaces(12)
        for offset, gain in enumerate((0.5, 0.8, 1.1))
    ]
    clusters = search_images(np.uint8(np.clip(exposures, 0, 255))).clusters
    assert clusters.tolist() == np.arange(12).repeat(3).tolist()


def test_frames_of_a_fixed_camera_are_not_copies():
    frames = make_surfaces(1) + np.random.default_rng(0).normal(0, 4, (40, 80, 80))
    assert search_images(np.uint8(frames.clip(0, 255))).clusters.tolist() == list(range(40))


def test_drawings_with_one_outline_are_copies_only_if_their_tones_agree():
    generator, drawings = np.random.default_rng(0), np.zeros((20, 24, 24))
    for drawing in drawings:
        row, column = generator.integers(2, 10, 2)
        drawing[row : row + 9, column : column + 3] = drawing[row, column : column + 11] = 250
    first, second = (shift(drawings[0], offset, order=1) for offset in ((0.5, 0.45), (0.45, 0.5)))
    images = np.uint8([first, second, 0.6 * first, *drawings[1:]])
    clusters = search_images(images).clusters
    assert clusters[0] == clusters[2] != clusters[1]
