"""--stratify"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows.materialise import materialise, task_count
from shardtool._rows.order import hashing, in_order
from shardtool._rows.order.keys import SPLIT, Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.stretch import Stretch
from shardtool._rows.views import Change, beside, mapped
from shardtool._steps.base import Step
from shardtool._steps.keys import as_points, flat, salted
from shardtool._steps.ledger import Ledger
from shardtool._steps.split import BEFORE_THE_SPLIT, splits_at

_TURN = pa.field(f"{names.INTERNAL}turn", pa.uint64())


class Stratify(Step):
    has_pass = sorts = True

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.order.stratify)

    def prepare(self) -> None:
        self.uses = self.spec.order.stratify

    def columns(self, before: Selection) -> Selection:
        self._classes = flat(before, before.pick(self.uses, "--stratify"), "--stratify")
        self.says = f"split each class of {listed(self._classes)}"
        return before.changed([SPLIT])

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        order, workers = self.spec.order, ledger.workers
        ledger.splits = dict(order.splits)
        classes = with_row_numbers(rows.only(self._classes))
        offset = self.first_number(*BEFORE_THE_SPLIT)
        turns = Change([ROW.name], [_TURN.name], partial(_turns, order.split_salt, offset))
        classes = mapped(classes, turns, classes.selection.changed([_TURN]))
        key = Key(self._classes, ((_TURN.name, False),))
        ordered = in_order(classes, key, [ROW.name, _TURN.name], workers)
        tasks = ordered.at_groups(task_count(workers), workers.context)
        deal = partial(_dealt, list(ledger.splits.values()))
        pairs = materialise(tasks, deal, pa.schema([ROW, SPLIT]), workers)
        return beside(rows, scattered(pairs, len(rows), 0, workers), self.after)


def _turns(
    salt: str, offset: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    numbers = arrays.numbers(batch.column(0)).astype(np.uint64) + np.uint64(offset)
    yield pa.record_batch([hashing.mix(salted(numbers, salt))], [_TURN.name])


def _dealt(fractions: list[float], stretch: Stretch, context: Context) -> Piece:
    """A class's rows lie at even steps from 0 to 1.

    Each class has a random start of its own, so that rounding favours no split.
    """

    def spans() -> Iterator[Span]:
        carried = 0.0
        for batch, edges in stretch.in_groups(context):
            inside = edges.clip(0, len(batch))
            starts = as_points(arrays.numbers(batch.column(1))[inside[:-1]]).clip(1e-6, 1 - 1e-6)
            starts[0] = carried if edges[0] < 0 else starts[0]
            carried, counts = starts[-1], np.diff(inside)
            places = (
                np.arange(len(batch)) - np.repeat(edges[:-1], counts) + np.repeat(starts, counts)
            )
            splits = splits_at(places / np.repeat(np.diff(edges), counts), fractions)
            yield serialize(pa.record_batch([batch.column(0), splits], [ROW.name, SPLIT.name]))

    return stage(spans(), context)
