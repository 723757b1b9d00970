"""What a file's name says about it."""

import posixpath
import re

from shardtool._core.storage.secrets import S3_VERSION
from shardtool._sources.compression import SUFFIXES

_EXTENSIONS = {
    "image": "jpg jpeg jpe jfif png gif bmp webp tif tiff ppm pgm pbm avif heic heif jp2 jxl",
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff au wma",
    "video": "mp4 m4v mov avi mkv webm mpg mpeg ogv wmv flv",
}
MEDIA_KINDS = {ending: kind for kind, own in _EXTENSIONS.items() for ending in own.split()}
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
NOT_DATA = re.compile(
    r"(readme|license|licence|changelog|notice|citation)(\.(md|txt|rst|cff))?|thumbs\.db"
    r"|desktop\.ini|.*\.(md|crc|md5|sha1|sha256|py|ipynb|ya?ml|pdf)|.*\$folder\$"
    r"|dataset_(infos?|dict)\.json",
    re.IGNORECASE,
)
NOT_UTF8 = re.compile("[\ud800-\udfff]")  # Python spells the bytes of such a name as surrogates.
BEING_COPIED = re.compile(r".+\.(_COPYING_|crdownload|aria2|!qB)")
# These endings may also be a data file's only one.
LEFT_OVER = re.compile(r"(.+?)(\.(part|partial|filepart|download|incomplete|te?mp|bak|orig)|~)")
ARCHIVE_ENDING = re.compile(r"\.(zip|tgz|tbz2?|txz|tar(\.[a-z][a-z0-9]{0,3})?)$", re.IGNORECASE)


def ending_of(name: str) -> str:
    name = name.partition(S3_VERSION)[0]
    return name.rpartition(".")[2].lower() if "." in name else ""


def without_compression(name: str) -> str:
    stem, ending = posixpath.splitext(name)
    if ending.lower() == ".tgz":
        return f"{stem}.tar"
    return stem if ending.lower() in SUFFIXES else name


def is_media(name: str) -> bool:
    return ending_of(name) in MEDIA_KINDS and not name.startswith(".")


def is_clutter(path: str) -> bool:
    """Whether it is a hidden file, a mark such as _SUCCESS, or a README or its like."""
    name = path.rpartition("/")[2]
    is_mark = name.startswith("_") and "." not in name
    return is_mark or name.startswith(".") or "__MACOSX/" in path or bool(NOT_DATA.fullmatch(name))
