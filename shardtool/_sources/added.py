"""Columns that a file describes and does not store row by row, such as a range of numbers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardtool._core.classes import mutable
from shardtool._core.runtime.context import Context
from shardtool._rows.piece import Piece
from shardtool._sources.reader import Scanned

Values = Callable[[int, int], pa.Array]  # Gives those of a range of the file's rows.
_ROWS_AT_ONCE = 1 << 16


def repeated(value: pa.Array, start: int, stop: int) -> pa.Array:
    """One row's value, for a range of rows."""
    return value.take(pa.array(np.zeros(stop - start, np.int32)))


def add_column(scanned: Scanned, name: str, values: Values) -> None:
    scanned.schema = scanned.schema.append(pa.field(name, values(0, 0).type))
    first = 0
    for position, piece in enumerate(scanned.pieces):
        scanned.pieces[position] = _WithColumn(piece, name, values, first, **piece.figures())
        first += piece.rows


@mutable(slots=True)
class _WithColumn(Piece):
    piece: Piece
    name: str
    values: Values
    first_row: int  # It is counted within its file.

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        stored = pa.schema(field for field in wanted if field.name != self.name)
        row, end = self.first_row + start, self.first_row + stop
        if len(stored) == len(wanted):
            yield from self.piece.read(start, stop, wanted, context)
        elif len(stored):
            for batch in self.piece.read(start, stop, stored, context):
                yield batch.append_column(self.name, self.values(row, row + len(batch)))
                row += len(batch)
        else:
            for at in range(row, end, _ROWS_AT_ONCE):
                yield pa.record_batch({self.name: self.values(at, min(end, at + _ROWS_AT_ONCE))})

    def seek_points(self) -> Sequence[int]:
        return self.piece.seek_points()

    def row_bytes_by_seek_point(self, wanted: pa.Schema) -> Sequence[float]:
        return self.piece.row_bytes_by_seek_point(wanted)

    def staged(self, context: Context) -> Piece:
        piece = self.piece.staged(context)
        return _WithColumn(piece, self.name, self.values, self.first_row, **piece.figures())
