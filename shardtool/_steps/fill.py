"""The step that replaces nulls and NaN."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import FAILURES, conform, rounding
from shardtool._core.arrow.schema import is_listlike, is_nested, item_type, plain_type, rebuild
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.declare import names, option
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.fitting import FIT_HELP, earlier_entries, rows_to_learn_from
from shardtool._steps.standardize import MEASURING_MEMORY, is_scalable, moments_of

_MEAN, _FACT = "mean", "fill"
Fillers = Mapping[str, pa.Array]  # Each column has an array of the one value that fills it.


@frozen
class Fill(Step):
    """Replace nulls and NaN, by a value or by the column's mean.

    A value is cast to the column's type, and fills the items of a list or a tensor. The mean is
    learnt from the training split, and turns integers into float64.
    """

    name, example = "fill", "fill age,income with=mean"

    columns: tuple[str, ...] = names("Names or patterns.", is_required=True)
    value: str = option("A value, or mean.", "VALUE|mean", keyword="with", is_required=True)
    fit: str | None = option(FIT_HELP, "SPLIT")

    def __post_init__(self) -> None:
        if self.fit is not None and not self.learns:
            raise UsageError("fill learns only a mean, so fit= needs with=mean.")

    @property
    def learns(self) -> bool:  # type: ignore[override]
        return self.value == _MEAN

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        resolved = replace(self, columns=before.pick(self.columns, self.name))
        return resolved._with_mean(before, environment) if self.learns else resolved._plan(before)

    def _plan(self, before: Shape) -> StepPlan:
        fields = list(map(before.schema.field, self.columns))
        fillers = {field.name: _filler(self.value, field) for field in fields}
        new = [field.with_type(_filled_type(field.type, fillers[field.name])) for field in fields]
        changed, filling = before.changed(new), partial(_filling, new, fillers)

        def run(rows: Rows, execution: Execution) -> Rows:
            return mapped(rows, filling(self.columns), rows.selection.changed(new))

        # The other values stay as they are, so they still stand for the same classes and ids.
        columns = replace(changed.columns, meanings=before.columns.meanings)
        after = replace(before, columns=columns, grouping=changed.grouping)
        return StepPlan(self, after, run, {name: (name,) for name in self.columns}, filling)

    def _with_mean(self, before: Shape, environment: Environment) -> StepPlan:
        schema, keys = before.plain(self.columns), before.keys_for(self.columns)
        if wrong := [field.name for field in schema if not is_scalable(field.type)]:
            raise UsageError(f"fill with=mean takes single numbers, and not {listed(wrong)}.")
        new = [f if pa.types.is_floating(f.type) else f.with_type(pa.float64()) for f in schema]
        earlier = earlier_entries(self.name, _FACT, keys, self.fit, before, environment)

        def filling(entries: Mapping[str, dict], wanted: Sequence[str]) -> Change:
            means = {name: pa.array([entries[name][_FACT]], pa.float64()) for name in wanted}
            fillers = {f.name: rounding(means[f.name], f.type) for f in new if f.name in means}
            return _filling(new, fillers, wanted)

        def run(rows: Rows, execution: Execution) -> Rows:
            entries = earlier or _means(
                rows_to_learn_from(rows, self.fit, self.name, execution).only(self.columns),
                execution,
            )
            execution.fitted.update({keys[name]: entry for name, entry in entries.items()})
            return mapped(rows, filling(entries, self.columns), rows.selection.changed(new))

        return StepPlan(
            self,
            before.changed(new).having_learnt(keys),
            run,
            {name: (name,) for name in self.columns},
            partial(filling, earlier or {}),
            memory=MEASURING_MEMORY,
            has_pass=True,
        )


def _means(rows: Rows, execution: Execution) -> dict[str, dict]:
    columns, found = np.array(rows.schema.names, object), moments_of(rows, execution)
    if len(rows) and len(empty := columns[found.values == 0]):
        raise DataError(
            f"fill: {listed(empty)} has no number in the rows that it learns from, and so no mean. "
            "Fill it with a value, or drop it."
        )
    if len(huge := columns[~np.isfinite(found.centre)]):
        raise DataError(f"fill: the sum of {listed(huge)} overflows float64.")
    return {name: {_FACT: mean} for name, mean in zip(columns, found.centre.tolist(), strict=True)}


def _filler(text: str, field: pa.Field) -> pa.Array:
    kind, given = plain_type(field.type), pa.array([text])
    while is_listlike(kind):
        kind = item_type(kind)
    if is_nested(kind):
        raise UsageError(f"fill takes single values, lists and tensors, and not {field.name!r}.")
    # A column that has no value at all takes the type that the value is written in.
    for own in (pa.int64(), pa.float64(), pa.bool_(), pa.string()) if kind == pa.null() else [kind]:
        with suppress(*FAILURES):
            return conform(given, own, rounding)
    raise UsageError(
        f"fill: {field.name!r} holds {format_type(kind)}, which {text!r} is not. Choose another "
        "value, or cast the column first."
    )


def _filled_type(kind: pa.DataType, filler: pa.Array) -> pa.DataType:
    """A dictionary's index may be too narrow for one more value, so the result is plain."""
    if is_listlike(kind):
        return rebuild(kind, lambda inner: _filled_type(inner, filler))
    return filler.type


def _filling(new: Sequence[pa.Field], fillers: Fillers, wanted: Sequence[str]) -> Change:
    selection = Selection.whole(pa.schema(new)).only(wanted)
    return Change(wanted, wanted, partial(_computed, selection, fillers), ignores_numbers=True)


def _computed(
    selection: Selection, fillers: Fillers, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    batch, names = selection.apply(batch), selection.schema.names
    yield pa.record_batch([_filled(batch[name], fillers[name]) for name in names], names)


def _filled(column: pa.Array, filler: pa.Array) -> pa.Array:
    kind = column.type
    if is_listlike(kind):
        lengths, items = arrays.list_parts(column)
        return arrays.make_list(kind, lengths, _filled(items, filler), arrays.validity(column))
    if not pa.types.is_floating(kind):
        return column.fill_null(filler[0]) if column.null_count else column
    values, valid = arrays.numbers(column), arrays.validity(column)
    is_gap = np.isnan(values) if valid is None else np.isnan(values) | ~valid
    return arrays.from_numbers(np.where(is_gap, arrays.numbers(filler), values), kind, None)
