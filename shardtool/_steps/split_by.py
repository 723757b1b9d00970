"""The step that names each row's split with an expression."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_nested
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._options.declare import option
from shardtool._options.splits import MOST_SPLITS, split_name_fault
from shardtool._rows.materialise import computed
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, beside, mapped
from shardtool._sources.splits import in_usual_order
from shardtool._steps.expression import Bound
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.expression_step import ExpressionStep

_NAMES = pa.schema([("name", pa.string())])


@frozen
class SplitBy(ExpressionStep):
    """Send each row to the split that a column or an expression names."""

    name, example = "split-by", "split-by if(time < '2024-06-01', 'train', 'val')"
    makes_columns, makes_splits, moves_rows = False, True, True

    names: str = option("An expression in DuckDB's SQL.", "SQL", is_required=True)

    @property
    def sql(self) -> str:
        return self.names

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        bound = self.expression.bind(before.columns)
        if is_nested(bound.type) or pa.types.is_floating(bound.type):
            raise UsageError(f"split-by must give names, and this gives {format_type(bound.type)}.")
        after = replace(before, splits=None, splits_by_row=True)
        return StepPlan(self, after, partial(_with_splits, bound), has_pass=True)


def _with_splits(bound: Bound, rows: Rows, execution: Execution) -> Rows:
    workers, counts = execution.workers, Counter[str]()
    named = computed(rows.only(bound.needs), partial(_names, bound), _NAMES, workers, "Splitting")
    for batch in named.read(workers.context):
        found, times = batch.column(0).value_counts().flatten()
        counts.update(dict(zip(found.to_pylist(), times.to_pylist(), strict=True)))
        if fault := split_name_fault(list(counts)):
            raise DataError(f"split-by: {fault}")
    execution.splits.update({name: counts[name] / len(rows) for name in in_usual_order(counts)})
    compute = partial(_indices, pa.array(execution.splits, pa.string()))
    index = Change(_NAMES.names, [SPLIT.name], compute)
    splits = mapped(named, index, Selection.whole(pa.schema([SPLIT])))
    return beside(rows, splits, rows.selection.changed([SPLIT]))


def _names(
    bound: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    at = 0
    for values in bound.values(batch, context):
        text = values.cast(pa.string())
        for name in text.unique()[: MOST_SPLITS + 1].to_pylist():
            fault = (
                "it gives null. Name a split for such rows, with coalesce()."
                if name is None
                else split_name_fault([name])
            )
            if fault:
                raise BadValue(at + text.to_pylist().index(name), "", f"split-by: {fault}")
        at += len(text)
        yield pa.record_batch([text], schema=_NAMES)


def _indices(
    known: pa.Array, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([pc.index_in(batch.column(0), known).cast(SPLIT.type)], [SPLIT.name])
