"""Learning a vocabulary: a column's values with their counts, in the order of their ids."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_listlike, item_type
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, as_rows, computed, materialise, task_count
from shardtool._rows.order import hashing, in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change, mapped
from shardtool._steps.shared import lookup

# The first two rows of a vocabulary are null, as the ids 0 and 1 stand for no value.
UNSEEN = 1
VALUE, COUNT, ID = "value", pa.field("count", pa.int64()), pa.field("id", pa.int64())
_RANKING = Key(sort_by=((COUNT.name, True), (VALUE, False)))


def item_of(kind: pa.DataType) -> pa.DataType:
    return item_type(kind) if is_listlike(kind) else kind


def comparable(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(kind):
        return pa.float64()
    return pa.string() if kind == pa.null() else kind


def values_in(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A column's values, or its lists' items. All NaNs become one, and so do both zeros."""
    values = conform(arrays.list_parts(column)[1] if is_listlike(column.type) else column, kind)
    if not pa.types.is_floating(kind):
        return values
    bits = hashing.float_bits(arrays.numbers(values))
    return arrays.from_numbers(bits.view(np.float64), kind, arrays.validity(values))


def values_of(column: Rows, kind: pa.DataType, workers: Workers) -> Rows:
    """The same for rows of one column, as a column named VALUE."""
    schema, compute = pa.schema([(VALUE, kind)]), partial(_as_values, kind)
    if is_listlike(column.selection.plain.field(0).type):
        return computed(column, compute, schema, workers, "Reading lists")
    return mapped(column, Change(column.schema.names, [VALUE], compute), Selection.whole(schema))


def _as_values(
    kind: pa.DataType, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([values_in(batch.column(0), kind)], [VALUE])


def learn(rows: Rows, workers: Workers) -> dict[str, Rows]:
    """The vocabulary of each column. One pass counts the values of all of them, batch by batch."""
    context = workers.context
    schemas = {
        field.name: pa.schema([(VALUE, comparable(item_of(field.type))), COUNT])
        for field in rows.selection.plain
    }
    lists = pa.schema((name, pa.list_(pa.struct(own))) for name, own in schemas.items())
    partly = computed(rows, partial(_counted, lists), lists, workers, "Counting")
    sizes = dict.fromkeys(schemas, 0)
    for batch in partly.read(context):
        for name, column in zip(schemas, batch.columns, strict=True):
            items = column.flatten()
            sizes[name] += lookup.memory_for(items.nbytes, len(items))
    found, room = {}, context.reader_bytes
    for group in lookup.sharing_memory(sizes, room):
        if sizes[group[0]] > room:
            found[group[0]] = _ranked_by_sorting(partly.only(group), schemas[group[0]], workers)
            continue
        table = pa.Table.from_batches(partly.only(group).read(context), partly.only(group).schema)
        for name in group:
            found[name] = [stage(map(serialize, _ranked(table[name], schemas[name])), context)]
    return {name: _with_reserved_ids(found[name], own, context) for name, own in schemas.items()}


def _counted(
    lists: pa.Schema, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    """One row, which has for each column a list of its values and their counts."""
    columns = []
    for field, column in zip(lists, batch.columns, strict=True):
        entry = field.type.value_type
        counts = values_in(column, entry[0].type).drop_null().value_counts()
        items = pa.StructArray.from_arrays(counts.flatten(), fields=list(entry))
        columns.append(arrays.make_list(field.type, np.array([len(items)]), items, None))
    yield pa.record_batch(columns, schema=lists)


def _ranked(lists: pa.ChunkedArray, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    values, counts = lists.combine_chunks().flatten().flatten()
    if len(values):
        encoded = values.dictionary_encode()
        totals = np.zeros(len(encoded.dictionary), np.int64)
        np.add.at(totals, arrays.numbers(encoded.indices), arrays.numbers(counts))
        batch = pa.record_batch([encoded.dictionary, totals], schema=schema)
        yield batch.take(_RANKING.sort(batch)[0])


def _ranked_by_sorting(lists: Rows, schema: pa.Schema, workers: Workers) -> list[Piece]:
    partly = computed(lists, _entries, schema, workers, "Counting")
    grouped = in_order(partly, Key((VALUE,)), schema.names, workers)
    tasks = grouped.at_groups(task_count(workers), workers.context)
    ranked = in_order(materialise(tasks, _summed, schema, workers), _RANKING, schema.names, workers)
    return [part.piece for part in ranked.rows.parts]


def _entries(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch(batch.column(0).flatten().flatten(), [VALUE, COUNT.name])


def _summed(split_rows: SplitRows, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        carried = 0
        for batch, edges in split_rows.in_groups(context):
            starts, has_ended = edges[:-1].clip(0), edges[1:] <= len(batch)
            sums = np.add.reduceat(arrays.numbers(batch[COUNT.name]), starts)
            sums[0] += carried
            carried = 0 if has_ended[-1] else sums[-1]
            values = batch[VALUE].take(starts[has_ended])
            yield serialize(pa.record_batch([values, sums[has_ended]], batch.schema.names))

    return stage(spans(), context)


def _with_reserved_ids(pieces: Iterable[Piece], schema: pa.Schema, context: Context) -> Rows:
    reserved = pa.record_batch([pa.nulls(2, kind) for kind in schema.types], schema=schema)
    return as_rows([stage([serialize(reserved)], context), *pieces], schema, "the vocabulary")
