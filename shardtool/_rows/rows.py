"""All the input's rows as one numbered sequence, under one schema."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.releases import refusing_null_tensors
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError, Malformed, reading
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._rows.piece import Piece
from shardtool._rows.selection import Selection

Convert = Callable[[pa.RecordBatch], pa.RecordBatch]
_NULL_BATCH_ROWS = 100_000
_LEAST_COLUMN_BYTES = 8000  # A batch should have so much of each column.


@frozen(slots=True)
class Origin:
    """The file that a piece came from."""

    name: str
    kind: str
    columns: frozenset[str]
    constants: tuple[tuple[str, pa.Scalar], ...] = ()  # Hive folders give such values.
    folder: Place | None = None  # The paths that it names start here.
    split: str | None = None  # It has one only if all its rows go to it.


@frozen(slots=True)
class Part:
    piece: Piece
    origin: Origin
    first_row: int  # The piece starts at this row of its file.
    start: int  # Only this range of the piece is used.
    stop: int

    @classmethod
    def whole(cls, piece: Piece, origin: Origin, first_row: int = 0) -> "Part":
        return cls(piece, origin, first_row, 0, piece.rows)

    def __len__(self) -> int:
        return self.stop - self.start

    def row_in_file(self, row: int) -> int:
        return self.first_row + self.piece.row_in_file(self.start + row)

    @property
    def size(self) -> int:
        return self.piece.size * len(self) // self.piece.rows


@frozen
class Rows:
    parts: list[Part]
    selection: Selection

    @cached_property
    def edges(self) -> list[int]:
        return [0, *accumulate(map(len, self.parts))]

    def __len__(self) -> int:
        return self.edges[-1]

    @property
    def schema(self) -> pa.Schema:
        return self.selection.schema

    @cached_property
    def size(self) -> int:
        """Decoded bytes, roughly."""
        return sum(part.size for part in self.parts)

    @property
    def memory(self) -> int:
        """What reading holds, beside its batches."""
        return max((part.piece.memory for part in self.parts), default=0)

    @property
    def heaviest_row(self) -> int:
        """As far as is known, and beyond the width that the schema fixes."""
        return max((part.piece.heaviest_row for part in self.parts), default=0)

    def only(self, columns: Sequence[str]) -> "Rows":
        return Rows(self.parts, self.selection.only(columns))

    def between(self, start: int, stop: int) -> "Rows":
        """Only the pieces that it needs, so that it is small enough for a task."""
        return Rows(list(self._parts(start, stop)), self.selection)

    def _parts(self, start: int, stop: int) -> Iterator[Part]:
        number, stop = bisect_right(self.edges, start) - 1, min(stop, len(self))
        while start < stop:
            part, edge = self.parts[number], self.edges[number]
            end = min(stop, edge + len(part))
            if end - start < len(part):
                part = replace(part, start=part.start + start - edge, stop=part.start + end - edge)
            yield part
            start, number = end, number + 1

    def read(
        self, context: Context, start: int = 0, stop: int = 2**63, convert: Convert | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Plain batches, and an error if the rows are not all there.

        `convert` takes the batches as the pieces give them, in place of the selection.
        """
        least = min(_LEAST_COLUMN_BYTES * len(self.selection.sources), context.batch_bytes)
        batches = self._batches(start, stop, context, convert or self.selection.apply)
        return _small_ones_joined(batches, least)

    def _batches(
        self, start: int, stop: int, context: Context, convert: Convert
    ) -> Iterator[pa.RecordBatch]:
        for part in self._parts(start, stop):
            origin, done = part.origin, 0
            with reading(origin.name, origin.kind), refusing_null_tensors(f"read {origin.name}"):
                for batch in self._read(part, context):
                    try:
                        batch = arrays.apart(convert(batch), batch)
                    except BadValue as bad:
                        raise bad.at(origin.name, part.row_in_file(done + bad.row)) from None
                    done += batch.num_rows
                    yield batch
                if done != len(part):
                    raise Malformed(f"expected {len(part):,} rows, and found {done:,}")

    def _read(self, part: Part, context: Context) -> Iterator[pa.RecordBatch]:
        wanted, origin = self.selection.wanted, part.origin
        if not origin.columns.issuperset(self.selection.sources):
            wanted = pa.schema(field for field in wanted if field.name in origin.columns)
        if len(wanted):
            batches = part.piece.read(part.start, part.stop, wanted, context)
        else:
            starts = range(0, len(part), _NULL_BATCH_ROWS)
            counts = (min(_NULL_BATCH_ROWS, len(part) - at) for at in starts)
            batches = (pa.record_batch([pa.nulls(count)], [""]).select([]) for count in counts)
        for batch in chain.from_iterable(map(self.selection.within_size, batches)):
            for name, value in origin.constants:
                if name in self.selection.source_names:
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
            yield batch

    def place_of(self, row: int) -> tuple[str, int]:
        """A row's file, and its number there."""
        part = next(self._parts(row, len(self)))
        return part.origin.name, part.row_in_file(0)

    def blame(self, bad: BadValue, first_row: int) -> DataError:
        """Name the file and row of a bad value in a batch that starts at `first_row`."""
        return bad.at(*self.place_of(first_row + bad.row))


def _small_ones_joined(batches: Iterable[pa.RecordBatch], least: int) -> Iterator[pa.RecordBatch]:
    """An array costs kilobytes beside its values, which those who gather rows do not count."""
    held = None
    for batch in batches:
        if held is not None:
            if batch.get_total_buffer_size() < least:
                batch = pa.concat_batches([held, batch])
            else:
                yield held
        held = batch if batch.get_total_buffer_size() < least else None
        if held is None:
            yield batch
    if held is not None:
        yield held
