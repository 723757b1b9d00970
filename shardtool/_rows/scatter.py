"""Bringing values that a sort has moved back into the order of their rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, materialise
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import Change, mapped

ROW = pa.field(f"{INTERNAL}row", pa.int64())
_SPAN_ROWS = 1 << 17


def with_row_numbers(rows: Rows) -> Rows:
    return mapped(rows, Change((), [ROW.name], _numbers, 8), rows.selection.changed([ROW]))


def _numbers(batch: pa.RecordBatch, first: int, context: Context) -> list[pa.RecordBatch]:
    return [pa.record_batch([np.arange(first, first + len(batch))], [ROW.name])]


def scattered(pairs: Rows, count: int, default: int, workers: Workers) -> Rows:
    """A column of `count` numbers, from pairs of a row's number and its value.

    Each task fills as many rows as fit in memory, and reads all the pairs to do so.
    """
    field = pairs.schema.field(1)
    window = workers.context.reader_bytes // arrays.numpy_type(field.type).itemsize
    tasks = [(start, min(count, start + window)) for start in range(0, count, window)]
    return materialise(tasks, partial(_filled, pairs, default), pa.schema([field]), workers)


def _filled(pairs: Rows, default: int, window: tuple[int, int], context: Context) -> Piece:
    (start, stop), field = window, pairs.schema.field(1)
    filled = np.full(stop - start, default, arrays.numpy_type(field.type))
    for batch in pairs.read(context):
        rows, values = map(arrays.numbers, batch.columns)
        inside = (start <= rows) & (rows < stop)
        filled[rows[inside] - start] = values[inside]
    return staged_column(filled, field.name, context)


def staged_column(values: np.ndarray, name: str, context: Context) -> Piece:
    column = arrays.from_numbers(values, pa.from_numpy_dtype(values.dtype), None)
    return stage(
        (serialize(pa.record_batch([own], [name])) for own, _ in in_spans(column)), context
    )


def in_spans(rows: Any) -> Iterator[tuple[Any, int]]:
    """Slices of a long array or batch, each with the number of its first row."""
    return ((rows[at : at + _SPAN_ROWS], at) for at in range(0, len(rows), _SPAN_ROWS))
