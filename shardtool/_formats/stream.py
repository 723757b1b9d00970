"""What TFRecord and tar share: a shard is blocks of records, plain or in one gzip member.

Each block is deflated on its own and ends with a sync flush, as pigz does it. Many threads can
then fill one member, and a block can be inflated alone. TensorFlow drops records from some files
of several members, so there is never a second one.
"""

import base64
import struct
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from shardtool._core.arrow.blocks import CHUNK_BYTES
from shardtool._core.classes import frozen
from shardtool._core.errors import Malformed
from shardtool._core.memory import MAX_ROW
from shardtool._core.runtime.context import Context
from shardtool._core.words import format_size
from shardtool._formats.base import Encoded, Format, ShardWriter, Write
from shardtool._formats.header import MAX_HEADER, Header
from shardtool._kernel import native

GZIP_LEVELS = range(1, 10)
_DEFAULT_LEVEL = 1  # Level 2 is up to a sixth slower, for a hundredth of the size.
_LAST_ISAL_LEVEL = 3  # ISA-L is several times as fast as zlib, but has no higher level
# So many places in a block, of so many bytes each, tell whether it shrinks.
_PROBES, _PROBE = 32, 2048
_STRETCH = 1 << 16
# It has no time and no name, and a comment follows.
_GZIP_START = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
# This is the head of a deflate block that holds one raw byte.
_ONE_STORED_BYTE = b"\0\x01\0\xfe\xff"
_SYNC_FLUSH = b"\0\0\0\xff\xff"
_LAST_BLOCK = b"\x03\0"


@frozen
class Checksum:
    crc: int
    size: int


class Decoder(Protocol):
    def decode(self, records: Any, wanted: pa.Schema) -> pa.RecordBatch:
        """Records, as `split` gives them, into these plain columns."""


class StreamFormat(Format):
    block_bytes = CHUNK_BYTES
    always_shrinks = False  # If so, no block need be tried first.

    def memory(self, weight: int) -> int:
        return 4 * weight

    @property
    def is_gzip(self) -> bool:
        return self.encoding.compression == "gzip"

    def packed(self, parts: list[Any], rows: int) -> Encoded:
        crc = 0
        for part in parts:
            crc = isal_zlib.crc32(part, crc)
        checksum = Checksum(crc, sum(map(len, parts)))
        if self.is_gzip:
            parts = deflated(parts, self.encoding.compression_level or self._level_for(parts))
        return Encoded(parts, rows, detail=checksum)

    def _level_for(self, parts: list[Any]) -> int:
        return _DEFAULT_LEVEL if self.always_shrinks or all(map(_shrinks, parts)) else 0

    @staticmethod
    @abstractmethod
    def split(stream: BinaryIO, context: Context, trusted: bool = False) -> Iterator[Any]:
        """Runs of records from a whole file, or from a block that its checksum vouches for."""

    @staticmethod
    @abstractmethod
    def decoder(header: Header) -> Decoder: ...


class StreamWriter(ShardWriter):
    def __init__(self, format: StreamFormat, write: Write, gzip_comment: bytes) -> None:
        self._is_gzip, self._write = format.is_gzip, write
        self._index: list[tuple[int, int, int]] = []
        self._crc = self._inflated = self.size = 0
        if self._is_gzip:
            self.add(Encoded([_GZIP_START + gzip_comment + b"\0"], 0, detail=Checksum(0, 0)))

    def add(self, encoded: Encoded) -> None:
        for part in encoded.parts:
            self._write(part)
        stored, checksum = sum(map(len, encoded.parts)), encoded.detail
        self._index.append((encoded.rows, stored, checksum.crc))
        self._crc = isal_zlib.crc32_combine(self._crc, checksum.crc, checksum.size)
        self._inflated += checksum.size
        self.size += stored

    def finish(self) -> str:
        if self._is_gzip:
            self._write(_LAST_BLOCK + struct.pack("<II", self._crc, self._inflated % 2**32))
        return base64.b64encode(np.array(self._index, "<u4").tobytes()).decode()


def _shrinks(part: Any) -> bool:
    """Deflate is at its slowest on images and other bytes that are compressed already."""
    if len(part) < 8 * _STRETCH:
        return True
    starts = range(0, len(part) - _PROBE, len(part) // _PROBES)
    # Only a longer stretch shows values that repeat each other.
    samples = b"".join(part[at : at + _PROBE] for at in starts), part[len(part) // 2 :][:_STRETCH]
    return any(sum(map(len, deflated([s], _DEFAULT_LEVEL))) < 0.99 * len(s) for s in samples)


def deflated(parts: list[Any], level: int) -> list[Any]:
    """One block as raw deflate, which level 0 only stores. Its first part must not be empty.

    With no history, ISA-L's levels 1 and 2 hash their own address in place of the third byte, so
    their output varies from run to run. The first byte is therefore stored raw, and is the history.
    """
    if not level:
        return [*map(native.deflate_stored, parts), _SYNC_FLUSH]
    first, rest = bytes(parts[0][:1]), [memoryview(parts[0])[1:], *parts[1:]]
    library: Any = isal_zlib if level <= _LAST_ISAL_LEVEL else zlib
    deflater = library.compressobj(level, zlib.DEFLATED, -15, zdict=first)
    return [
        _ONE_STORED_BYTE + first,
        *map(deflater.compress, rest),
        deflater.flush(library.Z_SYNC_FLUSH),
    ]


def parse_index(text: str) -> np.ndarray:
    """A row for each block: its rows, its stored bytes and the CRC-32 of its content."""
    return np.frombuffer(base64.b64decode(text), "<u4").reshape(-1, 3).astype(np.int64)


def unpack_block(stored: bytes, crc: int, is_gzip: bool) -> bytes:
    content = isal_zlib.decompressobj(-15).decompress(stored) if is_gzip else stored
    if isal_zlib.crc32(content) != crc:
        raise Malformed("a block fails its checksum")
    return content


def gzip_comment(raw: BinaryIO) -> bytes:
    """The comment of a gzip file that starts as ours do."""
    if raw.read(len(_GZIP_START)) != _GZIP_START:
        return b""
    comment = b""
    while b"\0" not in comment and len(comment) < MAX_HEADER and (more := raw.read(1 << 16)):
        comment += more
    return comment.partition(b"\0")[0]


def read_exactly(stream: BinaryIO, size: int, what: str) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise Malformed(f"it ends in the middle of {what}")
    return data


def may_read(context: Context, size: int, what: str) -> bool:
    """Past the limit for any row, a length is more likely damaged than true."""
    if size > MAX_ROW:
        raise Malformed(
            f"{what} claims {format_size(size)}, and the limit for a row is {format_size(MAX_ROW)}"
        )
    return context.can_parse(size, what[0].upper() + what[1:])


def skip(stream: BinaryIO, size: int, what: str) -> None:
    for left in range(size, 0, -CHUNK_BYTES):
        read_exactly(stream, min(left, CHUNK_BYTES), what)
