"""The rows of some groups of an HDF5 file, which have the same columns."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import field, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.ragged import untensored
from shardtool._core.arrow.schema import is_tensor
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError
from shardtool._core.memory import COLUMN, HDF5_CHUNK_COPIES, PARSING_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB
from shardtool._rows.piece import Piece, joined_side_by_side
from shardtool._sources.added import repeated
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.attributes import holders, value_of
from shardtool._sources.hdf5.bands import Bands, Tiles
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.files import Opened, opened

SEEK_BYTES = 4 * MB


@frozen
class Plan:
    """How a group becomes rows."""

    columns: tuple[Column, ...]
    # Each is a column's name, and the attribute's own.
    attributes: tuple[tuple[str, str], ...] = ()
    constants: tuple[Column, ...] = ()  # These datasets have no rows, and hold for all.
    source_column: str | None = None
    is_one_row: bool = False
    encoding: str = "utf-8"


@mutable(slots=True)
class Datasets(Piece):
    column_memory: ClassVar[int] = 2 * COLUMN  # Each column has an open dataset.

    file: InputFile
    plan: Plan
    groups: list[str] = field(default_factory=list)
    # The rows of each dataset start at these numbers.
    edges: list[int] = field(default_factory=lambda: [0])
    row_bytes: int = 1
    band_rows: int = 1
    tiled: dict[tuple[str, Stored], Tiles] = field(default_factory=dict)

    def add(self, group: str, rows: int, used: list[Bands], attribute_bytes: int) -> None:
        chunk = max((bands.chunk_bytes for bands in used), default=0)
        band = sum(bands.band_bytes for bands in used)
        row_bytes = attribute_bytes + sum(
            bands.row_bytes * (bands.shape[0] if self.plan.is_one_row else 1) for bands in used
        )
        self.groups.append(group)
        self.rows += rows
        self.edges.append(self.rows)
        self.size += rows * row_bytes
        self.row_bytes = max(self.row_bytes, row_bytes)
        if self.plan.is_one_row:  # It is read whole, so staging has nothing to offer.
            self.heaviest_row = self.row_bytes
            self.memory = self.staged_memory = max(self.memory, HDF5_CHUNK_COPIES * chunk)
            return
        self.heaviest_row = max(self.heaviest_row, sum(bands.heaviest_row for bands in used))
        self.band_rows = max([self.band_rows, *(bands.chunk[0] for bands in used)])
        self.seek_cost = max(self.seek_cost, band)
        self.memory = max(self.memory, band + (HDF5_CHUNK_COPIES - 1) * chunk)
        self.staging_memory = max(
            self.staging_memory, HDF5_CHUNK_COPIES * chunk, PARSING_COPIES * row_bytes
        )

    def _batch_rows(self, context: Context) -> int:
        return max(1, context.large_batch_bytes // self.row_bytes)

    def seek_points(self) -> Sequence[int]:
        band = 1 if self.tiled else self.band_rows
        step = band * max(1, SEEK_BYTES // (band * self.row_bytes))
        if len(self.groups) == 1:
            return range(0, self.rows, step)
        spans = zip(self.edges, self.edges[1:], strict=False)
        return [row for start, stop in spans for row in range(start, stop, step)]

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        names = set(wanted.names)
        columns = [column for column in self.plan.columns if column.name in names]
        with opened(self.file) as h5:
            while start < stop:
                number = bisect_right(self.edges, start) - 1
                group, first = self.groups[number], self.edges[number]
                end = min(stop, self.edges[number + 1])
                constants = self._constants(h5, group, wanted)
                if self.plan.is_one_row:
                    whole = {c.name: self._whole(h5, group, c, wanted) for c in columns}
                    found = iter([(1, whole)])
                else:
                    span = start - first, end - first
                    found = self._slices(h5, group, *span, columns, wanted, context)
                for count, values in found:
                    yield from _with_constants(count, values, constants, wanted, context)
                start = end

    def _constants(self, h5: Opened, group: str, wanted: pa.Schema) -> dict[str, pa.Array]:
        asked = [pair for pair in self.plan.attributes if pair[0] in wanted.names]
        nodes = holders(h5, group) if asked else {}
        found = {
            name: untensored(value_of(nodes[own], own, self.plan.encoding), wanted.field(name).type)
            for name, own in asked
        }
        for column in self.plan.constants:
            if column.name in wanted.names:
                found[column.name] = constant_of(Bands(h5, group, column.stored), column)
        if (name := self.plan.source_column) in wanted.names:
            inside = f":{group[1:]}" if group != "/" else ""
            found[str(name)] = pa.array([(self.file.relative or self.file.name) + inside])
        return found

    def _slices(
        self,
        h5: Opened,
        group: str,
        start: int,
        stop: int,
        columns: list[Column],
        wanted: pa.Schema,
        context: Context,
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        rows = self._batch_rows(context)
        if not columns:
            yield from ((min(rows, stop - at), {}) for at in range(start, stop, rows))
            return
        by_dataset: dict[Stored, list[Column]] = {}
        for column in columns:
            by_dataset.setdefault(column.stored, []).append(column)
        with ExitStack() as before_closing:
            bands = {each: Bands(h5, group, each) for each in by_dataset}
            # Light datasets beside a heavy one are read further ahead, to save calls.
            share = context.large_batch_bytes // len(bands)
            threads = context.band_threads(
                1 + sum(each.bytes_ahead(rows, context) for each in bands.values())
            )
            varying = context.shared(max(1, sum(each.dtype.hasobject for each in bands.values())))
            streams = [
                self.tiled[group, stored].read(each, start, stop)
                if (group, stored) in self.tiled
                else each.read(start, stop, max(rows, share // each.row_bytes), varying, threads)
                for stored, each in bands.items()
            ]
            for stream in streams:
                before_closing.callback(stream.close)
            converted = [
                map(partial(self._batch, by_dataset[stored], each.dtype, wanted), stream)
                for (stored, each), stream in zip(bands.items(), streams, strict=True)
            ]
            for batch in joined_side_by_side(converted):
                yield batch.num_rows, dict(zip(batch.schema.names, batch.columns, strict=True))

    def _batch(
        self, columns: list[Column], dtype: np.dtype, wanted: pa.Schema, values: np.ndarray
    ) -> pa.RecordBatch:
        return pa.record_batch(
            {c.name: self._convert(c, values, dtype, wanted.field(c.name).type) for c in columns}
        )

    def _whole(self, h5: Opened, group: str, column: Column, wanted: pa.Schema) -> pa.Array:
        bands, kind = Bands(h5, group, column.stored), wanted.field(column.name).type
        steps = self._convert(column, bands.rows(0, bands.shape[0]), bands.dtype, kind)
        if bands.is_scalar:
            return untensored(steps, kind)
        if is_tensor(kind) and (shape := shape_of(steps.type, len(steps))):
            items = arrays.list_parts(steps)[1] if is_tensor(steps.type) else steps
            own = pa.fixed_shape_tensor(items.type, shape)
            return arrays.make_list(own, np.array([len(items)]), items, None)
        row = arrays.make_list(pa.list_(steps.type), np.array([len(steps)]), steps, None)
        return untensored(row, kind)

    def _convert(
        self, column: Column, values: np.ndarray, dtype: np.dtype, kind: pa.DataType
    ) -> pa.Array:
        try:
            is_bytes = kind in (pa.binary(), pa.list_(pa.binary()))
            return (replace(column, encoding=None) if is_bytes else column).convert(values, dtype)
        except OverflowError as error:
            raise DataError(f"{self.file.name}: cannot read {column.name!r}: {error}.") from None
        except ValueError as error:
            if not column.encoding:
                raise
            raise DataError(
                f"{self.file.name}: {column.name!r} holds text that is not {column.encoding}. "
                f"Use --encoding, or --cast {column.name}=binary."
            ) from error

    def staged(self, context: Context) -> Piece:
        batch_rows, tiled = self._batch_rows(context), {}
        with opened(self.file) as h5:
            for group in self.groups:
                for stored in {column.stored for column in self.plan.columns}:
                    bands = Bands(h5, group, stored)
                    if bands.band_bytes and bands.chunk[0] > batch_rows:
                        tiled[group, stored] = bands.staged(batch_rows, context)
        return replace(self, tiled=tiled, memory=0, staging_memory=0, seek_cost=0)


def constant_of(bands: Bands, column: Column) -> pa.Array:
    """A dataset that has no rows, as the value of one row. Several values make a list."""
    values = column.convert(bands.rows(0, bands.shape[0]), bands.dtype)
    if len(values) == 1:
        return values
    return arrays.make_list(pa.list_(values.type), np.array([len(values)]), values, None)


def _with_constants(
    count: int,
    values: dict[str, pa.Array],
    constants: dict[str, pa.Array],
    wanted: pa.Schema,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    """A heavy constant is repeated for few rows at a time."""
    size = sum(value.nbytes for value in constants.values())
    step = max(1, context.large_batch_bytes // size) if size else count
    given = [name for name in wanted.names if name in values or name in constants]
    for start in range(0, count, step):
        stop = min(count, start + step)
        own = values if step >= count else {name: v[start:stop] for name, v in values.items()}
        own = own | {name: repeated(value, start, stop) for name, value in constants.items()}
        yield pa.record_batch([own[name] for name in given], given)


def shape_of(step: pa.DataType, length: int) -> list[int] | None:
    """Of the tensor that so many steps make, if they are numbers."""
    item = step.value_type if is_tensor(step) else step
    shape = [length, *(step.shape if is_tensor(step) else ())]
    is_numeric = pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_()
    return shape if is_numeric and math.prod(shape) else None
