"""The step that changes types, and --schema, which pins them as the input is read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import pyarrow as pa

from shardtool._core.arrow.schema import (
    is_listlike,
    is_nested,
    item_type,
    rebuild,
    schema_from_json,
)
from shardtool._core.arrow.typetext import parse_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.names import unknown
from shardtool._core.runtime.context import Context
from shardtool._options.declare import pairs
from shardtool._rows.materialise import in_tasks, materialise, task_count
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Conversion, Selection
from shardtool._rows.staged import serialize, stage
from shardtool._rows.views import Change, settled
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.spelling import in_lists
from shardtool._steps.shared.bad_rows import FAULTS, faults_in, without_bad_rows

_JSON = "json"


@frozen
class Cast(Step):
    """Change the types of columns.

    Floats may round, but nothing may overflow. A plain type, asked of a list or a tensor, is meant
    for its items. The type json turns a nested value into text.
    """

    name, example = "cast", "cast f_*=float16 zip=string"

    types: tuple[tuple[str, str], ...] = pairs("One pair or more.", "COLS=TYPE", is_required=True)

    @property
    def reads(self) -> Sequence[str]:
        return [patterns for patterns, _ in self.types]

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        # Where patterns overlap, the last one wins.
        asked = {n: text for own, text in self.types for n in before.pick([own], self.name)}
        as_json = [name for name, text in asked.items() if text.lower() == _JSON]
        fields = [pa.field(n, _target(before.schema.field(n), text)) for n, text in asked.items()]
        resolved = tuple(
            (word, text)
            for text, run in groupby(asked, asked.__getitem__)
            for word in in_lists(list(run))
        )
        return _retyping(Cast(resolved), before, fields, as_json, environment)


def pinning(
    text: str, before: Shape, old_names: Mapping[str, str], environment: Environment
) -> StepPlan:
    """`old_names` lets a schema call a column by the name that a later step gives it."""
    try:
        pinned = schema_from_json(json.loads(text))
    except ValueError as error:
        raise UsageError(f"--schema is not the output of `shardtool schema`: {error}") from None
    known = {name: name for name in before.names} | dict(old_names)
    lacking = [name for name in pinned.names if name not in known]
    if lacking and not environment.fitted:  # New rows may lack a column, such as the label.
        raise unknown(lacking[0], before.names, "--schema")
    fields = [field.with_name(known[field.name]) for field in pinned if field.name in known]
    # A column that no step needs was not read, and has no type to pin.
    fields = [field for field in fields if field.name not in before.unread | before.unparsed]
    return _retyping(None, before, fields, [], environment)


def _target(field: pa.Field, text: str) -> pa.DataType:
    if text.lower() == _JSON:
        return pa.string()
    try:
        target = parse_type(text)
    except ValueError as error:
        raise UsageError(
            f"cast: {error}. Types look like int32, float16, string, timestamp[ms], "
            "decimal(9,2), list<int64> or json."
        ) from None

    def inside(kind: pa.DataType) -> pa.DataType:
        if is_listlike(kind) and not pa.types.is_struct(item_type(kind)):
            return rebuild(kind, inside)
        if is_nested(kind):
            raise UsageError(f"cast: {field.name!r} is nested. Use {field.name}=json for text.")
        return target

    return target if is_nested(target) else inside(field.type)


def _retyping(
    step: Step | None,
    before: Shape,
    fields: list[pa.Field],
    as_json: list[str],
    environment: Environment,
) -> StepPlan:
    names, skips = [field.name for field in fields], environment.skips_bad_rows
    columns = replace(before.columns, cast=frozenset(), as_json=()).retyped(fields, as_json)
    key = before.grouping
    if key and not {*key.group_by, *dict(key.sort_by)}.isdisjoint(names):
        key = Key()

    def run(rows: Rows, execution: Execution) -> Rows:
        rows = rows if rows.selection.cast.isdisjoint(names) else settled(rows)
        rows = Rows(rows.parts, rows.selection.retyped(fields, as_json))
        return _without_failures(rows, names, execution) if skips else rows

    def serve(wanted: list[str]) -> Change:
        own = replace(columns.only(wanted), sources=tuple(wanted))
        return Change(wanted, wanted, partial(_converted, own))

    return StepPlan(
        step,
        replace(before, columns=columns, grouping=key),
        run,
        {name: (name,) for name in names},
        serve,
        reads_spelling=True,
        has_pass=skips,
        drops_rows=skips,
        finds_bad_rows=skips,
    )


def _converted(
    selection: Selection, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield selection.apply(batch)


def _without_failures(rows: Rows, cast: list[str], execution: Execution) -> Rows:
    workers, is_listed = execution.workers, execution.rejects is not None
    workers.reporter.step("Checking", rows=len(rows))
    tasks = in_tasks(rows if is_listed else rows.only(cast), task_count(workers))
    check = partial(_faults, frozenset(cast), is_listed)
    faults = materialise([each for each, _ in tasks], check, FAULTS, workers)
    return without_bad_rows(rows, faults, execution)


def _faults(cast: frozenset[str], is_listed: bool, rows: Rows, context: Context) -> Piece:
    checked = rows.selection.only([name for name in rows.schema.names if name in cast])

    def check(batch: pa.RecordBatch) -> pa.RecordBatch:
        found = [bad for pair in checked.conversions(batch) for bad in _failures(*pair)]
        context.advance(len(batch), 0)
        return faults_in(batch, found, is_listed)

    return stage(map(serialize, rows.read(context, convert=check)), context)


def _failures(column: pa.Array, convert: Conversion) -> Iterator[BadValue]:
    """A cast that fails searches all its values, so the runs start short again after a fault."""
    at, count = 0, len(column)
    while at < len(column):
        try:
            convert(column.slice(at, count))
            at, count = at + count, 4 * count
        except BadValue as bad:
            yield BadValue(at + bad.row, bad.column, bad.problem)
            at, count = at + bad.row + 1, 1
