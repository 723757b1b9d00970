"""Arrow's IPC messages, handed to pyarrow so that a batch of any size takes little memory.

pyarrow reads and inflates a batch whole. So a large one is inflated into a temporary file here,
and mapped. Field numbers are those of Message.fbs and File.fbs.
"""

import mmap
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Self

import pyarrow as pa

from shardtool._core.errors import Malformed
from shardtool._core.runtime.context import Context
from shardtool._core.storage.disk import disk_errors
from shardtool._core.words import MB
from shardtool._formats.stream import read_exactly

FILE_MARK = b"ARROW1"
_GOES_ON, _NOT_COMPRESSED = b"\xff" * 4, b"\xff" * 8
_DICTIONARY, _BATCH = 2, 3
_BUFFER, _BLOCK = struct.Struct("<qq"), struct.Struct("<qi4xq")
_LARGEST_METADATA = 64 * MB


class _Table:
    """As much of a FlatBuffers table as is needed. Damage raises struct.error."""

    def __init__(self, data: bytearray, pointer: int = 0) -> None:
        self._data = data
        self._at = pointer + self._read("I", pointer)

    def _read(self, code: str, at: int) -> int:
        if at < 0:
            raise struct.error("an offset is negative")
        return struct.unpack_from(f"<{code}", self._data, at)[0]

    def place(self, field: int) -> int:
        """0 where the field is not there."""
        layout, slot = self._at - self._read("i", self._at), 4 + 2 * field
        offset = self._read("H", layout + slot) if slot < self._read("H", layout) else 0
        return offset and self._at + offset

    def number(self, field: int, code: str) -> int:
        return self._read(code, at) if (at := self.place(field)) else 0

    def table(self, field: int) -> "_Table | None":
        return _Table(self._data, at) if (at := self.place(field)) else None

    def items(self, field: int, size: int) -> range:
        """Where each item of a vector of structs lies."""
        if not (at := self.place(field)):
            return range(0)
        start = at + self._read("I", at) + 4
        return range(start, start + size * self._read("I", start - 4), size)


class Messages:
    """Gives the parts of a stream, as pyarrow reads them. While it is entered, it keeps handing
    the pages of its mapped files back to the system.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._maps: list[weakref.ref[mmap.mmap]] = []
        self._is_done = threading.Event()
        self.has_end_mark = True

    def __enter__(self) -> Self:
        threading.Thread(target=self._release_pages, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_done.set()

    def _release_pages(self) -> None:
        while not self._is_done.wait(0.002):
            for reference in self._maps:
                with suppress(AttributeError):  # The map may be gone already.
                    reference().madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]

    def of_stream(self, stream: BinaryIO) -> Iterator[Any]:
        while (parts := self._message(stream)) is not None:
            yield from parts
            del parts
        if stream.read(1):
            raise Malformed("more follows the end of its stream. Name joined streams one by one")

    def of_file(self, raw: BinaryIO, size: int) -> Iterator[Any]:
        """In the order of its footer, since a file's dictionaries may lie anywhere."""
        yield from self._message(pa.BufferReader(pa.ipc.open_file(raw).schema.serialize())) or ()
        raw.seek(size - 10)
        length = int.from_bytes(raw.read(4), "little")
        raw.seek(size - 10 - length)
        footer = bytearray(raw.read(length))
        for field in (_DICTIONARY, _BATCH):
            for at in _Table(footer).items(field, _BLOCK.size):
                raw.seek(_BLOCK.unpack_from(footer, at)[0])
                if (parts := self._message(raw)) is None:
                    raise Malformed("its footer lists a batch that is not there")
                yield from parts
                del parts

    def _message(self, stream: BinaryIO) -> list[Any] | None:
        if not (head := stream.read(4)):
            self.has_end_mark = False
            return None
        if head == _GOES_ON:  # Streams from before Arrow 0.15 lack this mark.
            head = read_exactly(stream, 4, "a message")
        length = int.from_bytes(head, "little")
        if length > _LARGEST_METADATA or len(head) < 4:
            raise Malformed("a message has an impossible length")
        if not length:
            return None
        metadata = bytearray(read_exactly(stream, length, "a message"))
        body = self._kept(_pieces(stream, size := _Table(metadata).number(3, "q")), size)
        body = self._inflated(metadata, body)
        return [_GOES_ON, head, bytes(metadata), *([body] if body.size else [])]

    def _inflated(self, metadata: bytearray, body: pa.Buffer) -> pa.Buffer:
        """Where it would grow large. The metadata is changed to match."""
        message = _Table(metadata)
        kind, header = message.number(1, "B"), message.table(2)
        batch = header.table(1) if header and kind == _DICTIONARY else header
        if kind not in (_DICTIONARY, _BATCH) or not (batch and (codec := batch.table(3))):
            return body
        stored = {at: body.slice(*_BUFFER.unpack_from(metadata, at)) for at in batch.items(2, 16)}
        sizes = {at: _inflated_size(buffer) for at, buffer in stored.items() if buffer.size}
        if sum(sizes.values()) <= self._context.worst_batch_bytes:
            return body
        total, name = 0, ("lz4", "zstd")[codec.number(0, "B")]
        for at, size in sizes.items():
            _BUFFER.pack_into(metadata, at, total, 8 + size)
            total += 8 + size + -size % 8
        struct.pack_into("<q", metadata, message.place(3), total)

        def pieces() -> Iterator[Any]:
            for at, size in sizes.items():
                source = pa.BufferReader(stored[at][8:])
                is_plain = stored[at][:8] == _NOT_COMPRESSED
                yield _NOT_COMPRESSED
                yield from _pieces(
                    source if is_plain else pa.CompressedInputStream(source, name), size
                )
                yield bytes(-size % 8)

        return self._kept(pieces(), total)

    def _kept(self, pieces: Iterator[Any], size: int) -> pa.Buffer:
        if size <= self._context.worst_batch_bytes:
            return pa.py_buffer(b"".join(pieces))
        folder = self._context.scratch.local_folder()
        with tempfile.TemporaryFile(dir=folder) as file:
            for piece in pieces:
                with disk_errors("write", folder):
                    file.write(piece)
                    file.flush()
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        self._maps = [*(each for each in self._maps if each() is not None), weakref.ref(mapped)]
        return pa.py_buffer(mapped)


def _inflated_size(buffer: pa.Buffer) -> int:
    size = struct.unpack_from("<q", buffer)[0]
    if size < -1:
        raise Malformed("a buffer has a negative length")
    return buffer.size - 8 if size == -1 else size


def _pieces(stream: BinaryIO, size: int) -> Iterator[bytes]:
    return (read_exactly(stream, min(left, MB), "a batch") for left in range(size, 0, -MB))


class AsFile:
    """pyarrow asks for just the parts that Messages gives, and keeps each without a copy."""

    closed = False

    def __init__(self, parts: Iterator[Any]) -> None:
        self._parts = parts

    def read(self, size: int = -1) -> Any:
        part = next(self._parts, b"") if size else b""
        if len(part) not in (0, size):
            raise Malformed("a message is not as long as it says")
        return part

    def close(self) -> None:
        self.closed = True
