"""Reading the files that rows refer to. This comes as late as it can, as it makes rows heavy."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._rows import references
from shardtool._rows.references import PREFIX
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, mapped
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape


def reading_files(before: Shape, columns: Collection[str]) -> StepPlan:
    def run(rows: Rows, execution: Execution) -> Rows:
        present, found = set(rows.schema.names), execution.embedded
        names = [name for name in before.names if name in columns and PREFIX + name in present]
        if not names:
            return rows
        files, compute = [PREFIX + name for name in names], partial(_read, names, found.stores)
        change = Change(
            files, names, compute, found.usual_bytes, found.most_bytes, ignores_numbers=True
        )
        return mapped(rows, change, rows.selection.changed(list(before.plain(names)), files))

    return StepPlan(None, replace(before, unread=before.unread.difference(columns)), run)


def _read(
    columns: list[str], stores: list[Place], batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    for each in references.contents(batch.columns, stores, context):
        yield pa.record_batch(each, columns)
