"""Finding keys in a table: in memory if it fits, and otherwise by the external sort.

Both ways give the same result. A key is a row of flat columns, and two nulls count as equal.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Scale
from shardtool._core.errors import DataError
from shardtool._core.memory import LOOKUP_COPIES, LOOKUP_ENTRY, THREAD
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._kernel import native
from shardtool._rows.materialise import Workers, computed, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, in_spans, scattered, with_row_numbers
from shardtool._rows.selection import Selection
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import MASK

POSITION, ABSENT = pa.field(f"{INTERNAL}position", pa.int64()), -1
_POSITIONS, PAIRS = pa.schema([POSITION]), pa.schema([ROW, POSITION])
_SLOTS, _EDGE = 10, 8  # A table takes these bytes for each key. Only texts have edges.
_MOST_KEYS = 2**31 - 2
_LOADING = threading.Lock()


class RepeatedKey(DataError):
    """Its arguments are two rows of a table that have one key. The caller words the message."""


def room(rows: Rows, context: Context) -> int:
    """The memory that a table may take while these rows are read. Threads share one table."""
    free = context.memory - rows.memory
    return max(free - THREAD * context.threads, free // 3)


def memory_for(size: int, keys: int) -> int:
    """For one of Arrow's hash tables, with the values that it is made from."""
    return LOOKUP_COPIES * size + LOOKUP_ENTRY * keys


