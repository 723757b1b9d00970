"""--stack"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import FAILURES, first_failure
from shardtool._core.arrow.schema import is_number
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class Stack(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.stack)

    def prepare(self) -> None:
        self._asked: dict[str, list[str]] = {}
        for name, patterns in self.spec.preparing.stack:
            self._asked.setdefault(name, []).append(patterns)
        self.uses = [pattern for patterns in self._asked.values() for pattern in patterns]
        self.makes = list(self._asked)

    def columns(self, before: Selection) -> Selection:
        stacks = {name: before.pick(patterns, "--stack") for name, patterns in self._asked.items()}
        gone = {column for columns in stacks.values() for column in columns}
        if taken := stacks.keys() & set(before.written.values()) - gone:
            raise UsageError(f"--stack: there is a column {listed(taken)} already.")
        fields = [
            pa.field(name, _tensor_for(before.only(own).plain)) for name, own in stacks.items()
        ]
        self._change = Change(
            sorted(gone), list(stacks), partial(_stacked, stacks, pa.schema(fields))
        )
        self.says = "stack " + "; ".join(
            f"{listed(own, 4)} as {name}" for name, own in stacks.items()
        )
        return before.changed(fields, gone=gone)

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        return mapped(rows, self._change, self.after)


def _tensor_for(columns: pa.Schema) -> pa.DataType:
    if wrong := [f.name for f in columns if not (is_number(f.type) or f.type == pa.bool_())]:
        raise UsageError(
            f"--stack takes numbers, and not {listed(wrong)}. See --cast and --categorify."
        )
    kind = reduce(
        unify, [kind for kind in dict.fromkeys(columns.types) if is_number(kind)] or [pa.bool_()]
    )
    if pa.types.is_decimal(kind):
        raise UsageError("--stack: no type holds both uint64 and negative integers. Use --cast.")
    return pa.fixed_shape_tensor(kind, [len(columns)])


def _stacked(
    stacks: dict[str, list[str]],
    schema: pa.Schema,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    tensors = [_tensors(batch.select(stacks[field.name]), field.type) for field in schema]
    yield pa.record_batch(tensors, schema=schema)


def _tensors(batch: pa.RecordBatch, kind: pa.DataType) -> pa.Array:
    columns = [
        column if column.type == kind.value_type else _widened(column, name, kind.value_type)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    items = pa.concat_arrays(columns)

    def by_row(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(columns), len(batch)).T.ravel()

    valid = arrays.validity(items)
    items = arrays.from_numbers(
        by_row(arrays.numbers(items)), items.type, None if valid is None else by_row(valid)
    )
    return arrays.make_list(kind, np.full(len(batch), len(columns)), items, None)


def _widened(column: pa.Array, name: str, kind: pa.DataType) -> pa.Array:
    column = column.cast(pa.uint8()) if column.type == pa.bool_() else column
    try:
        return column.cast(kind)
    except FAILURES:
        row = first_failure(column, lambda part: part.cast(kind))
        problem = (
            f"--stack would round {column[row]} as {format_type(kind)}. Use --cast to allow that."
        )
        raise BadValue(row, name, problem) from None
