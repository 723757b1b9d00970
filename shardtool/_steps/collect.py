"""--collect, --last and --min-group"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import CHUNK_BYTES, Scale
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.memory import READING_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.words import counted, listed
from shardtool._options.spec import Spec
from shardtool._rows import references
from shardtool._rows.materialise import materialise, task_count
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class Collect(Step):
    is_slow = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.collect)

    def prepare(self) -> None:
        self.uses = self.spec.preparing.collect

    def columns(self, before: Selection) -> Selection:
        asked, known = self.spec.preparing, before.renamed
        keys = {known[name] for name in names.match_any(self.spec.order.group_by, list(known))}
        found = [name for name in before.pick(self.uses, "--collect") if name not in keys]
        if not found:
            raise UsageError(
                "--collect names only --group-by's columns, which have one value in a group."
            )
        self.says = (
            f"collect {listed(found)} for each group"
            + f", from its last {asked.last} rows" * bool(asked.last)
        )
        self.says += f", if it has {asked.min_group} or more" * bool(asked.min_group)
        found += [n for name in found if (n := references.PREFIX + name) in before.schema.names]
        self._lists = _Lists(frozenset(found), asked.last or 2**62, asked.min_group or 1)
        return before.changed([pa.field(n, pa.list_(before.plain.field(n).type)) for n in found])

    def apply_to_splits(self, stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
        workers, lists, done = ledger.workers, self._lists, []
        workers.reporter.step("Collecting", rows=sum(len(each.rows) for each in stretches))
        for stretch in stretches:
            for sizes in stretch.group_sizes(workers.context):
                is_small = sizes < lists.least
                ledger.dropped["min_group"] += int(sizes[is_small].sum())
                ledger.dropped["last"] += int((sizes[~is_small] - lists.last).clip(0).sum())
            tasks = stretch.at_groups(task_count(workers), workers.context)
            rows = materialise(tasks, lists, self.after.schema, workers)
            done.append(Stretch(stretch.split, 0, Rows(rows.parts, self.after)))
        return done


@frozen
class _Lists:
    columns: frozenset[str]
    last: int
    least: int

    def __call__(self, stretch: Stretch, context: Context) -> Piece:
        heaviest = [0]

        def spans() -> Iterator[Span]:
            for batch in self._groups(stretch, context):
                if batch.nbytes > CHUNK_BYTES:
                    heaviest.append(int(Scale(batch.schema)(batch).max()))
                yield serialize(batch)

        piece = stage(spans(), context)
        piece.heaviest_row = max(heaviest)
        return piece

    def _groups(self, stretch: Stretch, context: Context) -> Iterator[pa.RecordBatch]:
        """A group's end is known beforehand, so rows before its last N are never held."""
        held: list[pa.RecordBatch] = []
        for batch, edges in stretch.in_groups(context):
            context.advance(len(batch), 0)
            stops, sizes = edges[1:], np.diff(edges)
            lengths = np.minimum(sizes, self.last) * (sizes >= self.least)
            is_kept = np.repeat(stops - lengths, np.diff(edges.clip(0, len(batch)))) <= np.arange(
                len(batch)
            )
            held.append(batch if is_kept.all() else batch.filter(pa.array(is_kept)))
            if len(ended := lengths[(stops <= len(batch)) & (lengths > 0)]):
                rows, held = arrays.one_batch(held), []
                yield self._as_lists(rows[: ended.sum()], ended)
                held.append(rows[ended.sum() :])
            elif count := sum(map(len, held)):
                size = sum(each.nbytes for each in held) * int(lengths[-1]) // count
                where = f"Without a smaller --last, a group of {counted(int(lengths[-1]), 'row')}"
                context.check_row(size, where, (READING_COPIES + 1) * size)
            held = list(filter(len, held))

    def _as_lists(self, rows: pa.RecordBatch, lengths: np.ndarray) -> pa.RecordBatch:
        last_rows = pa.array(np.cumsum(lengths) - 1)
        columns = [
            arrays.make_list(pa.list_(column.type), lengths, column, None)
            if name in self.columns
            else column.take(last_rows)
            for name, column in zip(rows.schema.names, rows.columns, strict=True)
        ]
        return pa.record_batch(columns, rows.schema.names)
