"""The frame around each record: its length, and a masked CRC-32C of the length and of the data."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from fastcrc.crc32 import iscsi as crc32c

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed
from shardtool._core.runtime.context import Context
from shardtool._formats.stream import may_read, read_exactly, skip
from shardtool._formats.tfrecord.checksums import matrix_crcs, record_crcs

# Room for one record's closing CRC and the next one's head. The CRC-32C of these bytes is zero, so
# a record has the same CRC with them in front, and need not be cut out to be summed.
PLACEHOLDER = bytes(12) + bytes.fromhex("f62e80b0")

_HEAD = struct.Struct("<QI")
_SEAM = np.dtype([("previous_crc", "<u4"), ("length", "<u8"), ("length_crc", "<u4")])


def _masked(crc: np.ndarray) -> np.ndarray:
    return (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)


def _length_crcs(lengths: np.ndarray) -> np.ndarray:
    return _masked(matrix_crcs(lengths.astype("<u8").view(np.uint8).reshape(-1, 8)))


def _at_any_byte(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ndarray((len(data) - dtype.itemsize + 1,), dtype, data, strides=(1,))


def frame(records: pa.Array) -> list[np.ndarray]:
    """Fill in, in place, the placeholder with which each record starts."""
    crcs = _masked(record_crcs(records))
    seams = np.zeros(len(records), _SEAM)
    seams["previous_crc"][1:] = crcs[:-1]
    seams["length"] = lengths = arrays.lengths(records) - len(PLACEHOLDER)
    seams["length_crc"] = _length_crcs(lengths)
    data = arrays.content(records)
    _at_any_byte(data, np.dtype("V16"))[arrays.offsets(records)[:-1]] = seams.view("V16")
    return [data[4:], crcs[-1:].view(np.uint8)]


def starts_a_record(head: bytes) -> bool:
    if len(head) < _HEAD.size:
        return False
    return _masked(np.array([crc32c(head[:8])], np.uint32))[0] == _HEAD.unpack_from(head)[1]


def read_records(stream: BinaryIO, context: Context, size: int) -> Iterator[pa.Array]:
    """Runs of about `size` bytes; for -1, all of a block that the caller has checked."""
    count, rest, trusted = 0, b"", size < 0
    while data := rest + stream.read(size):
        heads, end = _whole_records(data)
        if not heads:
            data = _complete(data, stream, context, count)
            heads, end = _whole_records(data)
        if not heads:
            count, rest = count + 1, b""
            continue
        edges = np.array([*heads, end])
        records = arrays.cut_out(data, edges[:-1] + _HEAD.size, edges[1:] - 4)
        if not trusted:
            words = _at_any_byte(np.frombuffer(data, np.uint8), np.dtype("<u4"))
            wrong = words[edges[:-1] + 8] != _length_crcs(arrays.lengths(records))
            wrong |= words[edges[1:] - 4] != _masked(record_crcs(records))
            if wrong.any():
                raise Malformed(f"record {count + int(wrong.argmax()) + 1:,} fails its checksum")
        count += len(records)
        rest = data[end:]
        yield records


def _whole_records(data: bytes) -> tuple[list[int], int]:
    heads, at, size, unpack = [], 0, len(data), _HEAD.unpack_from
    while at + 16 <= size and (end := at + 16 + unpack(data, at)[0]) <= size:
        heads.append(at)
        at = end
    return heads, at


def _complete(data: bytes, stream: BinaryIO, context: Context, count: int) -> bytes:
    """Read the rest of one long record, but believe its length only once that is checked."""
    what = f"record {count + 1:,}"
    data += read_exactly(stream, max(0, _HEAD.size - len(data)), what)
    if not starts_a_record(data):
        raise Malformed(f"the length of {what} fails its checksum")
    length = _HEAD.unpack_from(data)[0]
    if not may_read(context, length, what):
        skip(stream, length + 16 - len(data), what)
        return b""
    return data + read_exactly(stream, length + 16 - len(data), what)
