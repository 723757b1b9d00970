"""The step that makes one row of each group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import CHUNK_BYTES, Scale
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.memory import READING_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted
from shardtool._options.declare import names, option
from shardtool._rows.materialise import materialise, task_count
from shardtool._rows.order.keys import SPLIT, Key
from shardtool._rows.piece import Piece
from shardtool._rows.references import PREFIX
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.splits import GROUP_START, by_split, in_split, without
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change
from shardtool._steps.ordering import (
    ON_APPENDS,
    ORDER_HELP,
    Group,
    in_key_order,
    patterns_in,
    sort_columns,
    spelled_order,
)
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape


@frozen
class Collect(Step):
    """Make one row of each group, with these columns as lists.

    Each other column keeps its last value. A group never spans two splits.
    """

    name, example = "collect", "collect item_id,price by=user_id order=time last=50"
    moves_rows = True

    columns: tuple[str, ...] = names("The columns that become lists.", is_required=True)
    by: tuple[str, ...] = names("The key of a group.", is_required=True)
    order: tuple[str, ...] = names(f"The order within a group. {ORDER_HELP}")
    last: int | None = option(
        "Keep only a group's last N rows. A group may then be larger than memory.", "N", least=1
    )
    least: int | None = option("Drop the groups of fewer rows.", "N", least=1, keyword="min")

    @property
    def reads(self) -> Sequence[str]:
        """The collected columns only move, so their files can stay unread."""
        return [*self.by, *patterns_in(self.order)]

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = Key(before.keys(self.by, self.name), sort_columns(self.order, before, self.name))
        found = tuple(n for n in before.pick(self.columns, self.name) if n not in key.group_by)
        if not found:
            raise UsageError("collect names only the key, which has one value in a group.")
        known = before.grouping or Key()
        is_grouped = known.group_by == key.group_by and key.sort_by in ((), known.sort_by)
        # If the step before made the groups, this one does its sort, and carries fewer columns.
        follows_group = is_grouped and isinstance(before.history[-1], Group)
        sort = known if follows_group else None if is_grouped else key
        as_lists = frozenset([*found, *(PREFIX + name for name in found)])
        lists = _Lists(as_lists, self.last or 2**62, self.least or 1)

        def run(rows: Rows, execution: Execution) -> Rows:
            rows = in_key_order(sort, rows, execution) if sort else rows
            return _collected(lists, rows, execution)

        def serve(wanted: list[str]) -> Change:
            needs = list(dict.fromkeys([*wanted, *keys]))
            return Change(needs, wanted, partial(_served, replace(lists, least=1), key))

        # The lists hold the same ids, classes and files as the single values did.
        columns = before.columns.changed(lists.fields_of(before.columns.plain))
        columns = replace(columns, meanings=before.columns.meanings)
        keys = (*key.group_by, *dict(key.sort_by))
        return StepPlan(
            replace(self, columns=found, by=key.group_by, order=spelled_order(key)),
            replace(before, columns=columns, grouping=None, splits_by_row=False),
            run,
            {name: (name, *keys) for name in before.names},
            serve,
            keys=(*sort.group_by, *dict(sort.sort_by)) if sort else (),
            sorts=sort is not None,
            replaces_previous=follows_group,
            drops_rows=True,
            is_slow=True,
            notice=ON_APPENDS if follows_group and environment.base else "",
        )


def _collected(lists: "_Lists", rows: Rows, execution: Execution) -> Rows:
    workers, parts = execution.workers, []
    before = without(rows, SPLIT, GROUP_START).selection
    schema = before.changed(lists.fields_of(before.plain)).schema
    splits = by_split(rows, list(execution.splits), workers)
    workers.reporter.step("Collecting", rows=len(rows))
    for own in splits:
        for sizes in own.group_sizes(workers.context):
            is_small = sizes < lists.least
            execution.dropped["min_group"] += int(sizes[is_small].sum())
            execution.dropped["last"] += int((sizes[~is_small] - lists.last).clip(0).sum())
        tasks = own.at_groups(task_count(workers), workers.context)
        parts += in_split(materialise(tasks, lists, schema, workers), own.split).parts
    return Rows(parts, Selection.whole(schema))


def _served(
    lists: "_Lists", key: Key, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    """The groups come in the order of their first rows, which a caller can foresee."""
    order, starts = key.sort(key.attach(batch, 0))
    assert starts is not None
    groups = sorted(np.split(order, np.flatnonzero(starts)[1:]), key=np.min)
    kept = [group[-lists.last :] for group in groups]
    yield lists.as_lists(batch.take(np.concatenate(kept)), np.array(list(map(len, kept))))


@frozen
class _Lists:
    columns: frozenset[str]
    last: int
    least: int

    def fields_of(self, schema: pa.Schema) -> list[pa.Field]:
        return [pa.field(f.name, pa.list_(f.type)) for f in schema if f.name in self.columns]

    def __call__(self, split_rows: SplitRows, context: Context) -> Piece:
        heaviest = [0]

        def spans() -> Iterator[Span]:
            for batch in self._groups(split_rows, context):
                if batch.nbytes > CHUNK_BYTES:
                    heaviest.append(int(Scale(batch.schema)(batch).max()))
                yield serialize(batch)

        piece = stage(spans(), context)
        piece.heaviest_row = max(heaviest)
        return piece

    def _groups(self, split_rows: SplitRows, context: Context) -> Iterator[pa.RecordBatch]:
        """A group's end is known beforehand, so rows before its last N are never held."""
        held: list[pa.RecordBatch] = []
        for batch, edges in split_rows.in_groups(context):
            context.advance(len(batch), 0)
            stops, sizes = edges[1:], np.diff(edges)
            lengths = np.minimum(sizes, self.last) * (sizes >= self.least)
            starts = np.repeat(stops - lengths, np.diff(edges.clip(0, len(batch))))
            is_kept = starts <= np.arange(len(batch))
            mask = arrays.from_numbers(is_kept, pa.bool_(), None)
            held.append(batch if is_kept.all() else batch.filter(mask))
            if len(ended := lengths[(stops <= len(batch)) & (lengths > 0)]):
                rows, held = arrays.one_batch(held), []
                yield self.as_lists(rows[: ended.sum()], ended)
                held.append(rows[ended.sum() :])
            elif count := sum(map(len, held)):
                size = sum(each.nbytes for each in held) * int(lengths[-1]) // count
                where = f"Without a smaller last=, a group of {counted(int(lengths[-1]), 'row')}"
                context.check_row(size, where, (READING_COPIES + 1) * size)
            held = list(filter(len, held))

    def as_lists(self, rows: pa.RecordBatch, lengths: np.ndarray) -> pa.RecordBatch:
        last_rows = pa.array(np.cumsum(lengths) - 1)
        columns = [
            arrays.make_list(pa.list_(column.type), lengths, column, None)
            if name in self.columns
            else column.take(last_rows)
            for name, column in zip(rows.schema.names, rows.columns, strict=True)
        ]
        return pa.record_batch(columns, rows.schema.names)
