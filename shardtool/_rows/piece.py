"""A piece of rows, and ways to cut streams of batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.classes import mutable
from shardtool._core.memory import COLUMN
from shardtool._core.runtime.context import Context


@mutable(slots=True, kw_only=True)
class Piece(ABC):
    """A small picklable reference to a known number of rows."""

    column_memory: ClassVar[int] = COLUMN

    rows: int = 0
    size: int = 0  # It decodes to about so many bytes.
    memory: int = 0  # This much is held while it is read in place, beside its batches.
    staging_memory: int = 0  # It cannot be staged with less.
    staged_memory: int = 0  # This much is held while it is read, even once it is staged.
    # Beyond the width that its schema fixes: what its heaviest row is known to take, and may take.
    heaviest_row: int = 0
    heaviest_bound: int = 0
    seek_cost: int = 0  # At most so many bytes are decoded and dropped to reach a row.

    @abstractmethod
    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        """The wanted columns, which it has. Their wanted types are a hint that it may ignore."""

    def figures(self) -> dict[str, int]:
        """The fields above, for a piece that wraps this one."""
        return {each.name: getattr(self, each.name) for each in fields(Piece)}

    def seek_points(self) -> Sequence[int]:
        """Rows at which a read starts without waste."""
        return [0]

    def row_bytes_by_seek_point(self, wanted: pa.Schema) -> Sequence[float]:
        """About what a decoded row takes, from each seek point to the next."""
        return [self.size / max(1, self.rows)]  # One figure stands for all.

    def row_in_file(self, row: int) -> int:
        """For messages: the number that a row had before any step left others out."""
        return row

    def staged(self, context: Context) -> "Piece":
        """The same rows, copied to scratch so that they seek freely and need little memory."""
        return self


def trimmed(batches: Iterable[pa.RecordBatch], skip: int, count: int) -> Iterator[pa.RecordBatch]:
    """`count` rows after the first `skip`. Asks for no batch beyond them."""
    for batch in batches if count else ():
        if skip < batch.num_rows:
            yield batch.slice(skip, count)
            count -= batch.num_rows - skip
            if count <= 0:
                return
        skip = max(0, skip - batch.num_rows)


def side_by_side(streams: Sequence[Iterator[Any]]) -> Iterator[list[Any]]:
    """Equally long slices of streams whose batches, or NumPy arrays, end at different rows."""
    heads: list[Any] = [()] * len(streams)
    while True:
        for position, stream in enumerate(streams):
            while not len(heads[position]):
                heads[position] = None  # It is let go before the next one is read.
                heads[position] = next(stream, None)
                if heads[position] is None:
                    return
        rows = min(map(len, heads))
        yield [head[:rows] if len(head) > rows else head for head in heads]
        heads = [head[rows:] if len(head) > rows else () for head in heads]


def joined_side_by_side(streams: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Batches with the columns of all the streams."""
    return map(joined, side_by_side(streams))


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(having := [batch for batch in batches if batch.num_columns]) == 1:
        return having[0]
    columns = [column for batch in batches for column in batch.columns]
    return pa.record_batch(columns, [name for batch in batches for name in batch.schema.names])
