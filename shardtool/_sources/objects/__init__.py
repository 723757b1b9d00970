"""Rows and tables that a Python caller gives. They are staged at once, and typed at the end."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import ragged
from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.meanings import Meaning, meanings_in
from shardtool._core.arrow.schema import plain_schema
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.memory import HEAVY_ROW, MAX_ROW
from shardtool._core.names import check_column_count
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place, Stat
from shardtool._core.words import listed
from shardtool._rows.staged import Span, Staged, serialize, stage
from shardtool._sources.arrow.batches import (
    as_meant,
    check_has_columns,
    in_plain_slices,
    true_schema,
)
from shardtool._sources.files import InputFile
from shardtool._sources.objects import datasets, tables, values
from shardtool._sources.reader import Request, Scanned

_NAME = "The given data"
_LACKING = "columns that only some rows have are null in the others: {names}"
_ROW_NUMBERS = Notice(
    "the DataFrame's index has no name, and is taken for row numbers. Name it to make it a column"
)


class Gatherer:
    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context
        self._fields: dict[str, pa.Field] = {}
        self._lacking: set[str] = set()
        self._unreadable: dict[str, str] = {}
        self._notices: dict[Notice, None] = {}
        self._rows: list[dict] = []  # These are not converted yet.
        self._spans: list[Span] = []  # These are not staged yet.
        self._meanings: dict[str, Meaning] = {}
        self._pieces: dict[str | None, list[Staged]] = {}  # The keys are the splits.
        self._split: str | None = None  # The next rows go to this split.
        self._converted = self._row_bytes = self._span_bytes = self._heaviest = 0

    @property
    def is_full(self) -> bool:
        limit = self._request.limit
        return limit is not None and self._converted + len(self._rows) >= max(1, limit)

    def add_row(self, row: Any) -> None:
        if self.is_full:
            return
        where = self._converted + len(self._rows) + 1
        if not isinstance(row, Mapping):
            raise UsageError(f"Row {where:,} is a {type(row).__name__}, and must be a dict.")
        try:
            copy, size = values.snapshot(row)
        except values.FAILURES as error:
            raise DataError(f"{_NAME}, row {where:,}: {error}.") from error
        self._rows.append(copy)
        self._row_bytes += size
        # A key that few rows have still takes a slot in each.
        if self._row_bytes + 8 * len(self._rows) * len(self._fields) >= self._context.batch_bytes:
            self._convert_rows()

    def add_table(self, table: Any) -> None:
        """Anything for which `is_table` holds."""
        if tables.holds_splits(table):
            for split, own in table.items():
                self._turn_to(str(split))
                self.add_table(own)
            self._turn_to(None)
            return
        self._check_not_merged(table)
        self._learn(datasets.meanings_in_dataset(table))
        if datasets.gives_rows(table):
            rows = datasets.rows_of(table)
            while not self.is_full and (row := next(rows, None)) is not None:
                self.add_row(row)
            return
        self._convert_rows()
        if tables.has_other_row_numbers(table):
            self._notices[_ROW_NUMBERS] = None
        if self.is_full:
            return
        for part in tables.parts_of(table, self._context.batch_bytes):
            self._add(part if isinstance(part, pa.RecordBatch) else self._batch_of(part))
            if self.is_full:
                return

    def _turn_to(self, split: str | None) -> None:
        self._convert_rows()
        self._stage()
        self._split = split
        if split is not None:
            self._pieces.setdefault(split, [])

    def _check_not_merged(self, table: Any) -> None:
        """An open dataset gives its rows without their splits."""
        if self._request.keeps_splits and datasets.is_a(table, "shardtool", "Dataset"):
            sizes = [rows for rows in table.splits.values() if rows]
            if len(sizes) > 1 and len(table) == sum(sizes) and self._split is None:
                raise UsageError(
                    f"The open dataset has the splits {listed(table.splits)}. Give its path to "
                    "keep them apart, or merge_splits=True."
                )

    def _learn(self, meanings: Mapping[str, Meaning]) -> None:
        for name in self._request.chosen(list(meanings)) if meanings else ():
            if self._meanings.setdefault(name, meanings[name]).classes != meanings[name].classes:
                raise DataError(
                    f"{_NAME}: the numbers in {name!r} stand for other classes from row "
                    f"{self._converted + 1:,} on. Give all rows the same classes, or drop it."
                )

    def _convert_rows(self) -> None:
        rows, self._rows, self._row_bytes = self._rows, [], 0
        if rows:
            names = list({name: None for row in rows for name in row})
            check_column_count(len(names), _NAME)
            if not names:
                raise DataError(f"{_NAME}, row {self._converted + 1:,}: it is an empty dict.")
            if any(len(row) < len(names) for row in rows):
                self._lacking.update(n for n in names if not all(n in row for row in rows))
            self._add(self._batch_of({name: [row.get(name) for row in rows] for name in names}))

    def _batch_of(self, columns: Mapping[Any, Any]) -> pa.RecordBatch:
        if wrong := [name for name in columns if not isinstance(name, str)]:
            raise UsageError(f"A column's name must be text, and {wrong[0]!r} is not.")
        chosen = self._request.chosen(list(columns))
        return pa.record_batch(
            {
                name: self._column(name, own) if name in chosen else pa.nulls(len(own))
                for name, own in columns.items()
            }
        )

    def _column(self, name: str, given: Any) -> pa.Array:
        def attempt(count: int) -> pa.Array | Exception:
            try:
                column = values.column_of(given[:count])
                self._united(name, column.type)
            except values.FAILURES as error:
                return error
            return column

        found = attempt(len(given)) if isinstance(given, list) else given
        if not isinstance(found, Exception):
            if isinstance(given, list) and (meaning := values.meaning_of(given)):
                self._meanings[name] = meaning
            return found
        count = bisect_left(
            range(len(given)), True, key=lambda n: isinstance(attempt(n), Exception)
        )
        raise self._fault(count - 1, name, attempt(count))

    def _united(self, name: str, kind: pa.DataType) -> pa.DataType:
        known = self._fields[name].type if name in self._fields else kind
        try:
            return ragged.merged(known, kind)
        except ValueError:
            raise ValueError(f"{format_type(known)} and {format_type(kind)} do not mix") from None

    def _fault(self, row: int, name: str, problem: object) -> DataError:
        return DataError(f"{_NAME}, row {self._converted + row + 1:,}, column {name!r}: {problem}.")

    def _add(self, batch: pa.RecordBatch) -> None:
        if not batch.num_columns:
            check_has_columns(_NAME, len(batch), self._request.reading.allow)
            return
        self._learn(meanings_in(batch.schema))
        schema, problems = true_schema(batch.schema)
        chosen = self._request.chosen(schema.names) - problems.keys()
        self._unreadable |= {name: f"{_NAME}, {why}. Drop it." for name, why in problems.items()}
        if self._converted:
            self._lacking |= self._fields.keys() ^ set(schema.names)
        for field in schema:
            try:
                kind = self._united(field.name, field.type if field.name in chosen else pa.null())
            except ValueError as error:
                raise self._fault(0, field.name, error) from None
            is_nullable = field.nullable or self._fields.get(field.name, field).nullable
            self._fields[field.name] = pa.field(field.name, kind, is_nullable)
        check_column_count(len(self._fields), _NAME)
        positions = [at for at, name in enumerate(schema.names) if name in chosen]
        plain = plain_schema(pa.schema(map(schema.field, positions)))
        if self._request.limit is not None:
            batch = batch[: self._request.limit - self._converted]
        batch = as_meant(batch.select(positions), _NAME, self._request.reading.allow)
        for part in in_plain_slices(batch, plain, self._context.batch_bytes):
            self._keep(part)

    def _keep(self, batch: pa.RecordBatch) -> None:
        if batch.nbytes > HEAVY_ROW:
            scale = Scale(batch.schema)
            self._heaviest = max(self._heaviest, int(scale(batch).max()) - scale.constant)
            if batch.nbytes > MAX_ROW:
                self._context.check_row(batch.nbytes, f"Row {self._converted + 1:,}", 0)
        self._spans.append(serialize(batch))
        self._converted += len(batch)
        self._span_bytes += len(self._spans[-1].data) + 1000
        if self._span_bytes >= self._context.worst_batch_bytes:
            self._stage()

    def _stage(self) -> None:
        spans, self._spans, self._span_bytes = self._spans, [], 0
        if spans:
            self._pieces.setdefault(self._split, []).append(stage(spans, self._context))

    def scanned(self) -> Scanned:
        self._convert_rows()
        self._stage()
        schema = pa.schema(
            field.with_nullable(True) if name in self._lacking else field
            for name, field in self._fields.items()
        )
        finish = _Reshaping(plain_schema(schema))
        pieces = [piece for own in self._pieces.values() for piece in own]
        for piece in pieces:
            piece.finish, piece.heaviest_row = finish, self._heaviest
        lacking = tuple(name for name in self._fields if name in self._lacking)
        notices = [*self._notices, Notice(_LACKING, lacking)] if lacking else [*self._notices]
        file = InputFile(_NAME, Place("-"), Stat(False), "arrow", is_copy=True)
        meanings = tuple((n, self._meanings[n]) for n in self._fields if n in self._meanings)
        whole = Scanned(file, schema, [*pieces], notices, self._unreadable, meanings=meanings)
        if self._pieces.keys() - {None}:
            whole.sections = [
                replace(whole, pieces=[*own], split=split) for split, own in self._pieces.items()
            ]
        return whole


@frozen
class _Reshaping:
    """Arrays that had one shape in their batch become lists, if those of others differ."""

    schema: pa.Schema

    def __call__(self, batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
        present = set(batch.schema.names)
        if not (names := [name for name in wanted.names if name in present]):
            return batch.select([])
        columns = [ragged.untensored(batch[name], self.schema.field(name).type) for name in names]
        return pa.record_batch(columns, names)
