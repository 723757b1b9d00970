"""--split-by"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_nested
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.memory import SQL_ENGINE
from shardtool._core.runtime.context import Context
from shardtool._options.ordering import MOST_SPLITS, split_name_fault
from shardtool._options.spec import Spec
from shardtool._rows.materialise import computed
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, beside, mapped
from shardtool._sources.splits import in_usual_order
from shardtool._steps.base import Step
from shardtool._steps.expression import Bound, Expression
from shardtool._steps.ledger import Ledger

_NAMES = pa.schema([("name", pa.string())])


class SplitBy(Step):
    has_pass, resident = True, SQL_ENGINE

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.order.split_by is not None

    def prepare(self) -> None:
        self._expression = Expression(self.spec.order.split_by or "", "--split-by")
        self.keys = self._expression.patterns

    def columns(self, before: Selection) -> Selection:
        self._bound = self._expression.bind(before)
        if is_nested(kind := self._bound.type) or pa.types.is_floating(kind):
            raise UsageError(f"--split-by must give names, and this gives {format_type(kind)}.")
        self.says = f"split by {self._expression.text}"
        return before.changed([SPLIT])

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        workers, counts = ledger.workers, Counter[str]()
        compute = partial(_names, self._bound)
        named = computed(rows.only(self._bound.needs), compute, _NAMES, workers, "Splitting")
        for batch in named.read(workers.context):
            found, times = batch.column(0).value_counts().flatten()
            counts.update(dict(zip(found.to_pylist(), times.to_pylist(), strict=True)))
            if fault := split_name_fault(list(counts)):
                raise DataError(f"--split-by: {fault}")
        ledger.splits = {name: counts[name] / len(rows) for name in in_usual_order(counts)}
        index = Change(
            _NAMES.names, [SPLIT.name], partial(_indices, pa.array(ledger.splits, pa.string()))
        )
        splits = mapped(named, index, Selection.whole(pa.schema([SPLIT])))
        return beside(rows, splits, self.after)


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
                raise BadValue(at + text.to_pylist().index(name), "", f"--split-by: {fault}")
        at += len(text)
        yield pa.record_batch([text], schema=_NAMES)


def _indices(
    known: pa.Array, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([pc.index_in(batch.column(0), known).cast(SPLIT.type)], [SPLIT.name])
