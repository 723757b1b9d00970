"""What one group holds: its columns, their types, and its number of rows."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from shardtool._core import names
from shardtool._core.errors import UsageError
from shardtool._core.memory import HEAVY_ROW, MAX_ROW
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._core.words import format_size
from shardtool._sources.arrow.categories import check_order
from shardtool._sources.files import InputFile
from shardtool._sources.hdf5.attributes import holders, value_of
from shardtool._sources.hdf5.bands import Bands
from shardtool._sources.hdf5.columns import Column, Stored
from shardtool._sources.hdf5.elsewhere import sources_of
from shardtool._sources.hdf5.files import Opened, member
from shardtool._sources.hdf5.findings import Findings
from shardtool._sources.hdf5.layout import Layout, shared_length
from shardtool._sources.hdf5.pandas_stores import Found
from shardtool._sources.hdf5.piece import SEEK_BYTES, Plan, constant_of
from shardtool._sources.reader import Request
from shardtool._sources.settings import digest_of, is_asked_for

_RENAMED = "the attributes became {names}, as datasets have their names"
_TEXT_SAMPLE = 200  # So many rows tell bytes from text.


class Group:
    def __init__(
        self, file: InputFile, h5: Opened, layout: Layout, request: Request, context: Context
    ) -> None:
        self._file, self._h5, self._layout, self._request = file, h5, layout, request
        how = request.reading
        self._encoding, is_one_row = how.encoding or "utf-8", how.hdf5_rows == "group"
        self.unreadable: dict[str, str] = {}
        self.attribute_bytes = 0
        self._types: dict[str, pa.DataType] = {}
        self._bands: dict[Stored, Bands] = {}

        self._holders = holders(h5, layout.top) if how.hdf5_attrs else {}
        self.findings = Findings(dict.fromkeys(self._holders))
        asked = names.match_some(how.hdf5_attrs, list(self._holders))
        found = layout.columns + layout.constants
        own = names.distinct([column.name for column, _ in found] + asked)
        self._chosen, count = request.chosen(own), len(layout.columns)
        columns = list(self._datasets(own[:count], layout.columns, context))
        constants = list(self._datasets(own[count : len(found)], layout.constants, context))
        attributes = tuple(self._attributes(own[len(found) :], asked))
        if how.source_column in own:
            raise UsageError(f"--source-column: there is a column {how.source_column!r} already.")
        self._types |= {how.source_column: pa.string()} if how.source_column else {}

        shapes = {column.name: self._bands[column.stored].shape for column in columns}
        single = set() if is_one_row else _single_values(shapes)
        constants += [column for column in columns if column.name in single]
        columns = [column for column in columns if column.name not in single]
        self._note_constants(constants, own[count : len(found)])
        self.units = {c.name: layout.units[c.stored] for c in columns if c.stored in layout.units}
        self.used = [self._bands[stored] for stored in {column.stored for column in columns}]
        # Of the datasets that are lists or tensors in a row, the length of the first axis counts.
        for column in columns if is_one_row else ():
            if not self._bands[column.stored].is_scalar:
                self.findings.lengths[column.name] = shapes[column.name][0]
                self._types[column.name] = pa.list_(self._types[column.name])
        self.rows = 1 if is_one_row else self._length(columns)
        self.schema = pa.schema(self._types.items())
        self.plan = Plan(
            tuple(columns),
            attributes,
            tuple(constants),
            how.source_column,
            is_one_row,
            self._encoding,
        )

    def _note_constants(self, constants: list[Column], every: list[str]) -> None:
        """One that cannot be read, such as a pickle, is a setting for all that we can tell."""
        for name in every:
            if name in self.unreadable and not is_asked_for(name, self._request):
                del self.unreadable[name]
                self.findings.constants[name] = "unreadable"
        for column in constants:
            bands = self._bands[column.stored]
            if bands.shape[0] * bands.row_bytes > HEAVY_ROW:
                self.findings.constants[column.name] = "too large for every row"
                if bands.shape[0] > 1:
                    self._types[column.name] = pa.list_(self._types[column.name])
                continue
            value = constant_of(bands, column)
            self._types[column.name] = value.type
            self.findings.constants[column.name] = digest_of(value)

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

    def _datasets(
        self, distinct: list[str], found: list[Found], context: Context
    ) -> Iterator[Column]:
        for name, (column, problem) in zip(distinct, found, strict=True):
            self._types[name] = pa.null()
            if name not in self._chosen:
                continue
            with self._or_unreadable(name):
                if problem:
                    raise LookupError(problem)
                bands = self._bands.get(column.stored) or self._opened(column.stored)
                column, self._types[name] = self._typed(replace(column, name=name), bands, context)
                self._check_meaning(column)
                yield column

    def _check_meaning(self, column: Column) -> None:
        where, allowed = f"{self._layout.name}, column {column.name!r}", self._request.reading.allow
        if column.doubt:
            refuse_unless(allowed, "raw-values", f"{where}: {column.doubt}")
        if column.is_ordered and column.labels:
            check_order(pa.array(column.labels), where, allowed)

    def _attributes(self, distinct: list[str], asked: list[str]) -> Iterator[tuple[str, str]]:
        for name, own in zip(distinct, asked, strict=True):
            self._types[name] = pa.null()
            if name != own:
                self._layout.notices.append(Notice(_RENAMED, (name,)))
            if name in self._chosen:
                with self._or_unreadable(name):
                    value = value_of(self._holders[own], own, self._encoding)
                    self._types[name] = value.type
                    self.attribute_bytes += value.nbytes
                    yield name, own

    def _opened(self, stored: Stored) -> Bands:
        top = self._layout.top
        self._layout.linked += sources_of(self._file, member(self._h5, stored.path_from(top)))
        bands = Bands(self._h5, top, stored)
        is_one_row, limit = self._request.reading.hdf5_rows == "group", self._request.limit
        if self._request.keep_rows:
            bands.weigh(
                bands.shape[0] if is_one_row or limit is None else min(limit, bands.shape[0])
            )
        size = max(bands.heaviest_row, bands.row_bytes * (bands.shape[0] if is_one_row else 1))
        if size > MAX_ROW:
            taken, most = format_size(size), format_size(MAX_ROW)
            raise LookupError(f"one of its rows takes {taken}, and the limit for a row is {most}")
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


def _single_values(shapes: dict[str, tuple[int, ...]]) -> set[str]:
    """Those that were saved beside the rows as arrays of one value."""
    if all(shape[0] == 1 for shape in shapes.values()):
        return set()
    single = {name for name, shape in shapes.items() if math.prod(shape) == 1}
    # Beside train/x, test/x is a table of one row.
    of_rows = {posixpath.basename(name) for name in shapes.keys() - single}
    return {name for name in single if posixpath.basename(name) not in of_rows}
