"""The columns that a function made of all the rows, and the rows with those columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import FAILURES, nulls
from shardtool._core.arrow.meanings import Meaning
from shardtool._core.arrow.ragged import merged
from shardtool._core.arrow.schema import plain_type, schema_from_json, schema_to_json
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.names import INTERNAL, is_internal
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import as_rows
from shardtool._rows.repeating import COUNTS, repeated
from shardtool._rows.rows import Rows
from shardtool._rows.splits import GROUP_START, filtered, without
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import Change, beside, mapped
from shardtool._steps.map.answers import KEEPS, in_type
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.costly import made_rows, mask_of
from shardtool._steps.shared.costly.receipts import Receipt
from shardtool._steps.shared.files import reading_files

_NEW = f"{INTERNAL}new "


@frozen
class Made:
    schema: pa.Schema  # It adds or replaces these columns.
    partly: frozenset[str] = frozenset()  # In these, some rows keep the input's value.
    images: frozenset[str] = frozenset()
    only: tuple[str, ...] | None = None  # A batch changed its length, so no other column is left.
    receipts: Sequence[Receipt] = ()

    @classmethod
    def of(cls, receipts: Sequence[Receipt], before: Shape, rows: Rows, label: str) -> "Made":
        """The types are united over all the rows. Raises DataError."""
        filled = [each for each in receipts if each.made]
        names = {name: None for each in filled for name in each.notes["names"]}
        types: dict[str, pa.DataType] = {}

        def unite(name: str, kind: pa.DataType, where: str) -> None:
            try:
                types[name] = merged(types.get(name, pa.null()), kind)
            except ValueError:
                raise DataError(
                    f"{label} returns {format_type(types[name])} for {name!r}, which does not mix "
                    f"with the {format_type(kind)} {where}. Return one type for a column, or None."
                ) from None

        first_rows: dict[pa.Schema, int] = {}
        for each in filled:
            first_rows.setdefault(each.schema, each.start)
        for schema, start in first_rows.items():
            file, row = rows.place_of(start)
            for field in schema:
                if not is_internal(field.name):
                    unite(field.name, field.type, f"that it returns near {file}, row {row + 1:,}")
        replaced = [name for name in before.names if name in types]
        partly = [name for name in replaced if any(_keeps_values(e, name) for e in filled)]
        for field in before.plain(partly):
            unite(field.name, field.type, "of the rows that it leaves as they are")
        is_resized = any(each.notes.get("is_resized") for each in receipts)
        return cls(
            pa.schema((name, types[name]) for name in names if name in types),
            frozenset(partly),
            frozenset(name for each in filled for name in each.notes["images"]),
            tuple(names) if is_resized and names else None,
            receipts,
        )

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Made":
        only = tuple(entry["only"]) if "only" in entry else None
        return cls(schema_from_json(entry), images=frozenset(entry.get("images", ())), only=only)

    def to_json(self) -> dict[str, Any]:
        more = {"images": sorted(self.images), "only": list(self.only or ())}
        return schema_to_json(self.schema) | {key: each for key, each in more.items() if each}

    def following(self, earlier: "Made", before: Shape) -> "Made":
        """With the columns that it made of earlier inputs, which today's few rows may not show."""
        types = {field.name: field.type for field in earlier.schema}
        untouched = types.keys() & set(before.names) - set(self.schema.names)
        for field in [*self.schema, *before.plain(sorted(untouched))]:
            older, types[field.name] = types.get(field.name, pa.null()), field.type
            with suppress(ValueError):  # The check of the whole append explains a clash.
                types[field.name] = merged(older, field.type)
        return replace(
            self,
            schema=pa.schema(types),
            partly=self.partly | untouched,
            images=self.images | earlier.images,
            only=self.only or earlier.only,
        )

    def shape_after(self, before: Shape) -> Shape:
        after = before.changed(list(self.schema))
        meanings = dict(after.columns.meanings)
        meanings |= {n: Meaning("image") for n in self.schema.names if n in self.images}
        after = replace(after, columns=replace(after.columns, meanings=tuple(meanings.items())))
        if self.only is None:
            return after
        return replace(after.only([n for n in after.names if n in self.only]), grouping=None)

    def applied(self, rows: Rows, before: Shape, step: Step, execution: Execution) -> Rows:
        rows = self._with_counts(rows, execution)
        if unread := before.unread & self.partly:
            rows = reading_files(before, unread).run(rows, execution)
        partly = [field for field in self.schema if field.name in self.partly]
        partly = [field for field in partly if field.name in rows.schema.names]
        whole = [field for field in self.schema if field.name not in self.partly]
        hidden = [field.with_name(_NEW + field.name) for field in partly]
        hidden += [pa.field(KEEPS + field.name, pa.bool_()) for field in partly]
        if not (whole or hidden):
            return rows
        side = made_rows(self.receipts, pa.schema(whole + hidden), step, _finished)
        rows = beside(rows, side, rows.selection.changed(whole + hidden))
        for field in partly:
            needs = [field.name, _NEW + field.name, KEEPS + field.name]
            change = Change(needs, [field.name], partial(_chosen, field), ignores_numbers=True)
            rows = mapped(rows, change, rows.selection.changed([field], needs[1:]))
        return rows

    def _with_counts(self, rows: Rows, execution: Execution) -> Rows:
        """Each row as many times as the function made rows of it."""
        receipts, context = self.receipts, execution.context
        if self.only is not None:
            rows = without(rows, GROUP_START)
        if all(each.most_made is None for each in receipts):
            return rows
        left = filtered(rows, mask_of(receipts, context), context)
        kept = len(left) if self.only is None else sum(each.made for each in receipts)
        if (dropped := len(rows) - kept - sum(each.bad for each in receipts)) > 0:
            execution.dropped["map"] += dropped
        if all((each.most_made or 0) <= 1 for each in receipts):
            return left
        counts = (pa.record_batch([c[c > 0]], schema=COUNTS) for c in map(Receipt.counts, receipts))
        return repeated(left, as_rows([stage(map(serialize, counts), context)], COUNTS, "counts"))

    def served(
        self, given: pa.RecordBatch, made: pa.RecordBatch, counts: np.ndarray
    ) -> dict[str, pa.Array]:
        """The same for one batch in memory."""
        picks = np.repeat(np.arange(len(given)), counts)
        columns = {name: given[name].take(picks) for name in given.schema.names}
        for field in self.schema:
            wanted = pa.schema([field.with_name(_NEW + field.name), (KEEPS + field.name, "bool")])
            new, keeps = _finished(made, wanted).columns
            old = columns.get(field.name, pa.nulls(len(picks)))
            columns[field.name] = _either(keeps, old, new, field.name)
        return columns


