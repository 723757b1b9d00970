"""The frame around each record: its length, and a masked CRC-32C of the length and of the data."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from fastcrc.crc32 import iscsi as crc32c

from shardtool._core import arrays
from shardtool._core.context import Context
from shardtool._core.errors import Malformed
from shardtool._formats.stream import read_exactly

# Room for one record's closing CRC and the next one's head. The CRC-32C of these bytes is zero, so
# a record has the same CRC with them in front, and need not be cut out to be summed.
PLACEHOLDER = bytes(12) + bytes.fromhex("f62e80b0")

_HEAD = struct.Struct("<QI")
_SEAM = np.dtype([("previous_crc", "<u4"), ("length", "<u8"), ("length_crc", "<u4")])
# A CRC is linear: that of a length is the XOR of one entry for each of its four low bytes.
_LENGTH_CRCS = np.array(
    [[crc32c(struct.pack("<Q", b << 8 * i)) for b in range(256)] for i in range(4)], np.uint32
)
_LONG_RECORD = 2000  # bytes, from which a view of a record is cheaper than a copy


def _masked(crc: np.ndarray) -> np.ndarray:
    return (crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)


def _length_crcs(lengths: np.ndarray) -> np.ndarray:
    digits = lengths.astype("<u4").view(np.uint8).reshape(-1, 4)
    crc = np.full(len(lengths), _LENGTH_CRCS[0, 0])  # even counts of this one cancel out
    for position in range(4):
        crc ^= _LENGTH_CRCS[position].take(digits[:, position])
    return _masked(crc)


def _record_crcs(records: pa.Array) -> np.ndarray:
    data = arrays.content(records).data
    if len(data) > _LONG_RECORD * len(records):
        edges = (arrays.offsets(records) - arrays.offsets(records)[0]).tolist()
        each = map(data.__getitem__, map(slice, edges, edges[1:]))
    else:
        each = records.to_numpy(zero_copy_only=False)
    return _masked(np.fromiter(map(crc32c, each), np.uint32, len(records)))


def _at_any_byte(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ndarray((len(data) - dtype.itemsize + 1,), dtype, data, strides=(1,))


def frame(records: pa.Array) -> list[np.ndarray]:
    """Fill in, in place, the placeholder with which each record starts."""
    crcs = _record_crcs(records)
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


def read_records(stream: BinaryIO, context: Context, trusted: bool) -> Iterator[pa.Array]:
    count, rest = 0, b""
    while data := rest + stream.read(-1 if trusted else context.batch_bytes):
        heads, end = _whole_records(data)
        if not heads:
            data = _complete(data, stream, context, count)
            heads, end = _whole_records(data)
        edges = np.array([*heads, end])
        records = arrays.cut_out(data, edges[:-1] + _HEAD.size, edges[1:] - 4)
        if not trusted:
            words = _at_any_byte(np.frombuffer(data, np.uint8), np.dtype("<u4"))
            wrong = words[edges[:-1] + 8] != _length_crcs(arrays.lengths(records))
            wrong |= words[edges[1:] - 4] != _record_crcs(records)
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
    try:
        context.check_row(length, what)
    except Exception as error:
        raise Malformed(error) from None
    return data + read_exactly(stream, length + 16 - len(data), what)
