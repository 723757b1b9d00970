"""HDF5: datasets that share a first axis are columns, and further axes make a tensor."""

import math
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import ClassVar

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.errors import DataError
from shardtool._core.memory import COLUMN, HDF5_CHUNK_COPIES, MAX_ROW, PARSING_COPIES
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.words import MB, format_size
from shardtool._rows.piece import Piece, side_by_side
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.bands import Bands, Tiles
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.elsewhere import other_files, sources_of
from shardtool._sources.hdf5.files import opened
from shardtool._sources.hdf5.layout import SINGLE_VALUES, Layout, shared_length
from shardtool._sources.reader import Request, Scanned

__all__ = ["other_files", "scan"]

_NOT_BESIDE = "it refers to {names}, which were found in the working folder and not beside it"
_SEEK_BYTES = 4 * MB
_TEXT_SAMPLE = 200  # rows, from which bytes are told from text


def scan(file: InputFile, request: Request, context: Context) -> Scanned:
    with opened(file) as h5:
        layout = Layout(file, h5, request.reading)
        if not layout.columns:
            raise DataError(f"{file.name} has no dataset with rows. See `shardtool inspect`.")
        names.check_column_count(len(layout.columns), file.name)
        distinct = names.distinct([column.name for column, _ in layout.columns])
        chosen = request.chosen(distinct)
        scanned = Scanned(file, pa.schema([]), [])
        fields, columns, bands = [], [], {}
        for name, (column, problem) in zip(distinct, layout.columns, strict=True):
            kind = pa.null()
            try:
                if name in chosen:
                    if problem:
                        raise LookupError(problem)
                    if column.stored not in bands:
                        layout.linked += sources_of(file, h5[column.stored.path])
                        bands[column.stored] = _checked_bands(h5, column.stored)
                    column, kind = _typed(
                        replace(column, name=name), bands[column.stored], request, context
                    )
                    columns.append(column)
            except LookupError as error:
                scanned.unreadable[name] = (
                    f"{file.name}: cannot read {name!r}: {error}. "
                    "To convert the rest, use --drop or --columns."
                )
            fields.append(pa.field(name, kind))
        single = _single_values({c.name: bands[c.stored].shape for c in columns}, request)
        columns = [column for column in columns if column.name not in single]
        rows = shared_length(file.name, {c: bands[c.stored].shape[0] for c in columns})
        used = [bands[stored] for stored in {column.stored for column in columns}]
        scanned.pieces = [_piece(file, columns, rows, used)]
    scanned.schema = pa.schema(each for each in fields if each.name not in single)
    nearby = [path for path in layout.linked if not os.path.isabs(path)]
    scanned.notices = layout.notices + [
        Notice(text, tuple(found))
        for text, found in ((SINGLE_VALUES, single), (_NOT_BESIDE, nearby))
        if found
    ]
    return scanned


def _single_values(shapes: dict[str, tuple[int, ...]], request: Request) -> list[str]:
    """Settings that were saved beside the rows as arrays of one value, unless asked for by name."""
    if all(shape[0] == 1 for shape in shapes.values()):
        return []
    asked = {name for text in request.columns.keep for name in (text, *text.split(","))}
    single = [name for name, shape in shapes.items() if math.prod(shape) == 1]
    # Beside train/x, test/x is a table of one row.
    of_rows = {posixpath.basename(name) for name in shapes.keys() - single}
    return [
        name for name in single if name not in asked and posixpath.basename(name) not in of_rows
    ]


def _checked_bands(h5: h5py.File, stored: Stored) -> Bands:
    bands = Bands(h5, stored)
    if bands.row_bytes > MAX_ROW:
        size, limit = format_size(bands.row_bytes), format_size(MAX_ROW)
        raise LookupError(f"one of its rows takes {size}, and the limit for a row is {limit}")
    return bands


def _typed(
    column: Column, bands: Bands, request: Request, context: Context
) -> tuple[Column, pa.DataType]:
    text = replace(column, encoding=request.reading.encoding or "utf-8")
    kind = column.convert(bands.rows(0, 0), bands.dtype).type
    text_kind = text.convert(bands.rows(0, 0), bands.dtype).type
    if kind != text_kind:
        count = min(bands.shape[0], _TEXT_SAMPLE, _SEEK_BYTES // bands.row_bytes + 1)
        try:
            for values in bands.read(0, count, count or 1, context):
                text.convert(values, bands.dtype)
        except ValueError:
            return column, kind
    return text if kind != text_kind else column, text_kind


def _piece(file: InputFile, columns: list[Column], rows: int, used: list[Bands]) -> "Datasets":
    row_bytes = sum(bands.row_bytes for bands in used)
    piece = Datasets(file, shared(tuple(columns)), row_bytes, rows=rows)
    chunk = max((bands.chunk_bytes for bands in used), default=0)
    piece.size, piece.seek_cost = rows * row_bytes, sum(bands.band_bytes for bands in used)
    piece.band_rows = max((bands.chunk[0] for bands in used), default=1)
    piece.staging_memory = max(HDF5_CHUNK_COPIES * chunk, PARSING_COPIES * row_bytes)
    piece.memory = piece.seek_cost + (HDF5_CHUNK_COPIES - 1) * chunk
    return piece


@dataclass(slots=True)
class Datasets(Piece):
    column_memory: ClassVar[int] = 2 * COLUMN  # with an open dataset

    file: InputFile
    columns: tuple[Column, ...]
    row_bytes: int
    band_rows: int = 1
    tiled: dict[Stored, Tiles] = field(default_factory=dict)

    def _batch_rows(self, context: Context) -> int:
        return max(1, context.batch_bytes // self.row_bytes)

    def seek_points(self) -> Sequence[int]:
        band = 1 if self.tiled else max(1, self.band_rows)
        return range(0, self.rows, band * max(1, _SEEK_BYTES // (band * self.row_bytes)))

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        by_name = {column.name: column for column in self.columns}
        columns = [by_name[name] for name in wanted.names]
        with opened(self.file) as h5, ExitStack() as before_closing:
            bands = {stored: Bands(h5, stored) for stored in {c.stored: None for c in columns}}
            # Light datasets beside a heavy one are read further ahead, to save calls.
            rows, share = self._batch_rows(context), context.batch_bytes // len(bands)
            streams = [
                self.tiled[stored].read(each, start, stop)
                if stored in self.tiled
                else each.read(start, stop, max(rows, share // each.row_bytes), context)
                for stored, each in bands.items()
            ]
            for stream in streams:
                before_closing.callback(stream.close)
            for slices in side_by_side(streams):
                values = dict(zip(bands, slices, strict=True))
                converted = [
                    self._convert(column, values[column.stored], bands[column.stored].dtype, kind)
                    for column, kind in zip(columns, wanted.types, strict=True)
                ]
                yield pa.record_batch(converted, wanted.names)

    def _convert(
        self, column: Column, values: np.ndarray, dtype: np.dtype, kind: pa.DataType
    ) -> pa.Array:
        try:
            return (replace(column, encoding=None) if kind == pa.binary() else column).convert(
                values, dtype
            )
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
            for stored in {column.stored for column in self.columns}:
                bands = Bands(h5, stored)
                if bands.band_bytes and bands.chunk[0] > batch_rows:
                    tiled[stored] = bands.staged(batch_rows, context)
        return replace(self, tiled=tiled, memory=0, staging_memory=0, seek_cost=0)
