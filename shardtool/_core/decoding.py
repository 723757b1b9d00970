"""Image and sound files as their pixels and samples. The libraries come with the extra `media`."""

import io
import re
import warnings
from typing import Any

import numpy as np

from shardtool._core.errors import Malformed, import_extra

# Pillow knows more formats, but it reads some of those by running other programs.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION = 0x0112
TURNED_SIDEWAYS = (5, 6, 7, 8)
_UNKNOWN_LENGTH = 0x7FFF0000  # A WAV that was written to a pipe claims at least this size.
_UNKNOWN_FRAMES = 2**62
_LAST_OGG_PAGE = 4  # This bit is set in the sixth byte of a stream's last page.


def opened(data: bytes) -> Any:
    """A Pillow image of which only the header has been read."""
    pillow = import_extra("PIL.Image", "media", "Decoding images")
    if not data.startswith((b"\xff\xd8", b"\x89PNG")):  # Loading all plugins takes 30 ms.
        pillow.init()
    pillow.preinit()
    try:
        with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
            known = [name for name in PILLOW_FORMATS if name in pillow.OPEN]
            return pillow.open(io.BytesIO(data), formats=known)
    except pillow.UnidentifiedImageError:
        raise Malformed("it is in no known image format" if data else "it is empty") from None
    except pillow.DecompressionBombError:
        raise Malformed(f"it has over {2 * pillow.MAX_IMAGE_PIXELS:,} pixels") from None


def orientation_of(image: Any) -> int:
    """EXIF's number for how the stored pixels must be turned. 1 is upright."""
    found = image.getexif().get(_ORIENTATION)
    return found if found in range(2, 9) else 1


def image_size(data: bytes) -> tuple[int, int]:
    """The height and the width that it has when upright, without decoding it where possible."""
    image = opened(data)
    is_sideways = orientation_of(image) in TURNED_SIDEWAYS
    return image.size if is_sideways else image.size[::-1]


def upright(data: bytes) -> Any:
    """A Pillow image in its own mode, decoded whole, and turned as its EXIF tag says."""
    image = opened(data)
    image.load()
    import_extra("PIL.ImageOps", "media", "Decoding images").exif_transpose(image, in_place=True)
    return image


def upright_rgb(data: bytes) -> Any:
    return as_rgb(upright(data))


def as_rgb(image: Any) -> Any:
    """What is transparent becomes white, and grey of 16 bits keeps its upper eight."""
    pillow = import_extra("PIL.Image", "media", "Decoding images")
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
    with sound_file(data) as file:
        return file.frames, file.channels


def samples_of(data: bytes) -> tuple[np.ndarray, int]:
    """float32 of the shape (samples, channels), and the samples in a second."""
    with sound_file(data) as file:
        check_whole(file, data)
        samples = file.read(dtype="float32", always_2d=True)
        check_whole(file, data, len(samples))
        return samples, file.samplerate


def check_whole(file: Any, data: bytes, frames_read: int | None = None) -> None:
    """libsndfile reads most files that are cut short as shorter ones, without an error."""
    claimed = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
    if claimed and int(claimed[2]) < int(claimed[1]) < _UNKNOWN_LENGTH:
        raise Malformed("it is cut short")
    if file.format == "OGG" and not _ends_with_last_page(data):
        raise Malformed("it is cut short")
    # An MP3 file states its length only in an optional tag. Without that, the length is a guess.
    is_stated = file.format != "MP3" or re.search(rb"Xing|Info", data[: 1 << 20])
    if frames_read is not None and is_stated and frames_read < file.frames < _UNKNOWN_FRAMES:
        raise Malformed("it is cut short")


def _ends_with_last_page(data: bytes) -> bool:
    page = data[max(0, data.rfind(b"OggS\0")) :]
    lengths = page[27 : 27 + page[26]] if len(page) > 26 else None
    if lengths is None or len(lengths) < page[26]:
        return False
    return bool(page[5] & _LAST_OGG_PAGE) and len(page) >= 27 + len(lengths) + sum(lengths)


def sound_file(data: bytes) -> Any:
    soundfile = import_extra("soundfile", "media", "Decoding sound")
    try:
        return soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError:
        raise Malformed("it is in no known sound format" if data else "it is empty") from None
