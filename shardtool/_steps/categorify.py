"""The step that replaces values by integer ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Cutter, Scale
from shardtool._core.arrow.schema import is_listlike, is_nested
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._dataset.side_tables import VOCABULARY, read_table
from shardtool._options.declare import names, option
from shardtool._rows.materialise import Workers, as_rows, computed, materialise
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change, beside, masked
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.stored import StoredDataset
from shardtool._steps.shared import lookup, vocabulary
from shardtool._steps.shared.fitting import (
    FIT_HELP,
    earlier_entries,
    may_learn_more,
    new_rows_to_learn_from,
    rows_to_learn_from,
)
from shardtool._steps.shared.vocabulary import (
    COUNT,
    ID,
    UNSEEN,
    VALUE,
    comparable,
    item_of,
    values_in,
)

Kinds = Mapping[str, pa.DataType]  # Each column's values are compared in this type.


@frozen
class Categorify(Step):
    """Replace each value by an int64 id, in lists too.

    Null is 0, and a value that training did not have is 1. The others start at 2, with the most
    frequent first. The dataset keeps the list of values, which is called the vocabulary. On an
    append, new values of the training split get the next ids.
    """

    name, example, learns = "categorify", "categorify user_id,c*", True

    columns: tuple[str, ...] = names("Names or patterns.", is_required=True)
    fit: str | None = option(FIT_HELP, "SPLIT")

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        schema = before.plain(before.pick(self.columns, self.name))
        if wrong := [field.name for field in schema if is_nested(item_of(field.type))]:
            raise UsageError(
                f"categorify takes single values or lists of them, and not {listed(wrong)}."
            )
        keys, fitted = before.keys_for(schema.names), environment.fitted
        earlier = earlier_entries(self.name, "file", keys, self.fit, before, environment)
        new = [f.with_type(pa.list_(ID.type) if is_listlike(f.type) else ID.type) for f in schema]

        def run(rows: Rows, execution: Execution) -> Rows:
            workers = execution.workers
            if fitted and earlier is not None:
                found = {n: _staged(fitted, e["file"], workers.context) for n, e in earlier.items()}
            else:
                known = rows_to_learn_from(rows, self.fit, self.name, execution)
                found = vocabulary.learn(known.only(schema.names), workers)
            if fitted and may_learn_more(environment):
                known = new_rows_to_learn_from(rows, self.fit, self.name, fitted, execution)
                for name, fresh in vocabulary.learn(known.only(schema.names), workers).items():
                    kind = _common(schema.field(name), found[name].schema.field(VALUE).type)
                    found[name] = _grown(found[name], fresh, kind, workers)
            for name, own in found.items():
                execution.fitted[keys[name]] = _entry(own, (earlier or {}).get(name), execution)
            return _with_ids(rows, new, found, workers)

        def serve(wanted: list[str]) -> Change:
            assert fitted and earlier is not None
            tables = {}
            for name in wanted:
                file = earlier[name]["file"]
                column = schema.field(name)
                tables[name] = environment.once(
                    (file, column), partial(_served, fitted, file, column)
                )
            return Change(wanted, wanted, partial(_encoded, tables))

        return StepPlan(
            replace(self, columns=tuple(schema.names)),
            before.changed(new).having_learnt(keys),
            run,
            {name: (name,) for name in schema.names},
            serve,
            has_pass=True,
            sorts=True,
        )


def _entry(own: Rows, earlier: dict[str, Any] | None, execution: Execution) -> dict[str, Any]:
    """It lists the vocabularies that this one grew from, as their ids mean the same in it."""
    entry = {"size": len(own), "file": execution.keep_table(VOCABULARY, own)}
    if earlier and earlier["file"] != entry["file"]:
        entry["extends"] = [*earlier.get("extends", ()), earlier["file"]]
    return (earlier or {}) | entry


def _stored(dataset: StoredDataset, file: str) -> Iterator[pa.RecordBatch]:
    return read_table(dataset.folder, dataset.manifest.side_file(file), "a vocabulary")


def _staged(dataset: StoredDataset, file: str, context: Context) -> Rows:
    piece = stage(map(serialize, _stored(dataset, file)), context)
    return as_rows([piece], piece.schemas[0], "the vocabulary")


def _served(dataset: StoredDataset, file: str, column: pa.Field) -> "_Ids":
    known = [batch.column(0) for batch in _stored(dataset, file)]
    kind = _common(column, known[0].type)
    return _Ids(lookup.Table(pa.record_batch([values_in(v, kind)], [VALUE]) for v in known), kind)


def _grown(known: Rows, fresh: Rows, kind: pa.DataType, workers: Workers) -> Rows:
    """The values of `fresh` that a vocabulary lacks follow its own, in their order."""
    values, keys = (_compared_as(each, kind) for each in (fresh, known))
    unseen = masked(fresh, lookup.absent(lookup.positions(values, keys, workers), workers))
    if not len(unseen):
        return known
    return Rows(known.parts + unseen.parts, Selection.whole(pa.schema([(VALUE, kind), COUNT])))


def _common(column: pa.Field, known: pa.DataType) -> pa.DataType:
    """The type in which a column's values are compared with those of its vocabulary."""
    own = item_of(column.type)
    if own == pa.null() or (known == pa.string() and pa.types.is_integer(own)):
        return known
    try:
        return unify(comparable(own), known)
    except ValueError:
        raise UsageError(
            f"categorify: {column.name!r} is {format_type(own)} here, and its vocabulary holds "
            f"{format_type(known)}. Cast it first."
        ) from None


