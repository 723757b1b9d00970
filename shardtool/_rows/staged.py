"""Rows in scratch: Arrow IPC batches, called spans, end to end in a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.errors import StorageError
from shardtool._core.memory import inflated_batch
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.storage import Place
from shardtool._core.words import MB
from shardtool._rows.piece import Piece, joined_side_by_side

Finish = Callable[[pa.RecordBatch, pa.Schema], pa.RecordBatch]


class Span(NamedTuple):
    rows: int
    schema: pa.Schema
    data: pa.Buffer


def serialize(batch: pa.RecordBatch) -> Span:
    return Span(batch.num_rows, batch.schema, batch.serialize())


@mutable(slots=True)
class Staged(Piece):
    place: Place | None  # None where the rows were only counted
    row_edges: np.ndarray
    byte_edges: np.ndarray
    schemas: list[pa.Schema]  # Each span has one, and equal neighbours are one object.
    finish: Finish | None = None  # This gives rows their types, which were not known at staging.
    finished_row: int = 0  # A row may gain so many bytes by that, with its nulls filled in.

    def __post_init__(self) -> None:
        self.rows = int(self.row_edges[-1] - self.row_edges[0])
        self.size = int(self.byte_edges[-1] - self.byte_edges[0])

    def seek_points(self) -> Sequence[int]:
        return (self.row_edges[:-1] - self.row_edges[0]).tolist()

    def spans(self, first: int, stop: int) -> "Staged":
        rows, offsets = self.row_edges[first : stop + 1], self.byte_edges[first : stop + 1]
        return replace(self, row_edges=rows, byte_edges=offsets, schemas=self.schemas[first:stop])

    def spans_of(self, start: int, stop: int) -> range:
        """Those that hold these rows."""
        edges, origin = self.row_edges, int(self.row_edges[0])
        first = edges.searchsorted(origin + start, "right") - 1
        return range(first, edges.searchsorted(origin + stop))

    def batches(self, start: int, stop: int, read_ahead: int = 0) -> Iterator[pa.RecordBatch]:
        """As they were staged."""
        assert self.place is not None
        rows, offsets = self.row_edges - self.row_edges[0], self.byte_edges
        spans = self.spans_of(start, stop)
        span, last = spans.start, spans.stop
        while span < last:
            reach = int(offsets.searchsorted(offsets[span] + read_ahead))
            first, end = span, min(last, max(span + 1, reach))
            data = pa.py_buffer(self.place.read_range(int(offsets[first]), int(offsets[end])))
            if len(data) != offsets[end] - offsets[first]:
                raise StorageError(f"The scratch file {self.place} was cut short.")
            for span in range(first, end):
                message = data.slice(offsets[span] - offsets[first])
                batch = pa.ipc.read_record_batch(message, self.schemas[span])
                is_inside = start <= rows[span] and rows[span + 1] <= stop
                yield batch if is_inside else batch[max(0, start - rows[span]) : stop - rows[span]]
            span = end

    def cells(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        """The wanted columns at least, before they are given their types."""
        return self.batches(start, stop, MB)

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        for batch in self.cells(start, stop, wanted, context):
            if self.finish is None:
                has_more = batch.num_columns > len(wanted)
                yield arrays.apart(batch.select(wanted.names), batch) if has_more else batch
                continue
            step = max(1, inflated_batch(len(wanted)) // max(1, self.finished_row))
            for at in range(0, batch.num_rows, step):
                yield arrays.apart(self.finish(batch.slice(at, step), wanted), batch)


@mutable(slots=True)
class Strips(Piece):
    """Rows that were staged a few columns at a time."""

    strips: list[Staged]

    def __post_init__(self) -> None:
        self.rows, self.size = self.strips[0].rows, sum(strip.size for strip in self.strips)

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        names = set(wanted.names)
        needed = [strip for strip in self.strips if not names.isdisjoint(strip.schemas[0].names)]
        return joined_side_by_side([strip.batches(start, stop) for strip in needed])


def stage(spans: Iterable[Span], context: Context, keep: bool = True) -> Staged:
    """Write spans to a new scratch file, or only count them."""
    row_edges, byte_edges = [0], [0]
    schemas: list[pa.Schema] = []
    place = context.scratch.new_file() if keep else None
    with place.create(durable=False) if place else nullcontext() as sink:
        for rows, schema, data in spans:
            if rows:
                row_edges.append(row_edges[-1] + rows)
                byte_edges.append(byte_edges[-1] + len(data))
                schemas.append(
                    schemas[-1] if schemas and schemas[-1].equals(schema) else shared(schema)
                )
                if sink:
                    sink.write(data)
    return Staged(place, np.array(row_edges), np.array(byte_edges), schemas)
