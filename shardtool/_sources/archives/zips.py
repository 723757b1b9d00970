"""Zip archives, a member at a time.

Python's zipfile holds an object for every member, and inflates bzip2 and LZMA without a bound.
"""

import posixpath
import stat
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from shardtool._core.errors import Malformed
from shardtool._core.words import MB
from shardtool._formats.stream import read_exactly
from shardtool._sources.archives.index import LINK, STORED, Entry, inner_path

ReadRange = Callable[[int, int], bytes]

_END = struct.Struct("<4sH6xII2x")  # The mark, the disk, and the directory's size and start.
_END64, _LOCATOR_BYTES = struct.Struct("<4s12xI20xQQ"), 20
_LISTED = struct.Struct("<4s4xHH4xIIIHHH4xII")
_LOCAL = struct.Struct("<4s22xHH")  # The mark, and the lengths of the name and the extra field.
_SEE_ZIP64 = 0xFFFFFFFF
_ENCRYPTED = 1
_DEFLATE, _BZIP2, _LZMA = 8, 12, 14
_USUAL_HEADER = 512  # Enough for most local headers, so that one request fetches a small member.


def _directory(file: BinaryIO) -> tuple[int, int]:
    """Where the list of members starts and stops."""
    size = file.seek(0, 2)
    base = file.seek(max(0, size - 0xFFFF - _END.size - _LOCATOR_BYTES - _END64.size))
    tail = file.read(size - base)
    at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
    if at < 0:
        raise Malformed("it ends before its list of members")
    _, disk, length, start = _END.unpack_from(tail, at)
    if tail[:at][-_LOCATOR_BYTES:].startswith(b"PK\6\7"):
        at = tail.rindex(b"PK\6\6", 0, at)
        _, disk, length, start = _END64.unpack_from(tail, at)
    if disk:
        raise Malformed("it is one part of a split archive. Join the parts with zip -s 0")
    if start + length != base + at:
        raise Malformed("it is several zip archives end to end. Unpack each one first")
    return start, start + length


def members(file: BinaryIO, read_range: ReadRange) -> Iterator[tuple[str, Entry]]:
    at, stop = _directory(file)
    file.seek(at)
    while at < stop:
        fields = _LISTED.unpack(read_exactly(file, _LISTED.size, "its list of members"))
        mark, flags, method, crc, stored, size, *lengths, attributes, start = fields
        if mark != b"PK\1\2":
            raise Malformed("its list of members is damaged")
        raw_name, extra, _ = map(file.read, lengths)
        at += _LISTED.size + sum(lengths)
        name = _decoded(raw_name).replace("\\", "/")
        if name.endswith("/") or not (name := inner_path(name)):
            continue
        if flags & _ENCRYPTED:
            raise Malformed(f"{name!r} is encrypted. Unpack the archive first")
        if method not in (STORED, _DEFLATE, _BZIP2, _LZMA):
            raise Malformed(f"{name!r} has the compression method {method}. Unpack it first")
        if _SEE_ZIP64 in (size, stored, start):
            size, stored, start = _widened([size, stored, start], extra)
        entry = Entry(method, start, stored, size, crc)
        if stat.S_ISLNK(attributes >> 16) and size <= 4096:
            target = _decoded(b"".join(content(entry, read_range)))
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
            entry = Entry(LINK, target=target)
        yield name, entry


def _decoded(name: bytes) -> str:
    """macOS writes UTF-8 without the flag that says so. The standard's default is code page 437."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """The extra field of kind 1 has 64 bits for each of these numbers that did not fit in 32."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == 1:
            wide = list(struct.unpack_from(f"<{numbers.count(_SEE_ZIP64)}Q", extra, 4))
            return [wide.pop(0) if number == _SEE_ZIP64 else number for number in numbers]
        extra = extra[4 + length :]
    return numbers


def content(entry: Entry, read_range: ReadRange) -> Iterator[bytes]:
    """In chunks. It raises as soon as there is more than the list of members states."""
    size = crc = 0
    chunks = _stored(entry, read_range)
    for data in chunks if entry.method == STORED else _inflated(chunks, entry):
        size, crc = size + len(data), zlib.crc32(data, crc)
        if size > entry.size:
            raise Malformed(f"it inflates past the {entry.size:,} bytes that it states")
        yield data
    if (size, crc) != (entry.size, entry.crc):
        raise Malformed("it fails its checksum")


def _stored(entry: Entry, read_range: ReadRange) -> Iterator[bytes]:
    head = read_range(entry.start, entry.start + _USUAL_HEADER + min(entry.stored, 4 * MB))
    mark, *lengths = _LOCAL.unpack_from(head)
    if mark != b"PK\3\4":
        raise Malformed("its header is damaged")
    skipped = _LOCAL.size + sum(lengths)
    if first := head[skipped : skipped + entry.stored]:
        yield first
    stop = entry.start + skipped + entry.stored
    for at in range(entry.start + skipped + len(first), stop, 4 * MB):
        yield read_range(at, min(at + 4 * MB, stop))


def _inflated(chunks: Iterator[bytes], entry: Entry) -> Iterator[bytes]:
    inflater: Any
    data = next(chunks, b"")
    if entry.method == _DEFLATE:
        from isal.igzip_lib import DECOMP_DEFLATE, IgzipDecompressor

        inflater = IgzipDecompressor(DECOMP_DEFLATE)
    elif entry.method == _BZIP2:
        import bz2

        inflater = bz2.BZ2Decompressor()
    else:
        import lzma

        # Zip has four bytes of its own before the settings, and no size after them.
        inflater = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
        data = data[4:9] + b"\xff" * 8 + data[9:]
    while True:
        yield (inflated := inflater.decompress(data, min(entry.size + 1, MB)))
        data = next(chunks, b"") if inflater.needs_input else b""
        if inflater.eof or not (data or inflated):
            return