def _keeps_values(receipt: Receipt, name: str) -> bool:
    names = receipt.schema.names
    if name in receipt.notes["keeps_only_nulls"]:
        return False
    return name not in names or KEEPS + name in names


def _finished(batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
    """A stored batch has only the columns that its own rows needed, in their own types."""
    stored = dict(zip(batch.schema.names, batch.columns, strict=True))
    count = len(batch)

    def column(field: pa.Field) -> pa.Array:
        if not field.name.startswith(KEEPS):
            found = stored.get(name := field.name.removeprefix(_NEW))
            kind = plain_type(field.type)
            return nulls(count, kind) if found is None else _united(found, kind, name)
        if field.name.removeprefix(KEEPS) in stored:
            return stored.get(field.name, pa.repeat(False, count))
        return stored[KEEPS]

    return pa.record_batch(list(map(column, wanted)), wanted.names)


def _united(column: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    try:
        return in_type(column, kind)
    except FAILURES as error:
        raise DataError(
            f"map: column {name!r} is {format_type(kind)}, which cannot hold one of its "
            f"{format_type(column.type)} values ({error}). Return one type for a column."
        ) from None


def _chosen(
    field: pa.Field, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    old, new, keeps = batch.columns
    yield pa.record_batch([_either(keeps, old, new, field.name)], [field.name])


def _either(keeps: pa.Array, old: pa.Array, new: pa.Array, name: str) -> pa.Array:
    if not keeps.true_count:
        return new
    kept, is_kept = _united(old.filter(keeps), new.type, name), arrays.numbers(keeps)
    picks = np.where(is_kept, len(new) + np.cumsum(is_kept) - 1, np.arange(len(new)))
    return pa.concat_arrays([new, kept]).take(picks)
