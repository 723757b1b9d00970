"""The step that replaces values by integer ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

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
from shardtool._rows.views import Change, beside
from shardtool._steps import lookup, vocabulary
from shardtool._steps.base import Step, StepPlan
from shardtool._steps.environment import Environment
from shardtool._steps.execution import Execution
from shardtool._steps.fitting import FIT_HELP, earlier_entries, rows_to_learn_from
from shardtool._steps.shape import Shape
from shardtool._steps.stored import StoredDataset
from shardtool._steps.vocabulary import ID, UNSEEN, VALUE, comparable, item_of, values_in

Kinds = Mapping[str, pa.DataType]  # Each column's values are compared in this type.


@frozen
class Categorify(Step):
    """Replace each value by an int64 id, in lists too.

    Null is 0, and a value that training did not have is 1. The others start at 2, with the most
    frequent first. The dataset keeps the list of values, which is called the vocabulary.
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
            if fitted and earlier is not None:
                found = {
                    n: _staged(fitted, e["file"], execution.context) for n, e in earlier.items()
                }
            else:
                known = rows_to_learn_from(rows, self.fit, self.name, execution)
                found = vocabulary.learn(known.only(schema.names), execution.workers)
            for name, own in found.items():
                file = execution.keep_table(VOCABULARY, own)
                execution.fitted[keys[name]] = {"size": len(own), "file": file}
            return _with_ids(rows, new, found, execution.workers)

        def serve(wanted: list[str]) -> Change:
            assert fitted and earlier is not None
            tables = {}
            for name in wanted:
                file = earlier[name]["file"]
                values = environment.once(file, partial(_values, fitted, file))
                kind = _common(schema.field(name), values.type)
                tables[name] = environment.once((file, kind), partial(_ServedIds, values, kind))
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


def _stored(dataset: StoredDataset, file: str) -> Iterator[pa.RecordBatch]:
    return read_table(dataset.folder, dataset.manifest.side_file(file), "a vocabulary")


def _staged(dataset: StoredDataset, file: str, context: Context) -> Rows:
    piece = stage(map(serialize, _stored(dataset, file)), context)
    return as_rows([piece], piece.schemas[0], "the vocabulary")


def _values(dataset: StoredDataset, file: str) -> pa.Array:
    return pa.concat_arrays([batch.column(0) for batch in _stored(dataset, file)])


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
    sizes = {name: lookup.memory_for(own.size, len(own)) for name, own in known.items()}
    for group in lookup.sharing_memory(sizes, room):
        schema = pa.schema(after.schema.field(name) for name in group)
        if sizes[group[0]] > room:
            ids = _sorted_ids(rows.only(group), known[group[0]], kinds[group[0]], schema, workers)
        else:
            tables = {name: _Ids(known[name], kinds[name]) for name in group}
            # Arrow builds its table anew for each batch, so a batch is to be about as large.
            weight = sum(known[name].size for name in group)
            encode = partial(_encoded, tables)
            ids = computed(rows.only(group), encode, schema, workers, "Encoding", weight)
        result = beside(result, ids, result.selection.changed(list(schema)))
    return result


class _Ids:
    """A vocabulary that each task loads once."""

    def __init__(self, vocabulary: Rows, kind: pa.DataType) -> None:
        self.kind, self._table = kind, lookup.InMemory(vocabulary.only([VALUE]), kind)

    def of(self, values: pa.Array, context: Context) -> pa.Array:
        return self._table.positions(values, context).fill_null(UNSEEN).cast(ID.type)


class _ServedIds:
    """A vocabulary in a dict, as a call for one row cannot wait for Arrow to build a table."""

    def __init__(self, known: pa.Array, kind: pa.DataType) -> None:
        self.kind = kind
        keys = self._keys(values_in(known, kind))
        self._ids = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))

    def _keys(self, values: pa.Array) -> list:
        """Floats and times go by their bits, which Python's own types would not keep apart."""
        if pa.types.is_floating(self.kind) or pa.types.is_temporal(self.kind):
            values = values.view(pa.int32() if self.kind.bit_width == 32 else pa.int64())
        return values.to_pylist()

    def of(self, values: pa.Array, context: Context) -> pa.Array:
        return pa.array([self._ids.get(key, UNSEEN) for key in self._keys(values)], ID.type)


def _encoded(
    tables: Mapping[str, _Ids | _ServedIds], batch: pa.RecordBatch, first: int, context: Context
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
