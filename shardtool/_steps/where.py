"""--where"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import UsageError
from shardtool._core.memory import SQL_ENGINE
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._options.spec import Spec
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step
from shardtool._steps.expression import Bound, Expression
from shardtool._steps.ledger import MASK, Ledger


class Where(Step):
    has_pass, resident = True, SQL_ENGINE

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.where)

    def prepare(self) -> None:
        self._expressions = [Expression(text, "--where") for text in self.spec.preparing.where]
        self.keys = [pattern for each in self._expressions for pattern in each.patterns]

    def columns(self, before: Selection) -> Selection:
        self._conditions = [each.bind(before) for each in self._expressions]
        for bound in self._conditions:
            if bound.type != pa.bool_():
                raise UsageError(
                    f"--where needs true or false, and {brief(bound.text)} gives "
                    f"{format_type(bound.type)}. Compare it with something."
                )
        self.says = "keep the rows where " + " and where ".join(e.text for e in self._expressions)
        return before

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        for bound in self._conditions:
            compute = partial(_is_true, bound)
            mask = computed(rows.only(bound.needs), compute, MASK, ledger.workers, "Filtering")
            rows = ledger.kept(rows, mask, "where")
        return rows


def _is_true(
    bound: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch([values], schema=MASK) for values in bound.values(batch, context))
