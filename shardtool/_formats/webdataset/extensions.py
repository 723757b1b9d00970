"""The extension that a member's first bytes call for, by which readers decode it."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc

_SURE = {"jpg": r"\xff\xd8\xff", "png": r"\x89PNG", "wav": "RIFF....WAVE"}
# Any bytes may start with one of these by chance, so they count only in a column of whole files.
_OF_FILES = {
    "gif": "GIF8[79]a",
    "webp": "RIFF....WEBP",
    "bmp": r"BM....\x00\x00\x00\x00",
    "tiff": r"II[*+]\x00|MM\x00[*+]",
    "ppm": r"P[1-6]\s",
    "jp2": r"\x00\x00\x00\x0cjP  ",
    "jxl": r"\xff\x0a|\x00\x00\x00\x0cJXL ",
    "avif": "....ftypavi[fs]",
    "heic": "....ftyp(hei[cx]|mif1)",
    "flac": "fLaC",
    "mp3": r"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "aac": r"\xff[\xf1\xf9]",
    "ogg": "OggS",
    "aiff": "FORM....AIF[FC]",
    "au": r"\.snd",
    "m4a": "....ftypM4A",
    "mov": "....(ftypqt|moov|mdat|wide)",
    "mp4": "....ftyp",
    "webm": r"\x1a\x45\xdf\xa3.*webm",
    "mkv": r"\x1a\x45\xdf\xa3",
    "avi": "RIFF....AVI ",
    "mpg": r"\x00\x00\x01[\xba\xb3]",
    "flv": r"FLV\x01",
    "wmv": r"\x30\x26\xb2\x75",
    "pdf": "%PDF",
}
_SIGNATURES = {"bytes": _SURE, "media": _SURE | _OF_FILES}
_HEAD = 48


def extensions_for(holds: str) -> list[str]:
    return [*_SIGNATURES[holds], "bin"]


def sniff(values: pa.Array, holds: str) -> np.ndarray:
    """For each value, an index into `extensions_for`."""
    heads, unknown = pc.binary_slice(values, 0, _HEAD), len(_SIGNATURES[holds])
    picks = np.full(len(values), unknown)
    for pick, signature in enumerate(_SIGNATURES[holds].values()):
        if (is_open := picks == unknown).any():
            picks[
                is_open & arrays.numbers(pc.match_substring_regex(heads, f"(?s)^(?:{signature})"))
            ] = pick
    return picks
