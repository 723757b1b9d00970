"""Rows of whole documents. Each document is given a row, and the external sort brings it there."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, as_rows
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece, trimmed
from shardtool._rows.rows import Rows
from shardtool._rows.splits import ordered
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import beside
from shardtool._steps.pack.bins import row_of_each
from shardtool._steps.pack.documents import SIZE, Documents

SEQ_LENGTHS = pa.field("seq_lengths", pa.list_(pa.int32()))
_ROW = pa.field(f"{INTERNAL}packed row", pa.int64())
_WINDOW = 1 << 17  # So many documents are packed together. It decides the bytes, so it is fixed.
_STRIDE = 64  # A read can start at every so many rows.


def whole_rows(rows: Rows, documents: Documents, length: int, workers: Workers) -> Piece:
    sizes, starts = rows.only([SIZE.name]), range(0, len(rows), _WINDOW)
    tasks = [(sizes.between(at, min(len(rows), at + _WINDOW)), at) for at in starts]
    workers.reporter.step("Packing", rows=len(rows))
    pieces, counts, tokens, firsts = zip(*workers.map(partial(_placed, length), tasks), strict=True)
    places = as_rows(pieces, pa.schema([_ROW]), "the packed rows")
    rows = rows.only(documents.names)
    rows = beside(rows, places, rows.selection.changed([_ROW]))
    rows = ordered(rows, Key(sort_by=((_ROW.name, False),)), (), workers)
    row_edges = [
        np.arange(0, count, _STRIDE) + before
        for count, before in zip(counts, arrays.edges_of(np.array(counts)), strict=False)
    ]
    width = sum(rows.selection.plain.field(n).type.value_type.byte_width for n in documents.names)
    return _Whole(
        rows,
        documents,
        np.concatenate(row_edges),
        np.concatenate(firsts),
        rows=sum(counts),
        size=sum(tokens) * width,
        heaviest_row=min(length, max(tokens)) * width,
    )


def _placed(
    length: int, task: tuple[Rows, int], context: Context
) -> tuple[Piece, int, int, np.ndarray]:
    """Each document's row, the rows and tokens in all, and the document that starts each stride.

    Rows keep the order of their longest documents, so that a shuffle before `pack` still holds.
    """
    window, first = task
    sizes = np.concatenate([arrays.numbers(batch.column(0)) for batch in window.read(context)])
    filled = np.flatnonzero(sizes)
    found = filled[row_of_each(sizes[filled], length)]
    # A document with no token goes wherever it adds no row.
    places = np.full(len(sizes), found.min(initial=len(sizes)))
    places[filled] = found
    counts = np.bincount(places) if len(filled) else places[:0]
    starts = arrays.edges_of(counts[counts > 0])[:-1]
    numbers = first + places if len(filled) else np.full(len(sizes), first)
    piece = stage([serialize(pa.record_batch([numbers], [_ROW.name]))], context)
    context.advance(len(sizes), 0)
    return piece, len(starts), int(sizes.sum()), first + starts[::_STRIDE]


@mutable
class _Whole(Piece):
    source: Rows  # These are the documents, in the order of their rows.
    documents: Documents
    row_edges: np.ndarray  # These rows start at these documents.
    document_edges: np.ndarray

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        stride = int(self.row_edges.searchsorted(start, "right")) - 1
        batches = _uncut(self.source.read(context, int(self.document_edges[stride])))
        packed = (self._packed(batch, wanted) for batch in batches)
        return trimmed(packed, start - int(self.row_edges[stride]), stop - start)

    def _packed(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        sizes = self.documents.sizes(batch)
        places, sizes = arrays.numbers(batch[_ROW.name])[sizes > 0], sizes[sizes > 0]
        edges = np.append(np.flatnonzero(np.diff(places, prepend=-1)), len(places))
        totals = np.diff(arrays.edges_of(sizes)[edges])
        parts = {
            name: (totals, items)
            for name, items in zip(self.documents.names, self.documents.joined(batch), strict=True)
        }
        parts[SEQ_LENGTHS.name] = (np.diff(edges), sizes.astype(np.int32))
        columns = [
            arrays.make_list(field.type, parts[field.name][0], pa.array(parts[field.name][1]), None)
            for field in wanted
        ]
        return pa.record_batch(columns, wanted.names)


def _uncut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches that end where a packed row ends."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        places = arrays.numbers(batch[_ROW.name])
        last = int(places.searchsorted(places[-1]))
        if last or (held and held[-1][_ROW.name][0].as_py() != places[0]):
            yield arrays.one_batch([*held, batch[:last]])
            held = []
        held.append(batch[last:])
    if held:
        yield arrays.one_batch(held)
