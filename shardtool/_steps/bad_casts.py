"""--skip-bad-rows, for the rows that fail --cast or --schema."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._options.spec import Spec
from shardtool._rows.materialise import in_tasks, materialise, task_count
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Conversion, Selection
from shardtool._rows.staged import serialize, stage
from shardtool._steps.bad_rows import FAULTS, faults_in, without_bad_rows
from shardtool._steps.base import Step
from shardtool._steps.ledger import Ledger


class DropBadCasts(Step):
    has_pass = finds_bad_rows = True
    says = "drop the rows that fail a cast"

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        is_casting = spec.columns.cast or spec.columns.pinned is not None
        return bool(is_casting and spec.reading.skip_bad_rows)

    def columns(self, before: Selection) -> Selection:
        return before

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        workers, is_listed = ledger.workers, ledger.rejects is not None
        cast = rows if is_listed else rows.only(sorted(rows.selection.cast))
        workers.reporter.step("Checking", rows=len(rows))
        tasks = [each for each, _ in in_tasks(cast, task_count(workers))]
        faults = materialise(tasks, partial(_faults, is_listed), FAULTS, workers)
        return without_bad_rows(rows, faults, self.spec.reading.max_bad_rows, ledger)


def _faults(is_listed: bool, rows: Rows, context: Context) -> Piece:
    def check(batch: pa.RecordBatch) -> pa.RecordBatch:
        found = [bad for pair in rows.selection.conversions(batch) for bad in _failures(*pair)]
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