def table_memory(keys: Rows, size: int) -> int:
    """For a Table of keys whose values take `size`. A byte more says if a value is null."""
    if len(keys) > _MOST_KEYS:
        return 2**62
    schema = keys.selection.plain
    doubles = sum(8 - kind.bit_width // 8 for kind in schema.types if pa.types.is_floating(kind))
    edge = 0 if Scale(schema).is_even else _EDGE
    return size + len(keys) * (_SLOTS + edge + len(schema) + doubles)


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


def column_sizes(rows: Rows, workers: Workers) -> Counter[str]:
    """Decoded bytes. What a file says of them is too rough, so columns that vary are measured."""
    scales = {field.name: Scale(pa.schema([field])) for field in rows.selection.plain}
    sizes = Counter({name: len(rows) * (scale.constant - 1) for name, scale in scales.items()})
    if varying := [name for name, scale in scales.items() if not scale.is_even]:
        schema = pa.schema((name, pa.int64()) for name in varying)
        found = computed(rows.only(varying), _measured, schema, workers, "Measuring")
        for batch in found.read(workers.context):
            sizes.update({name: int(arrays.numbers(batch[name]).sum()) for name in varying})
    return sizes


def _measured(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([np.array([each.nbytes]) for each in batch.columns], batch.schema.names)


def _packed(batches: Iterable[pa.RecordBatch]) -> tuple[int, bytearray, bytearray]:
    width, edges, data = 0, bytearray(8), bytearray()
    for width, own_edges, own in map(native.keys_pack, batches):
        if not width:
            edges += (np.frombuffer(own_edges, np.int64)[1:] + len(data)).data
        data += own
    return width, edges, data


class Table:
    """A hash table of keys. With `is_unique`, making it may raise RepeatedKey."""

    def __init__(self, batches: Iterable[pa.RecordBatch], is_unique: bool = False) -> None:
        self._keys = _packed(batches)
        firsts, slots = native.keys_index(*self._keys)
        self._slots = np.frombuffer(slots, np.uint32)  # A memoryview would not pickle.
        for earlier, at in _earlier_in(firsts) if is_unique else ():
            if len(repeats := np.flatnonzero(earlier != ABSENT)):
                raise RepeatedKey(int(earlier[repeats[0]]), at + int(repeats[0]))

    def positions(self, values: pa.RecordBatch) -> np.ndarray:
        """The first row with each of these keys, or ABSENT."""
        found = native.keys_find(*self._keys, self._slots, *native.keys_pack(values))
        return np.frombuffer(found, np.int32).astype(np.int64)


class InMemory:
    """A table that travels in tasks, and is read where it is first used."""

    def __init__(self, keys: Rows, is_unique: bool = False) -> None:
        self._keys, self._is_unique = keys, is_unique
        self._table: Table | None = None

    def loaded(self, context: Context) -> Table:
        with _LOADING:
            if self._table is None:
                self._table = Table(self._keys.read(context), self._is_unique)
        return self._table


def _earlier_in(firsts: memoryview) -> Iterator[tuple[np.ndarray, int]]:
    for own, at in in_spans(np.frombuffer(firsts, np.int32)):
        yield np.where(own == np.arange(at, at + len(own)), np.int64(ABSENT), own), at


def _fits(keys: Rows, beside: Rows, workers: Workers) -> bool:
    free = min(room(each, workers.context) for each in (keys, beside))
    return (
        table_memory(keys, 0) <= free
        and table_memory(keys, column_sizes(keys, workers).total()) <= free
    )


def positions(values: Rows, keys: Rows, workers: Workers, is_unique: bool = False) -> Rows:
    """The first row of `keys` that equals each row of `values`, or ABSENT.

    Both have the same selection. With `is_unique`, this raises RepeatedKey.
    """
    if not _fits(keys, values, workers):
        return by_sorting(values, keys, ABSENT, workers, is_unique)
    find = partial(_positions, InMemory(keys, is_unique))
    return computed(values, find, _POSITIONS, workers, "Looking up")


def _positions(
    table: InMemory, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([table.loaded(context).positions(batch)], schema=_POSITIONS)


def earlier_rows(keys: Rows, workers: Workers) -> Rows:
    """For each row, the first one with its key. That is ABSENT where no earlier row has the key."""
    if _fits(keys, keys, workers):
        return materialise([keys], _earlier_in_memory, _POSITIONS, workers)
    return scattered(_sorted_pairs(keys, 0, False, workers), len(keys), ABSENT, workers)


def _earlier_in_memory(keys: Rows, context: Context) -> Piece:
    found = _earlier_in(native.keys_index(*_packed(keys.read(context)))[0])
    return stage(
        (serialize(pa.record_batch([own], schema=_POSITIONS)) for own, _ in found), context
    )


def absent(found: Rows, workers: Workers, is_wanted: bool = True) -> Rows:
    """A mask of the positions that are ABSENT, or of the others."""
    return computed(found, partial(_absent, is_wanted), MASK, workers, "Filtering")


def _absent(
    is_wanted: bool, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    flags = (arrays.numbers(batch.column(0)) == ABSENT) == is_wanted
    yield pa.record_batch([arrays.from_numbers(flags, pa.bool_(), None)], schema=MASK)


def by_sorting(
    values: Rows, keys: Rows, absent: int, workers: Workers, is_unique: bool = False
) -> Rows:
    """Sorted together, each value follows its key, whose row number is its position."""
    if not len(keys):
        return scattered(Rows([], Selection.whole(PAIRS)), len(values), absent, workers)
    both = Rows(keys.parts + values.parts, values.selection)
    pairs = _sorted_pairs(both, len(keys), is_unique, workers)
    return scattered(pairs, len(values), absent, workers)


def _sorted_pairs(rows: Rows, entries: int, is_unique: bool, workers: Workers) -> Rows:
    grouped = in_order(with_row_numbers(rows), Key(tuple(rows.schema.names)), [ROW.name], workers)
    tasks = grouped.at_groups(task_count(workers), workers.context)
    return materialise(tasks, partial(_pairs, entries, is_unique), PAIRS, workers)


def _pairs(entries: int, is_unique: bool, split_rows: SplitRows, context: Context) -> Piece:
    """Each row that repeats a key, with the first row of that key.

    If there are `entries`, so many rows are a table, and the others are sought only in that.
    """

    def spans() -> Iterator[Span]:
        carried = 0
        for batch, edges in split_rows.in_groups(context):
            numbers, inside = arrays.numbers(batch.column(0)), edges.clip(0, len(batch))
            firsts = numbers[inside[:-1]]
            firsts[0] = carried if edges[0] < 0 else firsts[0]
            carried, found = firsts[-1], np.repeat(firsts, np.diff(inside))
            is_found = found != numbers
            if is_unique and len(repeats := np.flatnonzero(is_found & (numbers < entries))):
                raise RepeatedKey(int(found[repeats[0]]), int(numbers[repeats[0]]))
            if entries:
                is_found &= (numbers >= entries) & (found < entries)
            columns = [numbers[is_found] - entries, found[is_found]]
            yield serialize(pa.record_batch(columns, schema=PAIRS))

    return stage(spans(), context)
