"""Compressed inputs, known by their first bytes and read as streams."""

import io
import re
import zlib
from typing import Any, BinaryIO, cast

import pyarrow as pa

from shardtool._core.errors import Malformed

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip", ".zlib", ".z")
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
    "zlib": rb"\x78[\x01\x9c\xda]",
}


def detect(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def inflated(raw: BinaryIO, compression: str | None) -> BinaryIO:
    """The content of `raw`, which stays the caller's to close."""
    stream: Any = raw
    if compression == "gzip":
        from isal import igzip

        stream = igzip.IGzipFile(fileobj=raw)
    elif compression == "bz2":
        import bz2

        stream = bz2.BZ2File(raw)
    elif compression == "xz":
        import lzma

        stream = lzma.LZMAFile(raw)  # noqa: SIM115 - it holds only `raw`
    elif compression == "zip":
        stream = _only_member(raw)
    elif compression == "zlib":
        stream = io.BufferedReader(_Zlib(raw))
    elif compression:
        stream = io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(raw, "r"), compression))
    return cast(BinaryIO, stream)


def _only_member(raw: BinaryIO) -> Any:
    import zipfile

    archive = zipfile.ZipFile(raw)
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise Malformed("it is a spreadsheet or office document. Save it as CSV")
    if len(names) != 1:
        raise Malformed(f"it is a zip archive of {len(names)} files. Unpack it first")
    return archive.open(names[0])


class _Zlib(io.RawIOBase):
    def __init__(self, raw: BinaryIO) -> None:
        self._raw, self._inflater = raw, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            stored = self._inflater.unconsumed_tail or self._raw.read(1 << 16)
            if data := self._inflater.decompress(stored, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not stored and not self._inflater.eof:
                raise EOFError("the compressed data ends too soon")
        return 0
