"""Decoding images and sound, to check them and to show them. Both libraries are optional."""

import importlib
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa

from shardtool._core.decoding import PILLOW_FORMATS, check_whole
from shardtool._formats.webdataset.extensions import extensions_for, sniff

IMAGE, AUDIO, VIDEO = "image", "audio", "video"
UNKNOWN = "bin"
_FORMATS = {
    IMAGE: ("jpg", "png", "gif", "webp", "bmp", "tiff", "ppm", "jp2", "jxl", "avif", "heic"),
    AUDIO: ("wav", "flac", "mp3", "aac", "ogg", "aiff", "au", "m4a"),
    VIDEO: ("mov", "mp4", "webm", "mkv", "avi", "mpg", "flv", "wmv"),
}
_WITHOUT_DECODER = ("jxl", "heic", "aac", "m4a", *_FORMATS[VIDEO])
_LIBRARIES = {IMAGE: ("PIL.Image", "Pillow"), AUDIO: ("soundfile", "soundfile")}
_PIXEL_BYTES = 8  # A decoded pixel takes four, and some decoders hold a copy.
_SOUND_BLOCK = 1 << 16  # So many frames are decoded at a time.


class Undecodable(Exception):
    """The bytes are damaged."""


class Unchecked(Exception):
    """The bytes may be sound, but cannot be decoded here. The message says why."""


def formats_of(files: pa.Array) -> list[str]:
    """The usual extension of each value, told from its first bytes."""
    extensions = extensions_for("media")
    return [extensions[pick] for pick in sniff(files, "media")]


def kind_of(format: str) -> str | None:
    return next((kind for kind, formats in _FORMATS.items() if format in formats), None)


@cache
def _library(kind: str) -> Any:
    try:
        module = importlib.import_module(_LIBRARIES[kind][0])
    except (ImportError, OSError):  # soundfile raises the second where libsndfile is missing.
        return None
    if kind == IMAGE:
        module.init()
        warnings.filterwarnings("ignore", module=r"PIL\.")  # It warns of large images and odd tags.
    return module


def _decoder(kind: str, format: str) -> Any:
    if kind == VIDEO or format in _WITHOUT_DECODER:
        raise Unchecked(f"there is no decoder for {'video' if kind == VIDEO else format}")
    if (library := _library(kind)) is None:
        raise Unchecked(f"{_LIBRARIES[kind][1]} is missing (pip install 'shardtool[media]')")
    return library


@contextmanager
def _blaming_the_bytes() -> Iterator[None]:
    try:
        yield
    except (Unchecked, Undecodable, MemoryError):
        raise
    except Exception as error:  # Decoders raise anything on damaged bytes.
        reason = getattr(error, "error_string", None) or re.sub(r" <_io.*", "", str(error))
        raise Undecodable(reason.rstrip(".") or type(error).__name__) from None


def measure(kind: str, data: bytes, format: str, memory: int) -> dict[str, float]:
    """Decode all of a file, and give its dimensions."""
    if kind == IMAGE:
        return dict(zip(("width", "height"), _image(data, format, 1, memory)[1], strict=True))
    library = _decoder(kind, format)
    with _blaming_the_bytes(), library.SoundFile(io.BytesIO(data)) as sound:
        frames = 0
        while count := len(sound.read(_SOUND_BLOCK // sound.channels + 1, "float32")):
            frames += count
        check_whole(sound, data, frames)
        rate = sound.samplerate
        return {"seconds": frames / rate, "rate": rate, "channels": sound.channels}


def _image(data: bytes, format: str, side: int, memory: int) -> tuple[Any, tuple[int, int]]:
    """The image, which may have been shrunk towards `side`, and its true size."""
    library = _decoder(IMAGE, format)
    with _blaming_the_bytes():
        try:
            known = [name for name in PILLOW_FORMATS if name in library.OPEN]
            image = library.open(io.BytesIO(data), formats=known)
        except library.DecompressionBombError:
            raise Unchecked("they have more pixels than Pillow decodes") from None
        size = image.size
        # A JPEG is read to its end even at an eighth of its size, unless it is progressive.
        image.draft(None, (side, side))
        width, height = size if image.info.get("progressive") else image.size
        if width * height * _PIXEL_BYTES > memory:
            raise Unchecked("they are too large to decode within --max-memory")
        image.load()
    return image, size


def thumbnail(data: bytes, format: str, side: int, memory: int) -> tuple[bytes, tuple[int, int]]:
    """A small upright JPEG, and the size of the original."""
    image, size = _image(data, format, side, memory)
    from PIL import Image, ImageOps

    with _blaming_the_bytes():
        if image.mode.startswith(("I", "F")):  # Converting would clip deep greys to white.
            image = image.convert("F")
            low, high = image.getextrema()
            image = image.point(lambda value: (value - low) * (255 / (high - low or 1)))
        image.thumbnail((side, side))
        image = ImageOps.exif_transpose(image).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        flat.convert("RGB").save(small := io.BytesIO(), "JPEG", quality=80)
    return small.getvalue(), size


def excerpt(data: bytes, format: str, seconds: float) -> tuple[bytes, float]:
    """The start of a sound as a small mono FLAC file, and the length of the original."""
    library = _decoder(AUDIO, format)
    with _blaming_the_bytes(), library.SoundFile(io.BytesIO(data)) as sound:
        step = max(1, sound.samplerate // 16_000)
        frames = min(int(seconds * sound.samplerate), 2_000_000 // sound.channels)
        mono = sound.read(frames, "float32", always_2d=True).mean(axis=1)
        thinned = mono[: len(mono) // step * step].reshape(-1, step).mean(axis=1).clip(-1, 1)
        library.write(small := io.BytesIO(), thinned, sound.samplerate // step, format="FLAC")
        return small.getvalue(), sound.frames / sound.samplerate
