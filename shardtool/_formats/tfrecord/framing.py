"""The frame around each record: its length, and a masked CRC-32C of the length and of the data."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed
from shardtool._core.runtime.context import Context
from shardtool._formats.stream import may_read, read_exactly, skip
from shardtool._kernel import native

_HEAD, _FRAME = 12, 16


def starts_a_record(head: bytes) -> bool:
    try:
        native.records_split(head[:_HEAD], False)
    except native.Fault:
        return False
    return len(head) >= _HEAD


def read_records(stream: BinaryIO, context: Context, size: int) -> Iterator[pa.Array]:
    """Runs of about `size` bytes; for -1, all of a block that the caller has checked."""
    count, rest, trusted = 0, b"", size < 0
    while data := rest + stream.read(size):
        records, rest = _whole_records(data, trusted, count)
        if not len(records):
            records, rest = _whole_records(_complete(data, stream, context, count), trusted, count)
        del data
        # A record that was too heavy is passed over, and still counts.
        count += max(1, len(records))
        if len(records):
            yield records


def _whole_records(data: bytes, trusted: bool, count: int) -> tuple[pa.Array, bytes]:
    try:
        edges, records, end = native.records_split(data, trusted)
    except native.Fault as fault:
        what, record, _ = fault.args
        part = "the length of " if what == "length checksum" else ""
        raise Malformed(f"{part}record {count + record + 1:,} fails its checksum") from None
    return arrays.binary(np.frombuffer(edges, np.int32), records), data[end:]


def _complete(data: bytes, stream: BinaryIO, context: Context, count: int) -> bytes:
    """Read the rest of one long record, but believe its length only once that is checked."""
    what = f"record {count + 1:,}"
    data += read_exactly(stream, max(0, _HEAD - len(data)), what)
    _whole_records(data[:_HEAD], False, count)
    length = int.from_bytes(data[:8], "little")
    if not may_read(context, length, what):
        skip(stream, length + _FRAME - len(data), what)
        return b""
    return data + read_exactly(stream, length + _FRAME - len(data), what)
