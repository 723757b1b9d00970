"""What one group holds: its columns, their types, and its number of rows."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import h5py
import pyarrow as pa

from shardtool._core import names
from shardtool._core.errors import UsageError
from shardtool._core.memory import MAX_ROW
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.words import format_size
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.attributes import holders, value_of
from shardtool._sources.hdf5.bands import Bands
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.elsewhere import sources_of
from shardtool._sources.hdf5.layout import SINGLE_VALUES, Layout, shared_length
from shardtool._sources.hdf5.piece import SEEK_BYTES, Plan
from shardtool._sources.reader import Request

_RENAMED = "the attributes became {names}, as datasets have their names"
_TEXT_SAMPLE = 200  # rows, from which bytes are told from text


class Group:
    def __init__(
        self, file: InputFile, h5: h5py.File, layout: Layout, request: Request, context: Context
    ) -> None:
        self._file, self._h5, self._layout, self._request = file, h5, layout, request
        how = request.reading
        self._encoding, is_one_row = how.encoding or "utf-8", how.hdf5_rows == "group"
        self.unreadable: dict[str, str] = {}
        self.attribute_bytes = 0
        self._types: dict[str, pa.DataType] = {}
        self._bands: dict[Stored, Bands] = {}

        self.attributes = holders(h5, layout.top) if how.hdf5_attrs else {}
        asked = names.match_some(how.hdf5_attrs, list(self.attributes))
        own = names.distinct([column.name for column, _ in layout.columns] + asked)
        self._chosen, count = request.chosen(own), len(layout.columns)
        columns = list(self._datasets(own[:count], context))
        attributes = tuple(self._attributes(own[count:], asked))
        if how.source_column in own:
            raise UsageError(f"--source-column: there is a column {how.source_column!r} already.")
        self._types |= {how.source_column: pa.string()} if how.source_column else {}

        shapes = {column.name: self._bands[column.stored].shape for column in columns}
        if not is_one_row and (single := _single_values(shapes, request)):
            layout.notices.append(Notice(SINGLE_VALUES, tuple(single)))
            columns = [column for column in columns if column.name not in single]
            self._types = {name: kind for name, kind in self._types.items() if name not in single}
        self.used = [self._bands[stored] for stored in {column.stored for column in columns}]
        # Of the datasets that are lists or tensors in a row, the length of the first axis.
        self.lengths: dict[str, int] = {}
        for column in columns if is_one_row else ():
            if not self._bands[column.stored].is_scalar:
                self.lengths[column.name] = shapes[column.name][0]
                self._types[column.name] = pa.list_(self._types[column.name])
        self.rows = 1 if is_one_row else self._length(columns)
        self.schema = pa.schema(self._types.items())
        self.plan = Plan(tuple(columns), attributes, how.source_column, is_one_row, self._encoding)

    def _length(self, columns: list[Column]) -> int:
        """Where only attributes are chosen, the datasets still say how many rows there are."""
        lengths = {column: self._bands[column.stored].shape[0] for column in columns}
        if not lengths and (self._chosen or self._request.reading.source_column):
            readable = (column for column, problem in self._layout.columns if not problem)
            lengths = {c: Bands(self._h5, self._layout.top, c.stored).shape[0] for c in readable}
        return shared_length(self._layout, lengths)

    @contextmanager
    def _or_unreadable(self, name: str) -> Iterator[None]:
        try:
            yield
        except LookupError as error:
            self.unreadable[name] = (
                f"{self._layout.name}: cannot read {name!r}: {error}. "
                "To convert the rest, use --drop or --columns."
            )

    def _datasets(self, distinct: list[str], context: Context) -> Iterator[Column]:
        for name, (column, problem) in zip(distinct, self._layout.columns, strict=True):
            self._types[name] = pa.null()
            if name not in self._chosen:
                continue
            with self._or_unreadable(name):
                if problem:
                    raise LookupError(problem)
                bands = self._bands.get(column.stored) or self._opened(column.stored)
                column, self._types[name] = self._typed(replace(column, name=name), bands, context)
                yield column

    def _attributes(self, distinct: list[str], asked: list[str]) -> Iterator[tuple[str, str]]:
        for name, own in zip(distinct, asked, strict=True):
            self._types[name] = pa.null()
            if name != own:
                self._layout.notices.append(Notice(_RENAMED, (name,)))
            if name in self._chosen:
                with self._or_unreadable(name):
                    value = value_of(self.attributes[own], own, self._encoding)
                    self._types[name] = value.type
                    self.attribute_bytes += value.nbytes
                    yield name, own

    def _opened(self, stored: Stored) -> Bands:
        top = self._layout.top
        self._layout.linked += sources_of(self._file, self._h5[stored.path_from(top)])
        bands = Bands(self._h5, top, stored)
        size = bands.row_bytes * (
            bands.shape[0] if self._request.reading.hdf5_rows == "group" else 1
        )
        if size > MAX_ROW:
            taken, limit = format_size(size), format_size(MAX_ROW)
            raise LookupError(f"one of its rows takes {taken}, and the limit for a row is {limit}")
        self._bands[stored] = bands
        return bands

    def _typed(self, column: Column, bands: Bands, context: Context) -> tuple[Column, pa.DataType]:
        nothing = bands.rows(0, 0)
        kind = column.convert(nothing, bands.dtype).type
        text = replace(column, encoding=self._encoding)
        if (
            bands.dtype.kind in "biuf"
            or (text_kind := text.convert(nothing, bands.dtype).type) == kind
        ):
            return column, kind
        count = min(bands.shape[0], _TEXT_SAMPLE, SEEK_BYTES // bands.row_bytes + 1)
        try:
            for values in bands.read(0, count, count or 1, context):
                text.convert(values, bands.dtype)
        except ValueError:
            return column, kind
        return text, text_kind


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
