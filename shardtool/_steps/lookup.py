"""Finding values in a table of keys: in memory if it fits, and otherwise by the external sort."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.conform import conform
from shardtool._core.memory import LOOKUP_COPIES, LOOKUP_ENTRY
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch

POSITION = pa.field("position", pa.int64())
_LOADING = threading.Lock()


def room(rows: Rows, context: Context) -> int:
    """The memory that each thread's table may take while these rows are read."""
    return (context.memory - rows.memory) // 2 // context.threads


def memory_for(size: int, keys: int) -> int:
    return LOOKUP_COPIES * size + LOOKUP_ENTRY * keys


def sharing_memory(sizes: Mapping[str, int], room: int) -> Iterator[list[str]]:
    """Groups of tables that fit together. One that is too large is alone in its group."""
    group, total = list[str](), 0
    for name in sorted(sizes, key=sizes.__getitem__):
        if group and total + sizes[name] > room:
            yield group
            group, total = [], 0
        group.append(name)
        total += sizes[name]
    yield group


class InMemory:
    """One column of keys. It travels in tasks, and is read where it is first used."""

    def __init__(self, keys: Rows, kind: pa.DataType) -> None:
        self._keys, self._kind, self._loaded = keys, kind, None

    def positions(self, values: pa.Array, context: Context) -> pa.Array:
        """The first row with each value as its key, or null."""
        with _LOADING:
            if self._loaded is None:
                found = [conform(b.column(0), self._kind) for b in self._keys.read(context)]
                self._loaded = pa.concat_arrays(found)
        return pc.index_in(values, self._loaded)


def by_sorting(values: Rows, keys: Rows, absent: int, workers: Workers) -> Rows:
    """The first row of `keys` that equals each row of `values`. Both have the same selection.

    Sorted together, each value follows its key, whose row number is its position.
    """
    both = Rows(keys.parts + values.parts, values.selection)
    key = Key(tuple(values.schema.names))
    grouped = in_order(with_row_numbers(both), key, [ROW.name], workers)
    tasks = grouped.at_groups(task_count(workers), workers.context)
    pairs = materialise(tasks, partial(_found, len(keys)), pa.schema([ROW, POSITION]), workers)
    return scattered(pairs, len(values), absent, workers)


def _found(entries: int, stretch: Stretch, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        carried = 0
        for batch, edges in stretch.in_groups(context):
            numbers, inside = arrays.numbers(batch.column(0)), edges.clip(0, len(batch))
            firsts = numbers[inside[:-1]]
            firsts[0] = carried if edges[0] < 0 else firsts[0]
            carried, positions = firsts[-1], np.repeat(firsts, np.diff(inside))
            is_found = (numbers >= entries) & (positions < entries)
            columns = [numbers[is_found] - entries, positions[is_found]]
            yield serialize(pa.record_batch(columns, [ROW.name, POSITION.name]))

    return stage(spans(), context)
