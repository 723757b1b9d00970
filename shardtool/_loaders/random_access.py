"""Rows by number, as Python values."""

from bisect import bisect_right
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_nested, is_tensor, rebuild, walk
from shardtool._core.errors import reading
from shardtool._loaders.handle import Handle

_READ_AHEAD = 4096  # So many rows are read ahead once indices are seen to come in order.


class RandomAccess:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._window: tuple[int, Any] = (-1, ())  # This is a first row, and a batch from there.

    def row(self, index: int) -> dict[str, Any]:
        start, batch = self._window
        if not start <= index < start + len(batch):
            count = _READ_AHEAD if index == start + len(batch) else 1
            start, batch = index, next(self._handle.read(index, index + count))
            self._window = start, batch
        return as_dicts(batch.slice(index - start, 1), self._handle.rows.schema)[0]

    def rows(self, indices: np.ndarray) -> list[dict[str, Any]]:
        """Indices that share a block or a row group are served by one read of it."""
        wanted, places = np.unique(indices, return_inverse=True)
        found = []
        while len(wanted):
            at = int(wanted[0])
            near = wanted[: wanted.searchsorted(self._next_seek_point(at))]
            for batch in self._handle.read(at, int(near[-1]) + 1):
                found.append(batch.take(near[(near >= at) & (near < at + len(batch))] - at))
                at += len(batch)
            wanted = wanted[len(near) :]
        schema = self._handle.rows.schema
        return as_dicts(arrays.one_batch(found).take(places), schema) if found else []

    def _next_seek_point(self, row: int) -> int:
        rows = self._handle.rows
        number = bisect_right(rows.edges, row) - 1
        part, edge = rows.parts[number], rows.edges[number]
        with self._handle.watched(), reading(part.origin.name, part.origin.kind):
            points = part.piece.seek_points()
        following = bisect_right(points, row - edge)
        return edge + (points[following] if following < len(points) else len(part))


def as_dicts(batch: pa.RecordBatch, schema: pa.Schema) -> list[dict[str, Any]]:
    columns = [
        _values(column, field.type) for column, field in zip(batch.columns, schema, strict=True)
    ]
    names = schema.names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(column: pa.Array, kind: pa.DataType) -> list[Any]:
    if is_tensor(kind):
        items = arrays.list_parts(column)[1]
        values = arrays.numbers(items).copy() if items.null_count else items.to_numpy(False, True)
        if items.null_count:
            values = np.ma.array(values, mask=arrays.numbers(items.is_null()))
        tensors = iter(values.reshape(len(column) - column.null_count, *kind.shape))
        return [next(tensors) if valid else None for valid in column.is_valid().to_pylist()]
    if any(map(is_tensor, walk(column.type))):
        return _with_tensors(column)
    # Python has nothing for times finer than a microsecond, or past the year 9999.
    if kind != pa.time64("ns") or not (arrays.numbers(column) % 1000).any():
        with suppress(ValueError, OverflowError):
            return (conform(column, kind) if kind == pa.uuid() else column).to_pylist()
    if is_nested(column.type):
        return conform(column, _as_ticks(column.type)).to_pylist()
    code = "m" if pa.types.is_duration(kind) or pa.types.is_time(kind) else "M"
    unit = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    times = arrays.numbers(column).astype(f"{code}8[{unit}]")
    return [t if ok else None for t, ok in zip(times, column.is_valid().to_pylist(), strict=True)]


def _with_tensors(column: pa.Array) -> list[Any]:
    """Arrow would flatten the tensors inside lists and structs. A list of them is one array."""
    kind = column.type
    if pa.types.is_struct(kind):
        fields = (_values(child, child.type) for child in column.flatten())
        rows: list[Any] = [
            dict(zip(kind.names, row, strict=True)) for row in zip(*fields, strict=True)
        ]
    else:
        sizes, items = arrays.list_parts(column)
        values: Any = _values(items, items.type)
        if pa.types.is_map(kind):
            values = [(entry["key"], entry["value"]) for entry in values]
        elif is_tensor(items.type) and all(type(each) is np.ndarray for each in values):
            dtype = values[0].dtype if values else arrays.list_parts(items)[1].to_numpy(False).dtype
            values = np.array(values, dtype).reshape(len(values), *items.type.shape)
        rows = [values[start:stop] for start, stop in pairwise(arrays.edges_of(sizes).tolist())]
    return [
        row if ok else None for row, ok in zip(rows, column.is_valid().to_pylist(), strict=True)
    ]


def _as_ticks(kind: pa.DataType) -> pa.DataType:
    if is_nested(kind):
        return rebuild(kind, _as_ticks)
    return pa.from_numpy_dtype(arrays.numpy_type(kind)) if pa.types.is_temporal(kind) else kind
