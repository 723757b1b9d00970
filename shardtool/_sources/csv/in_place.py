"""Well-formed records stay in their file, and are split again when they are read.

Their cells would take up to twice the file's size in scratch, and about as long to write and read.
"""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from isal import isal_zlib

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._rows.staged import Staged
from shardtool._sources.csv.cells import Splitter
from shardtool._sources.csv.column_types import Typing
from shardtool._sources.files import InputFile


class Extent(NamedTuple):
    """Where a span's records lie in the file."""

    start: int
    stop: int
    crc: int
    decoded: int  # Its cells take so many bytes.


class Extents:
    """One for each span, or None. As plain numbers, since a huge file has millions."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self.decoded = 0

    def add(self, extent: Extent | None) -> None:
        self._numbers.extend(extent or Extent(0, 0, 0, 0))
        self.decoded += self._numbers[-1]

    def __getitem__(self, span: int) -> Extent | None:
        width = len(Extent._fields)
        extent = Extent(*self._numbers[span * width : (span + 1) * width])
        return extent if extent.stop else None


def extent_of(file: InputFile, start: int, records: bytes, decoded: int) -> Extent | None:
    """None where the cells are better staged, or must be."""
    stop, is_mostly_dropped = start + len(records), 2 * decoded < len(records)
    # Another encoding, or a header that came again, makes them differ from the file's bytes.
    if is_mostly_dropped or file.read_range(start, stop) != records:
        return None
    return Extent(start, stop, isal_zlib.crc32(records), decoded)


@mutable(slots=True, kw_only=True)
class InPlace(Staged):
    """A span with an extent has only its number of rows in scratch."""

    file: InputFile
    extents: Extents
    split: Splitter
    names: tuple[str, ...]  # These are all the file's columns.
    fields: int  # Each record has so many.

    def __post_init__(self) -> None:
        Staged.__post_init__(self)
        self.size += self.extents.decoded

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        typing = self.finish
        assert isinstance(typing, Typing)
        (plan, names), edges = typing.plan(self.names, wanted), self.row_edges

        def typed(span: int) -> pa.RecordBatch:
            batch = cells_of(span)
            return arrays.apart(typing(batch, wanted), batch)

        def cells_of(span: int) -> pa.RecordBatch:
            first, end = edges[span : span + 2].tolist()
            own_start, own_stop = max(start, first), min(stop, end)
            if (extent := self.extents[span]) is None:
                return next(self.batches(own_start, own_stop))
            cells = self.split(self._records(extent), self.fields, plan, names, own_stop - first)
            assert cells is not None, "the scan split the same bytes"
            batch = cells.batch
            return batch[own_start - first :] if own_start > first else batch

        def cost(span: int) -> int:
            if extent := self.extents[span]:
                return extent.stop - extent.start + 2 * extent.decoded
            return int(self.byte_edges[span + 1] - self.byte_edges[span])

        spans = self.spans_of(start, stop)
        threads = min(len(spans), context.decoding_threads)
        return ordered_map(typed, spans, threads, cost, context.buffer_bytes)

    def _records(self, extent: Extent) -> bytes:
        records = self.file.read_range(extent.start, extent.stop)
        if isal_zlib.crc32(records) != extent.crc:
            raise DataError(
                f"{self.file.name} changed while it was being read. "
                "Run the command again once it is complete."
            )
        return records
