"""Rows that each come several times as they are read, with no copy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Scale
from shardtool._core.classes import mutable
from shardtool._core.runtime.context import Context
from shardtool._rows.piece import Piece, side_by_side
from shardtool._rows.rows import Part, Rows
from shardtool._rows.splits import GROUP_START
from shardtool._rows.views import staged_numbers

COUNTS = pa.schema([("count", pa.int64())])
_STRIDE = 1 << 14  # The copies are counted for runs of so many rows.


def repeated(rows: Rows, counts: Rows) -> Rows:
    """`counts` lies in scratch, and has a number above zero for each row."""
    after, parts = rows.selection.changed(), []
    for part, first in zip(rows.parts, rows.edges, strict=False):
        own = counts.between(first, first + len(part))
        totals = [_counts_from(own, at).sum() for at in range(0, len(part), _STRIDE)]
        edges = arrays.edges_of(np.array(totals))
        count = int(edges[-1])
        figures = part.piece.figures() | {"rows": count, "size": part.size * count // len(part)}
        piece = _Repeated(Rows([part], rows.selection), own, edges, **figures)
        origin = replace(part.origin, columns=after.source_names, constants=())
        parts.append(Part.whole(piece, origin))
    return Rows(parts, after)


def _counts_from(counts: Rows, start: int) -> np.ndarray:
    return np.concatenate(list(staged_numbers(counts.between(start, start + _STRIDE))))


@mutable
class _Repeated(Piece):
    inner: Rows  # It has one part.
    counts: Rows
    made_before: np.ndarray  # So many rows come before each stride of the inner rows.

    def _source_of(self, row: int) -> tuple[int, int]:
        """The inner row that this is a copy of, and how many of its copies come before."""
        stride = int(self.made_before.searchsorted(row, "right")) - 1
        counts = _counts_from(self.counts, stride * _STRIDE)
        edges = self.made_before[stride] + arrays.edges_of(counts)
        at = int(edges.searchsorted(row, "right")) - 1
        return stride * _STRIDE + at, row - int(edges[at])

    def row_in_file(self, row: int) -> int:
        return self.inner.parts[0].row_in_file(self._source_of(row)[0])

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        (low, skip), high = self._source_of(start), self._source_of(stop - 1)[0] + 1
        inner, left = self.inner.only(wanted.names), stop - start
        scale = Scale(inner.selection.plain, extra=16)
        streams = [inner.read(context, low, high), staged_numbers(self.counts.between(low, high))]
        for batch, counts in side_by_side(streams):
            edges = arrays.edges_of(counts)
            end = min(int(edges[-1]), skip + left)
            step = max(1, context.batch_bytes // int(scale(batch).max()))
            for at in range(skip, end, step):
                numbers = np.arange(at, min(end, at + step))
                picks = edges.searchsorted(numbers, "right") - 1
                yield _starting_groups(batch.take(picks), numbers == edges[picks])
            left, skip = left - (end - skip), 0


def _starting_groups(batch: pa.RecordBatch, is_first_copy: np.ndarray) -> pa.RecordBatch:
    if (at := batch.schema.get_field_index(GROUP_START.name)) < 0:
        return batch
    starts = arrays.numbers(batch.column(at)) & is_first_copy
    return batch.set_column(at, GROUP_START, pa.array(starts))
