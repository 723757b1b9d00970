"""TFRecord and tar shards that shardtool wrote, read in place with their true types."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import CHUNK_BYTES
from shardtool._core.arrow.schema import plain_type
from shardtool._core.classes import mutable
from shardtool._core.errors import Malformed, reading
from shardtool._core.memory import BATCHES_IN_FLIGHT
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._formats import FORMATS, format_named
from shardtool._formats.header import Header
from shardtool._formats.stream import StreamFormat, parse_index, unpack_block
from shardtool._rows.piece import Piece
from shardtool._sources.files import InputFile

_GZIP_GROWTH = 3  # This is a guess, used only to check for scratch space.
_MOST_GROWTH = 30  # This is a guess too, for a block that may be far from full.


def embedded_header(file: InputFile) -> Header | None:
    if file.format not in FORMATS:
        return None
    with (
        reading(file.name, file.kind.label),
        file.open(1 << 16) as raw,
        file.stream(1 << 16) as inflated,
    ):
        return format_named(file.format).read_header(raw, inflated)


@mutable(slots=True)
class ShardPiece(Piece):
    file: InputFile
    header: Header

    def __post_init__(self) -> None:
        self.rows = self.header.rows
        self.size = self.file.stat.size * (_GZIP_GROWTH if self.file.compression else 1)
        self.seek_cost = 0 if self._index else self.size
        # A heavy row has a block to itself.
        blocks = parse_index(self._index)
        self.heaviest_row = int(blocks[blocks[:, 0] == 1, 1].max(initial=0))

    @property
    def _index(self) -> str:
        return self.file.shard.blocks if self.file.shard else ""

    @property
    def _format(self) -> type[StreamFormat]:
        kind = format_named(self.header.format)
        assert issubclass(kind, StreamFormat)
        return kind

    def seek_points(self) -> Sequence[int]:
        return np.unique(arrays.edges_of(parse_index(self._index)[:, 0])).tolist()[:-1] or [0]

    def row_bytes_by_seek_point(self, wanted: pa.Schema) -> Sequence[float]:
        """All blocks but the last are full, however well they were compressed."""
        blocks = parse_index(self._index)
        rows, stored = blocks[blocks[:, 0] > 0, :2].T
        if not (len(rows) and self.file.compression):
            return (stored / rows).tolist() or [self.size / max(1, self.rows)]
        sizes = np.maximum(stored, CHUNK_BYTES)
        sizes[-1] = min(sizes[-1], stored[-1] * _MOST_GROWTH)
        return (sizes / rows).tolist()

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        decoder = self._format.decoder(self.header)
        # Decoding needs the types as written, whatever they are to become.
        written = pa.schema(
            (name, plain_type(self.header.schema.field(name).type)) for name in wanted.names
        )
        return ordered_map(
            lambda records: decoder.decode(records, written),
            self.records(start, stop, context),
            context.decoding_threads if len(self.seek_points()) > 1 and stop - start > 100 else 1,
        )

    def records(self, start: int, stop: int, context: Context) -> Iterator[Any]:
        """Runs of rows as the format's `split` gives them."""
        runs = self._blocks(start, stop, context) if self._index else self._stream(stop, context)
        for first_row, records in runs:
            if first_row + len(records) > start and first_row < stop:
                yield records[max(0, start - first_row) : stop - first_row]

    def _blocks(self, start: int, stop: int, context: Context) -> Iterator[tuple[int, Any]]:
        index = parse_index(self._index)
        rows, offsets = arrays.edges_of(index[:, 0]), arrays.edges_of(index[:, 1])
        if rows[-1] != self.rows:
            raise Malformed("its manifest miscounts its rows")
        is_wanted = (rows[1:] > start) & (rows[:-1] < stop) & (index[:, 0] > 0)
        wanted = np.flatnonzero(is_wanted).tolist()

        def fetch(block: int) -> tuple[int, bytes]:
            return block, self.file.read_range(int(offsets[block]), int(offsets[block + 1]))

        def size(block: int) -> int:
            return int(index[block, 1])

        threads = min(len(wanted), self.file.reads_at_once)
        for block, stored in ordered_map(fetch, wanted, threads, size, BATCHES_IN_FLIGHT):
            content = unpack_block(stored, index[block, 2], self.file.compression == "gzip")
            (records,) = self._format.split(io.BytesIO(content), context, trusted=True)
            if len(records) != index[block, 0]:
                raise Malformed("a block holds other rows than its manifest says")
            yield int(rows[block]), records

    def _stream(self, stop: int, context: Context) -> Iterator[tuple[int, Any]]:
        """Without an index. The last rows are held back until the end has been checked."""
        seen = 0
        last: list[tuple[int, Any]] = []
        with self.file.stream() as stream:
            for records in self._format.split(stream, context):
                if seen + len(records) < self.rows:
                    yield seen, records
                elif not last:
                    last = [(seen, records)]
                seen += len(records)
                if stop <= seen < self.rows:
                    return
        if seen != self.rows:
            raise Malformed(f"it holds {seen:,} rows, and its header says {self.rows:,}")
        yield from last
