"""Find the file that a Pillow image was opened from.

Pillow reads only the first page of a stack and only 8 bits of a 16-bit colour PNG. So an unchanged
image is decoded from its file, and gives what its path gives.
"""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeGuard

from PIL import Image, ImageFile


def _is_opened(image: Image.Image) -> TypeGuard[ImageFile.ImageFile]:
    """Return whether `Image.open` gave it, and it is at its first frame. An unpickled image has
    that class, but no file."""
    return isinstance(image, ImageFile.ImageFile) and hasattr(image, "fp") and not image.tell()


def _is_unchanged(image: ImageFile.ImageFile, original: Image.Image) -> bool:
    """Methods such as `paste` and `thumbnail` change an image in place, after loading it."""
    is_loaded = image._im is not None
    if is_loaded:
        original.load()
    if (original.size, original.mode) != (image.size, image.mode):
        return False
    return not is_loaded or (
        original.tobytes() == image.tobytes()
        and original.getpalette() == image.getpalette()
        and original.getexif() == image.getexif()
    )


def find_original_path(image: Image.Image) -> Path | None:
    """Return the path of the file that holds `image` as it is now, if there is one."""
    if not _is_opened(image) or not image.filename:
        return None
    path = Path(os.fsdecode(image.filename))
    with suppress(OSError, ValueError), Image.open(path) as original:
        # The path may have been written again, or be relative to another directory.
        is_same_file = image.fp is None or os.path.samestat(
            os.fstat(image.fp.fileno()), path.stat()
        )
        if is_same_file and _is_unchanged(image, original):
            return path
    return None


def open_original(image: Image.Image) -> BinaryIO | None:
    """Return a new stream of the encoded bytes that hold `image` as it is now, if there are any."""
    if path := find_original_path(image):
        return path.open("rb")
    if not _is_opened(image) or image.fp is None:
        return None
    with suppress(OSError, ValueError):
        position = image.fp.tell()
        image.fp.seek(0)
        content = image.fp.read()
        image.fp.seek(position)
        if _is_unchanged(image, Image.open(io.BytesIO(content))):
            return io.BytesIO(content)
    return None
