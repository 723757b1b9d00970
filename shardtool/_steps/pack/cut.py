"""Rows of one length, which are cut from the documents wherever that length ends."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import mutable
from shardtool._core.runtime.context import Context
from shardtool._rows.piece import Piece, trimmed
from shardtool._rows.rows import Rows
from shardtool._steps.pack.documents import SIZE, Documents

_STRIDE = 1 << 18  # A read can start at a document about every so many tokens.


def cut_rows(
    rows: Rows, documents: Documents, schema: pa.Schema, context: Context
) -> tuple[Piece, int]:
    """With the number of tokens that are left over. The rows are cut only as they are read."""
    row_edges, token_edges, rows_before, total = [], [], 0, 0
    for batch in rows.only([SIZE.name]).read(context):
        edges = arrays.edges_of(arrays.numbers(batch.column(0)))
        starts = np.append(0, arrays.cuts_of(edges, _STRIDE)[1:-1])
        row_edges += (rows_before + starts).tolist()
        token_edges += (total + edges[starts]).tolist()
        rows_before, total = rows_before + len(batch), total + int(edges[-1])
    (length,) = schema.field(0).type.shape
    count, rest = divmod(total, length)
    row_bytes = length * sum(kind.value_type.byte_width for kind in schema.types)
    piece = _Cut(
        rows.only(documents.names),
        documents,
        np.array(row_edges),
        np.array(token_edges),
        rows=count,
        size=count * row_bytes,
    )
    return piece, rest


@mutable
class _Cut(Piece):
    source: Rows
    documents: Documents
    row_edges: np.ndarray  # These documents start at these tokens.
    token_edges: np.ndarray

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        (length,), held = wanted.field(0).type.shape, list[pa.RecordBatch]()
        first = int(self.token_edges.searchsorted(start * length, "right")) - 1
        batches = (
            pa.record_batch(self.documents.joined(batch), self.documents.names).select(wanted.names)
            for batch in self.source.read(context, int(self.row_edges[first]))
        )
        skip = start * length - int(self.token_edges[first])
        for batch in trimmed(batches, skip, (stop - start) * length):
            held.append(batch)
            if count := sum(map(len, held)) // length:
                items, sizes = arrays.one_batch(held), np.full(count, length)
                tensors = [
                    arrays.make_list(field.type, sizes, items[field.name][: count * length], None)
                    for field in wanted
                ]
                yield pa.record_batch(tensors, wanted.names)
                held = [items[count * length :]]