def _with_ids(rows: Rows, new: list[pa.Field], known: Mapping[str, Rows], workers: Workers) -> Rows:
    """Columns whose vocabularies fit in memory together share one pass."""
    plain, room = rows.selection.plain, lookup.room(rows, workers.context)
    kinds = {n: _common(plain.field(n), own.schema.field(VALUE).type) for n, own in known.items()}
    result, after = rows, rows.selection.changed(new)
    sizes = {name: lookup.table_memory(own.only([VALUE]), own.size) for name, own in known.items()}
    for group in lookup.sharing_memory(sizes, room):
        schema = pa.schema(after.schema.field(name) for name in group)
        if sizes[group[0]] > room:
            ids = _sorted_ids(rows.only(group), known[group[0]], kinds[group[0]], schema, workers)
        else:
            keys = {name: lookup.InMemory(_compared_as(known[name], kinds[name])) for name in group}
            encode = partial(_encoded, {name: _Ids(keys[name], kinds[name]) for name in group})
            ids = computed(rows.only(group), encode, schema, workers, "Encoding")
        result = beside(result, ids, result.selection.changed(list(schema)))
    return result


class _Ids:
    """A deleted value is a null in its vocabulary. No null finds that, as the first row is one."""

    def __init__(self, table: lookup.InMemory | lookup.Table, kind: pa.DataType) -> None:
        self.kind, self._table = kind, table

    def of(self, values: pa.Array, context: Context) -> pa.Array:
        table = (
            self._table if isinstance(self._table, lookup.Table) else self._table.loaded(context)
        )
        found = table.positions(pa.record_batch([values], [VALUE]))
        return pa.array(np.where(found == lookup.ABSENT, UNSEEN, found))


def _compared_as(known: Rows, kind: pa.DataType) -> Rows:
    return Rows(known.parts, Selection.whole(pa.schema([(VALUE, kind)])))


def _encoded(
    tables: Mapping[str, _Ids], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    columns = []
    for table, column in zip(tables.values(), batch.columns, strict=True):
        ids = table.of(values_in(column, table.kind), context)
        columns.append(_like(column, ids) if is_listlike(column.type) else ids)
    yield pa.record_batch(columns, list(tables))


def _like(lists: pa.Array, ids: pa.Array) -> pa.Array:
    lengths = arrays.list_parts(lists)[0]
    return arrays.make_list(pa.list_(ID.type), lengths, ids, arrays.validity(lists))


def _sorted_ids(
    column: Rows, known: Rows, kind: pa.DataType, schema: pa.Schema, workers: Workers
) -> Rows:
    values, entries = (
        vocabulary.values_of(each, kind, workers) for each in (column, known.only([VALUE]))
    )
    ids = lookup.by_sorting(values, entries, UNSEEN, workers)
    if is_listlike(column.schema.field(0).type):
        ids = materialise([(column, ids)], _as_lists, schema, workers)
    return Rows(ids.parts, Selection(schema, ids.selection.sources))


def _as_lists(task: tuple[Rows, Rows], context: Context) -> Piece:
    lists, ids = task

    def spans() -> Iterator[Span]:
        cutter = Cutter(ids.read(context), Scale(ids.schema))
        for batch in lists.read(context):
            count = int(np.sum(arrays.list_parts(batch.column(0))[0]))
            chunks = [chunk.column(0) for chunk in cutter.block(count, 2**62).chunks]
            items = pa.concat_arrays([pa.array([], ID.type), *chunks])
            yield serialize(pa.record_batch([_like(batch.column(0), items)], batch.schema.names))

    return stage(spans(), context)
