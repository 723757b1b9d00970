"""The step that turns the names of classes into their numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.arrow.schema import is_listlike, is_number
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB, brief, listed
from shardtool._options.declare import names
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, mapped
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared import lookup
from shardtool._steps.shared.bad_rows import FAULTS, faults_in, without_bad_rows
from shardtool._steps.shared.fitting import may_learn_more, stored_entries
from shardtool._steps.shared.vocabulary import item_of

_FACT = "classes"
# The manifest and every shard hold all the names.
_MOST_CLASSES, _MOST_NAME_BYTES = 100_000, 4 * MB


@frozen
class Labels(Step):
    """Replace the names of classes by numbers from 0, in the order of the sorted names.

    It works in lists too, and a null stays null. The names come from all splits, and the dataset
    keeps them as its classes. An append gives a new name the next number.
    """

    name, example = "labels", "labels species"

    columns: tuple[str, ...] = names("Names or patterns.", "COL", is_required=True)

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        schema = before.plain(before.pick(self.columns, self.name))
        for field in schema:
            _check(field, before)
        keys = before.keys_for(schema.names)
        earlier = stored_entries(self.name, _FACT, keys, environment)
        known = {name: (earlier or {}).get(name, {}).get(_FACT, []) for name in keys}
        is_fixed = earlier is not None and not may_learn_more(environment)
        skips = is_fixed and environment.skips_bad_rows
        new = [
            f.with_type(pa.list_(pa.int64()) if is_listlike(f.type) else pa.int64()) for f in schema
        ]

        def run(rows: Rows, execution: Execution) -> Rows:
            classes = known
            if not is_fixed:
                classes = {n: _grown(own, rows.only([n]), execution) for n, own in known.items()}
            execution.fitted.update({keys[name]: {_FACT: own} for name, own in classes.items()})
            numbering = _Numbering(classes)
            if skips:
                is_listed = execution.rejects is not None
                given, check = rows if is_listed else rows.only(schema.names), numbering.faults
                faults = computed(
                    given, partial(check, is_listed), FAULTS, execution.workers, "Checking"
                )
                rows = without_bad_rows(rows, faults, execution)
            return mapped(rows, numbering.change, rows.selection.changed(new))

        # The names that this job will learn are added once it has run.
        after = before.changed(new).having_learnt(keys)
        meanings = ((name, Meaning(CLASS, tuple(own))) for name, own in known.items())
        columns = replace(after.columns, meanings=(*after.columns.meanings, *meanings))
        return StepPlan(
            Labels(tuple(schema.names)),
            replace(after, columns=columns),
            run,
            {name: (name,) for name in schema.names},
            lambda wanted: _Numbering({name: known[name] for name in wanted}).change,
            has_pass=True,
            drops_rows=skips,
            finds_bad_rows=skips,
        )


def _check(field: pa.Field, before: Shape) -> None:
    kind = item_of(field.type)
    if not (is_number(kind) or kind in (pa.string(), pa.bool_(), pa.null())):
        raise UsageError(
            f"labels takes text, numbers or booleans, and {field.name!r} is "
            f"{format_type(field.type)}. Cast it to string first."
        )
    if field.name in before.columns.output_meanings:
        raise UsageError(f"labels: {field.name!r} holds class numbers already, with their names.")


def _values(column: pa.Array) -> pa.Array:
    """A column's values, or its lists' items. pandas writes NaN for a missing number."""
    values = arrays.list_parts(column)[1] if is_listlike(column.type) else column
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float32()) if values.type == pa.float16() else values
        numbers, valid = arrays.numbers(values) + 0, arrays.numbers(values.is_valid())
        return arrays.from_numbers(numbers, values.type, valid & ~np.isnan(numbers))
    return values.cast(pa.string()) if values.type == pa.null() else values


def _grown(known: list[str], column: Rows, execution: Execution) -> list[str]:
    """The known names, and then the new ones. Numbers are sorted by their values."""
    (field,) = column.selection.plain
    found = _values(pa.array([], field.type))
    schema = pa.schema([(field.name, found.type)])
    distinct = computed(column, _distinct, schema, execution.workers, "Finding classes")
    for batch in distinct.read(execution.context):
        found = _within_limits(pa.concat_arrays([found, batch.column(0)]).unique(), field.name)
    classes = list(dict.fromkeys([*known, *found.sort().cast(pa.string()).to_pylist()]))
    _within_limits(pa.array(classes, pa.string()), field.name)
    if known and len(classes) > len(known):
        execution.tell(f"{field.name!r} has new classes: {listed(classes[len(known) :])}.")
    return classes


def _distinct(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    found = _within_limits(_values(batch.column(0)).unique().drop_null(), batch.schema.names[0])
    yield pa.record_batch([found], batch.schema.names)


def _within_limits(found: pa.Array, name: str) -> pa.Array:
    if len(found) > _MOST_CLASSES or found.nbytes > _MOST_NAME_BYTES:
        raise DataError(
            f"labels takes up to {_MOST_CLASSES:,} classes, whose names take up to "
            f"{_MOST_NAME_BYTES // MB} MB, and {name!r} has more. Use categorify for it."
        )
    return found


class _Numbering:
    """Values are compared by their names, so 7 and "7" are one class."""

    def __init__(self, classes: dict[str, list[str]]) -> None:
        self._classes = classes
        self._tables = {}
        for name, own in classes.items():
            self._tables[name] = lookup.Table(
                [pa.record_batch([pa.array(own, pa.string())], [name])]
            )

    @property
    def change(self) -> Change:
        columns = list(self._classes)
        return Change(columns, columns, self._numbered)

    def _numbers(self, column: pa.Array, name: str) -> tuple[pa.Array, Iterator[BadValue]]:
        texts = _values(column).cast(pa.string())
        found, valid = (
            self._tables[name].positions(pa.record_batch([texts], [name])),
            arrays.validity(texts),
        )
        unseen = np.flatnonzero((found == lookup.ABSENT) & (True if valid is None else valid))
        numbers, rows = arrays.from_numbers(found, pa.int64(), valid), unseen
        if is_listlike(column.type):
            lengths = arrays.list_parts(column)[0]
            rows = np.cumsum(lengths).searchsorted(unseen, "right")
            numbers = arrays.make_list(
                pa.list_(pa.int64()), lengths, numbers, arrays.validity(column)
            )
        classes = f"the classes that were learnt ({listed(self._classes[name]) or 'none'})"
        return numbers, (
            BadValue(
                row,
                name,
                f"{brief(texts[at].as_py())} is not among {classes}",
            )
            for row, at in zip(rows.tolist(), unseen.tolist(), strict=True)
        )

    def _numbered(
        self, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        columns = []
        for name in self._classes:
            numbers, faults = self._numbers(batch[name], name)
            if bad := next(faults, None):
                raise BadValue(bad.row, name, bad.problem, "--skip-bad-rows drops such rows.")
            columns.append(numbers)
        yield pa.record_batch(columns, list(self._classes))

    def faults(
        self, is_listed: bool, batch: pa.RecordBatch, first: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        found = (bad for name in self._classes for bad in self._numbers(batch[name], name)[1])
        yield faults_in(batch, found, is_listed)
