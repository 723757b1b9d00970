"""The step that joins columns of numbers into a tensor."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import FAILURES, first_failure
from shardtool._core.arrow.schema import is_number
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import separated
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.declare import definitions
from shardtool._rows.views import Change
from shardtool._steps import parse_step
from shardtool._steps.planner.base import Step, StepPlan, row_by_row
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.spelling import in_lists


@frozen
class Stack(Step):
    """Replace columns of numbers by one tensor.

    A loader handles one tensor much faster than hundreds of columns. A null stays a null inside it.
    """

    name, example = "stack", "stack x=f_*"

    tensors: tuple[tuple[str, str], ...] = definitions(
        "The tensor's name and its columns, in order.", "NAME=COLS", is_required=True
    )

    @property
    def reads(self) -> Sequence[str]:
        return [patterns for _, patterns in self.tensors]

    @property
    def new_names(self) -> Sequence[str]:
        return list(dict(self.tensors))

    def patterns_for(self, tensor: str) -> list[str]:
        return [patterns for name, patterns in self.tensors if name == tensor]

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        stacks = {
            name: _as_in_training(
                name, before.pick(self.patterns_for(name), self.name), environment
            )
            for name in self.new_names
        }
        gone = {column for columns in stacks.values() for column in columns}
        if taken := stacks.keys() & set(before.names) - gone:
            raise UsageError(f"stack: there is a column {listed(taken)} already.")
        schema = pa.schema((name, _tensor_for(before.plain(own))) for name, own in stacks.items())

        def change_for(wanted: list[str]) -> Change:
            needs = list(dict.fromkeys(column for name in wanted for column in stacks[name]))
            compute = partial(_stacked, stacks, pa.schema(map(schema.field, wanted)))
            return Change(needs, wanted, compute, ignores_numbers=True)

        resolved = Stack(tuple((n, word) for n, own in stacks.items() for word in in_lists(own)))
        after = before.changed(list(schema), gone)
        return row_by_row(resolved, after, change_for(list(stacks)), stacks, serve=change_for)


def _as_in_training(tensor: str, columns: Sequence[str], environment: Environment) -> list[str]:
    """A model knows a feature by its position alone, so new rows must fill the same positions."""
    stored = environment.fitted.manifest.all_steps if environment.fitted else []
    stacks = [parse_step(text) for text in stored if text.startswith(f"{Stack.name} ")]
    known = [
        separated(step.patterns_for(tensor), set(columns))
        for step in stacks
        if isinstance(step, Stack) and tensor in step.new_names
    ]
    if not known or list(columns) in known:
        return list(columns)
    for own in known:
        if set(own) == set(columns):
            return own
    assert environment.fitted
    raise UsageError(
        f"stack: {tensor!r} has other columns here than in {environment.fitted.folder}. They "
        f"differ in {listed(sorted(set(columns) ^ set(known[0])))}."
    )


def _tensor_for(columns: pa.Schema) -> pa.DataType:
    if wrong := [f.name for f in columns if not (is_number(f.type) or f.type == pa.bool_())]:
        raise UsageError(
            f"stack takes numbers, and not {listed(wrong)}. Cast or categorify them first."
        )
    kind = reduce(
        unify, [kind for kind in dict.fromkeys(columns.types) if is_number(kind)] or [pa.bool_()]
    )
    if pa.types.is_decimal(kind):
        raise UsageError("stack: no type holds both uint64 and negative integers. Cast them first.")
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
        problem = f"stack would round {column[row]} as {format_type(kind)}. Cast it to allow that."
        raise BadValue(row, name, problem) from None
