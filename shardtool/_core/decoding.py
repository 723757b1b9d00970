"""Image and sound files as their pixels and samples. The libraries come with the extra `media`."""

import io
import re
from typing import Any

import numpy as np

from shardtool._core.errors import Malformed, import_extra

# Pillow knows more formats, but it reads some of those by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION = 0x0112
_TURNED_SIDEWAYS = (5, 6, 7, 8)
_UNKNOWN_LENGTH = 0x7FFF0000  # A WAV that was written to a pipe claims at least this size.


def _opened(data: bytes) -> Any:
    pillow = import_extra("PIL.Image", "media", "Decoding images")
    pillow.init()
    try:
        return pillow.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in pillow.OPEN])
    except pillow.UnidentifiedImageError:
        raise Malformed("it is in no known image format") from None


def image_size(data: bytes) -> tuple[int, int]:
    """The height and the width that it has when upright, without decoding it where possible."""
    image = _opened(data)
    is_sideways = image.getexif().get(_ORIENTATION) in _TURNED_SIDEWAYS
    return image.size if is_sideways else image.size[::-1]


def upright(data: bytes) -> Any:
    """A Pillow image in its own mode, decoded whole, and turned as its EXIF tag says."""
    image = _opened(data)
    image.load()
    import_extra("PIL.ImageOps", "media", "Decoding images").exif_transpose(image, in_place=True)
    return image


def upright_rgb(data: bytes) -> Any:
    """What is transparent becomes white, and grey of 16 bits keeps its upper eight."""
    pillow, image = import_extra("PIL.Image", "media", "Decoding images"), upright(data)
    if image.mode == "F":
        raise Malformed("its pixels are floats, which have no one form in 8 bits")
    if image.mode.startswith("I"):
        grey = np.asarray(image)
        if grey.min() < 0 or grey.max() >> 16:
            raise Malformed("its pixels have more than 16 bits")
        image = pillow.fromarray((grey >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def sound_size(data: bytes) -> tuple[int, int]:
    """Its samples in each channel, and its channels."""
    with _sound_file(data) as file:
        return file.frames, file.channels


def samples_of(data: bytes) -> tuple[np.ndarray, int]:
    """float32 of the shape (samples, channels), and the samples in a second."""
    with _sound_file(data) as file:
        samples = file.read(dtype="float32", always_2d=True)
        # libsndfile reads a WAV that is cut short as a shorter one, and says so only in its log.
        claimed = re.search(r"^data : (\d+) \(should be \d+\)", file.extra_info, re.MULTILINE)
        if claimed and int(claimed[1]) < _UNKNOWN_LENGTH:
            raise Malformed("it is cut short")
        return samples, file.samplerate


def _sound_file(data: bytes) -> Any:
    soundfile = import_extra("soundfile", "media", "Decoding sound")
    try:
        return soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError as error:
        raise Malformed(error.error_string) from None
