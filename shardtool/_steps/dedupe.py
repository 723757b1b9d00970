"""The step that keeps the first row of each key."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.schema import is_nested, walk
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._dataset.side_tables import KEYS, read_table
from shardtool._options.declare import names
from shardtool._rows.materialise import as_rows, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch
from shardtool._rows.views import MASK, Change, chained, mapped
from shardtool._steps.base import Step, StepPlan
from shardtool._steps.environment import Environment
from shardtool._steps.execution import Execution
from shardtool._steps.shape import Shape
from shardtool._steps.stored import StoredDataset

_PAIRS = pa.schema([ROW, *MASK])


@frozen
class Dedupe(Step):
    """Keep the first row of each key, over all splits.

    The keys themselves are compared, and not only their hashes. Two nulls count as equal.
    """

    name, example, makes_columns = "dedupe", "dedupe user_id,item_id", False

    columns: tuple[str, ...] = names("The key. * compares whole rows.", is_required=True)

    @property
    def reads(self) -> Sequence[str]:
        return self.columns

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = before.pick(self.columns, self.name)
        run = partial(_first_rows, key, environment.base)
        return StepPlan(Dedupe(key), before, run, has_pass=True, sorts=True, drops_rows=True)


def _first_rows(
    key: tuple[str, ...], base: StoredDataset | None, rows: Rows, execution: Execution
) -> Rows:
    """Only keys and row numbers are sorted."""
    workers, keys = execution.workers, rows.only(key)
    tables = base.manifest.kept_keys.get(execution.place, []) if base else []
    is_in_shards = execution.stored_as_is.issuperset(key)
    if base:
        schema = keys.selection.plain
        keys = chained([*_held(base, tables, is_in_shards, schema, workers.context), keys])
    ordered = in_order(with_row_numbers(_flattened(keys)), Key(key), [ROW.name], workers)
    tasks = ordered.at_groups(task_count(workers), workers.context)
    is_first = scattered(materialise(tasks, _repeats, _PAIRS, workers), len(keys), True, workers)
    left = execution.kept(rows, is_first.between(len(keys) - len(rows), len(keys)), Dedupe.name)
    if execution.expects_appends and len(left) and (tables or not is_in_shards):
        execution.kept_keys[execution.place] = [execution.keep_table(KEYS, left.only(key))]
    return left


def _held(
    base: StoredDataset, tables: list[str], is_in_shards: bool, schema: pa.Schema, context: Context
) -> Iterator[Rows]:
    """The keys that the dataset has already."""
    has_doubles = any(pa.float64() in walk(kind) for kind in schema.types)
    if not tables and (not is_in_shards or (has_doubles and base.manifest.rounds_doubles)):
        raise UsageError(
            f"dedupe: the shards of {base.folder} do not hold {listed(schema.names)} as it was "
            "read, and no list of the keys was kept. Make the dataset in an empty folder "
            "with --append, which keeps one."
        )
    if not tables:
        yield base.rows(schema, context)
    for name in tables:
        batches = read_table(base.folder, base.manifest.side_file(name), "a list of keys")
        piece = stage(map(serialize, batches), context)
        yield Rows(as_rows([piece], piece.schemas[0], name).parts, Selection.whole(schema))


def _flattened(keys: Rows) -> Rows:
    """JSON spells equal nested values alike, and others apart."""
    nested = [field.name for field in keys.selection.plain if is_nested(field.type)]
    after = keys.selection.changed([pa.field(name, pa.binary()) for name in nested])
    return mapped(keys, Change(nested, nested, _spelled), after) if nested else keys


def _spelled(batch: pa.RecordBatch, first: int, context: Context) -> Iterator[pa.RecordBatch]:
    for block in blocks([batch], Scale(batch.schema, lambda field: 16), context.batch_bytes):
        yield pa.record_batch(list(map(jsontext.to_json, block.batch.columns)), batch.schema.names)


def _repeats(stretch: Stretch, context: Context) -> Piece:
    def spans() -> Iterator[Span]:
        for batch, edges in stretch.in_groups(context):
            is_repeat = np.ones(len(batch), bool)
            is_repeat[edges[:-1][edges[:-1] >= 0]] = False
            numbers = arrays.numbers(batch.column(0))[is_repeat]
            yield serialize(pa.record_batch([numbers, np.zeros(len(numbers), bool)], schema=_PAIRS))

    return stage(spans(), context)
