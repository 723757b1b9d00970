"""--dedupe"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.arrow.schema import is_nested
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.materialise import materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.ledger import MASK, Ledger

_PAIRS = pa.schema([ROW, *MASK])


class Dedupe(Step):
    has_pass = sorts = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.dedupe)

    def prepare(self) -> None:
        self.uses = self.spec.preparing.dedupe

    def columns(self, before: Selection) -> Selection:
        self._key = tuple(before.pick(self.uses, "--dedupe"))
        self.says = f"keep the first row of each {listed(self._key)}"
        return before

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        """Only keys and row numbers are sorted. The sort compares the keys, and not just hashes."""
        workers, keys = ledger.workers, with_row_numbers(_flattened(rows.only(self._key)))
        ordered = in_order(keys, Key(self._key), [ROW.name], workers)
        tasks = ordered.at_groups(task_count(workers), workers.context)
        repeats = materialise(tasks, _repeats, _PAIRS, workers)
        return ledger.kept(rows, scattered(repeats, len(rows), True, workers), "dedupe")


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
