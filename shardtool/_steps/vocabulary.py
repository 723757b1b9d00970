"""A column's values in the order of their ids: counting them, and looking them up."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.memory import LOOKUP_COPIES, LOOKUP_ENTRY
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, as_rows, computed, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch

# The first two rows of a vocabulary are null, as these ids stand for no value.
NULL, UNSEEN = 0, 1
VALUE, COUNT, ID = "value", pa.field("count", pa.int64()), pa.field("id", pa.int64())


def learn(values: Rows, workers: Workers) -> Rows:
    """Each value with its count, from one column named VALUE."""
    schema = pa.schema([*values.selection.plain, COUNT])
    partly = computed(values, _counted, schema, workers, "Counting")
    grouped = in_order(partly, Key((VALUE,)), schema.names, workers)
    totals = materialise(
        grouped.at_groups(task_count(workers), workers.context), _summed, schema, workers
    )
    ranked = in_order(
        totals, Key(sort_by=((COUNT.name, True), (VALUE, False))), schema.names, workers
    )
    reserved = pa.record_batch([pa.nulls(2, kind) for kind in schema.types], schema=schema)
    pieces = [stage([serialize(reserved)], workers.context), *(p.piece for p in ranked.rows.parts)]
    return as_rows(pieces, schema, "the vocabulary")


def _counted(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch(batch.column(0).drop_null().value_counts().flatten(), [VALUE, COUNT.name])


def _summed(stretch: Stretch, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        carried = 0
        for batch, edges in stretch.in_groups(context):
            starts, has_ended = edges[:-1].clip(0), edges[1:] <= len(batch)
            sums = np.add.reduceat(arrays.numbers(batch[COUNT.name]), starts)
            sums[0] += carried
            carried = 0 if has_ended[-1] else sums[-1]
            values = batch[VALUE].take(starts[has_ended])
            yield serialize(pa.record_batch([values, sums[has_ended]], batch.schema.names))

    return stage(spans(), context)


def look_up(values: Rows, vocabulary: Rows, workers: Workers) -> Rows:
    """The id of each value. Both have the same selection, of the one column VALUE."""
    context = workers.context
    table = LOOKUP_COPIES * vocabulary.size + LOOKUP_ENTRY * len(vocabulary)
    if table * context.threads > (context.memory - values.memory) // 2:
        return _joined(values, vocabulary, workers)
    # Arrow builds its table anew for each batch, so a batch is to be about as long.
    return computed(
        values, _InMemory(vocabulary), pa.schema([ID]), workers, "Encoding", vocabulary.size
    )


class _InMemory:
    def __init__(self, vocabulary: Rows) -> None:
        self._vocabulary, self._known = vocabulary, None

    def __call__(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        if self._known is None:
            self._known = pa.concat_arrays([b.column(0) for b in self._vocabulary.read(context)])
        ids = pc.index_in(batch.column(0), self._known).fill_null(UNSEEN)
        yield pa.record_batch([ids.cast(ID.type)], [ID.name])


def _joined(values: Rows, vocabulary: Rows, workers: Workers) -> Rows:
    """Sorted together, each value follows its entry. An entry's row number is its id."""
    both = Rows(vocabulary.parts + values.parts, values.selection)
    grouped = in_order(with_row_numbers(both), Key((VALUE,)), [ROW.name], workers)
    tasks = grouped.at_groups(task_count(workers), workers.context)
    pairs = materialise(tasks, partial(_ids, len(vocabulary)), pa.schema([ROW, ID]), workers)
    return scattered(pairs, len(values), UNSEEN, workers)


def _ids(entries: int, stretch: Stretch, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        carried = 0
        for batch, edges in stretch.in_groups(context):
            numbers, inside = arrays.numbers(batch.column(0)), edges.clip(0, len(batch))
            firsts = numbers[inside[:-1]]
            firsts[0] = carried if edges[0] < 0 else firsts[0]
            carried, ids = firsts[-1], np.repeat(firsts, np.diff(inside))
            is_seen = (numbers >= entries) & (ids < entries)
            yield serialize(
                pa.record_batch([numbers[is_seen] - entries, ids[is_seen]], [ROW.name, ID.name])
            )

    return stage(spans(), context)
