"""Compressed inputs, known by their first bytes and read as streams."""

import io
import re
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, cast

from shardtool._core.errors import Malformed

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip", ".zlib", ".z")
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
}
# Both zstd and LZ4 have such frames.
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(....)", re.DOTALL)
_READ = 1 << 16


def detect(head: bytes, raw: BinaryIO) -> str | None:
    """`head` is the start of `raw`."""
    at = 0
    while frame := _SKIPPABLE_FRAME.match(head):
        at += frame.end() + int.from_bytes(frame[1], "little")
        raw.seek(at)
        head = raw.read(frame.end())
    found = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
    if head.startswith(b"x^") and not _inflates(head):  # A CSV may start with a column named x^2.
        return None
    return found or ("zstd" if at else None)


def _inflates(head: bytes) -> bool:
    """Any bytes inflate for a while, so a short head must hold a whole stream."""
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(head)
    except zlib.error:
        return False
    return inflater.eof or len(head) > 4096


def inflated(raw: BinaryIO, compression: str | None) -> BinaryIO:
    """The content of `raw`, which stays the caller's to close."""
    stream: Any = raw
    if compression == "gzip":
        from isal import igzip

        stream = igzip.IGzipFile(fileobj=raw)
    elif compression == "bz2":
        import bz2

        stream = io.BufferedReader(_Streams(raw, bz2.BZ2Decompressor))
    elif compression == "xz":
        import lzma

        stream = io.BufferedReader(_Streams(raw, lzma.LZMADecompressor))
    elif compression == "zip":
        stream = _only_member(raw)
    elif compression == "zlib":
        from isal.igzip_lib import DECOMP_ZLIB, IgzipDecompressor

        stream = io.BufferedReader(_Streams(raw, lambda: IgzipDecompressor(DECOMP_ZLIB)))
    elif compression:
        import pyarrow as pa

        stream = io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(raw, "r"), compression))
    return cast(BinaryIO, stream)


def _only_member(raw: BinaryIO) -> Any:
    import zipfile

    archive = zipfile.ZipFile(raw)
    if min((member.header_offset for member in archive.infolist()), default=0):
        raise Malformed("it is several zip archives end to end. Unpack each one first")
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise Malformed("it is a spreadsheet or office document. Save it as CSV")
    if len(names) != 1:
        raise Malformed(f"it is a zip archive of {len(names)} files. Unpack it first")
    return archive.open(names[0])


class _Streams(io.RawIOBase):
    """Compressed streams end to end, with any zeros between them.

    Python's own readers take padding, or damage at the start of a later stream, for the end.
    """

    def __init__(self, raw: BinaryIO, new_inflater: Callable[[], Any]) -> None:
        self._raw, self._new_inflater = raw, new_inflater
        self._inflater = new_inflater()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            stored = b""
            if self._inflater.eof:
                if not (stored := self._past_padding(self._inflater.unused_data)):
                    return 0
                self._inflater = self._new_inflater()
            elif self._inflater.needs_input and not (stored := self._raw.read(_READ)):
                raise EOFError("the compressed data ends too soon")
            data = self._inflater.decompress(stored, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _past_padding(self, stored: bytes) -> bytes:
        while not (stored := stored.lstrip(b"\0")) and (stored := self._raw.read(_READ)):
            pass
        return stored
