"""Pillow's images as the bytes of a file, with every pixel as it is."""

import io
import sys
from typing import Any

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class ImageFile(bytes):
    """Bytes that are known to be an image, so that their column can say so."""


def is_image(value: Any) -> bool:
    """Whoever has made one has imported Pillow."""
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def as_file(image: Any) -> ImageFile:
    """Raises ValueError."""
    try:
        return ImageFile(_own_file(image) if _is_untouched(image) else _encoded(image))
    except OSError as error:
        raise ValueError(f"an image cannot be stored: {error}") from error


def _is_untouched(image: Any) -> bool:
    """Pillow decodes an image before any change to it. A draft or another frame is one too."""
    is_undecoded = getattr(image, "tile", None) and image.fp is not None
    return bool(is_undecoded) and not image.decoderconfig and image.tell() == 0


def _own_file(image: Any) -> bytes:
    image.fp.seek(0)
    return image.fp.read()


def _encoded(image: Any) -> bytes:
    file = io.BytesIO()
    # The EXIF data says which way is up, and Pillow drops it unless it is given.
    exif = {"exif": image.info["exif"]} if "exif" in image.info else {}
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", **exif)
    else:
        image.save(file, "TIFF", compression="tiff_adobe_deflate", **exif)
    return file.getvalue()
