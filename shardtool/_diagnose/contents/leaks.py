"""Rows or keys that lie in two splits. Hashes pick the suspects, and the values decide."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.meanings import WRAPPED_FILE
from shardtool._core.arrow.schema import is_listlike, is_nested
from shardtool._core.classes import mutable
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._diagnose.profile.source import SplitRows
from shardtool._rows.materialise import as_rows, computed
from shardtool._rows.order import hashing, in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change, mapped, masked

_HASHED = pa.schema([(f"{INTERNAL}digest", pa.uint64()), ROW])
_SUSPECTS = pa.schema([ROW, ("is_suspect", pa.bool_())])
_IS_NULL = pa.field(f"{INTERNAL}is_null", pa.bool_())


@mutable
class Overlap:
    """A value belongs to the first split that has it, and leaks into any later one."""

    # This counts rows, by the split that owns them and the other one.
    leaked: Counter[tuple[str, str]] = field(default_factory=Counter)
    values: int = 0  # The distinct values that leak.
    repeats: int = 0  # The rows whose value an earlier row of the same split has.
    example: tuple[int, int] | None = None  # Two rows of different splits, with one value.


def overlap_of_rows(rows: SplitRows, columns: list[str], hashed: list[str]) -> Overlap:
    """Only the rows that are alike in the columns `hashed` are sorted by all of `columns`."""
    workers, values = rows.workers, rows.together(columns)
    hashes = computed(rows.together(hashed), _hashed, _HASHED, workers, "Hashing")
    ordered = in_order(hashes, Key((_HASHED.names[0],)), [ROW.name], workers)

    def suspects() -> Iterator[Span]:
        for batch, edges in ordered.in_groups(workers.context):
            is_shared = np.repeat(np.diff(edges) > 1, np.diff(edges.clip(0, len(batch))))
            numbers = arrays.numbers(batch.column(0))[is_shared]
            flags = np.ones(len(numbers), bool)
            yield serialize(pa.record_batch([numbers, flags], schema=_SUSPECTS))

    pairs = as_rows([stage(suspects(), workers.context)], _SUSPECTS, "the repeated rows")
    if not len(pairs):
        return Overlap()
    mask = scattered(pairs, len(values), False, workers)
    return _overlap(masked(with_row_numbers(values), mask), columns, rows)


def overlap_of_keys(rows: SplitRows, columns: list[str]) -> Overlap:
    return _overlap(with_row_numbers(rows.together(columns)), columns, rows)


def _hashed(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    hashes = np.zeros(len(batch), np.uint64)
    for column in batch.columns:
        hashes = hashing.combine([hashes, _hashes(column)])
    yield pa.record_batch([hashes, np.arange(first, first + len(batch))], schema=_HASHED)


def _hashes(column: pa.Array) -> np.ndarray:
    column = _unwrapped(column)
    if pa.types.is_struct(column.type):
        return hashing.combine([np.zeros(len(column), np.uint64), *map(_hashes, column.flatten())])
    if not is_listlike(column.type):
        return hashing.hash_values(column)
    sizes, items = arrays.list_parts(column)
    edges, hashes = arrays.edges_of(sizes), np.empty(len(column), np.uint64)
    cuts = arrays.cuts_of(edges + np.arange(len(edges)), 1 << 17).tolist()
    for start, stop in pairwise(cuts):  # An item grows to several words here.
        own = edges[start : stop + 1] - edges[start]
        places = np.arange(own[-1]) - np.repeat(own[:-1], sizes[start:stop])
        placed = hashing.mix(_hashes(items[edges[start] : edges[stop]]) + places.view(np.uint64))
        hashes[start:stop] = np.diff(np.append(np.uint64(0), np.cumsum(placed))[own])
    return hashes


def _unwrapped(column: pa.Array) -> pa.Array:
    """A file is the same file under any name."""
    if column.type != WRAPPED_FILE:
        return column
    data, path = column.flatten()
    return data.fill_null(arrays.as_binary(path)) if data.null_count else data


def _flattened(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    """The sort takes no nested values. JSON spells equal ones alike, and all others apart."""
    for block in blocks([batch], Scale(batch.schema, lambda field: 16), context.batch_bytes):
        columns = list(map(_unwrapped, block.batch.columns))
        is_null = np.logical_and.reduce([arrays.numbers(each.is_null()) for each in columns])
        flat = [jsontext.to_json(each) if is_nested(each.type) else each for each in columns]
        yield pa.record_batch([*flat, is_null], [*batch.schema.names, _IS_NULL.name])


def _overlap(numbered: Rows, columns: list[str], rows: SplitRows) -> Overlap:
    nested = [name for name in columns if is_nested(rows.schema.field(name).type)]
    after = numbered.selection.changed([*(pa.field(n, pa.binary()) for n in nested), _IS_NULL])
    flat = mapped(numbered, Change(columns, [*columns, _IS_NULL.name], _flattened), after)
    # The sort is stable, so the rows of a value come split by split.
    ordered = in_order(flat, Key(tuple(columns)), [ROW.name, _IS_NULL.name], rows.workers)
    ends = np.array(rows.edges[1:])
    names, found = list(rows.by_split), Overlap()
    last_row = last_first = 0
    for batch, edges in ordered.in_groups(rows.workers.context):
        numbers, is_null = map(arrays.numbers, batch.columns)
        inside = edges.clip(0, len(batch))
        firsts = numbers[inside[:-1]]
        if edges[0] < 0:
            firsts[0] = last_first
        firsts, before = np.repeat(firsts, np.diff(inside)), np.append(last_row, numbers[:-1])
        last_first, last_row = firsts[-1], numbers[-1]
        owners, splits, splits_before = ends.searchsorted([firsts, numbers, before], "right")
        found.repeats += int(((numbers != firsts) & (splits == splits_before)).sum())
        is_leaked = (splits != owners) & ~is_null
        found.values += int((is_leaked & (splits_before == owners)).sum())
        pairs = np.bincount((owners * len(names) + splits)[is_leaked])
        for pair in np.flatnonzero(pairs).tolist():
            found.leaked[names[pair // len(names)], names[pair % len(names)]] += int(pairs[pair])
        if is_leaked.any():
            at = np.flatnonzero(is_leaked)[numbers[is_leaked].argmin()]
            if found.example is None or numbers[at] < found.example[1]:
                found.example = int(firsts[at]), int(numbers[at])
    return found
