"""--derive"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core import names
from shardtool._core.memory import SQL_ENGINE
from shardtool._core.runtime.context import Context
from shardtool._options.spec import Spec
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.views import Change, mapped
from shardtool._steps.base import Step
from shardtool._steps.expression import Bound, Expression
from shardtool._steps.ledger import Ledger


class Derive(Step):
    resident = SQL_ENGINE

    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return bool(spec.preparing.derive)

    def prepare(self) -> None:
        asked = self.spec.preparing.derive
        self._expressions = [(name, Expression(text, "--derive")) for name, text in asked]
        self.keys = [pattern for _, each in self._expressions for pattern in each.patterns]
        self.makes = [name for name, _ in asked]

    def columns(self, before: Selection) -> Selection:
        self.says = "derive " + "; ".join(f"{name} = {e.text}" for name, e in self._expressions)
        # Where the input has such a column, that is the one which --drop means.
        dropped = {name.strip() for name in names.separated(self.spec.columns.drop, self.makes)}
        hidden, self._changes = dropped - before.unwritten, []
        for name, expression in self._expressions:
            bound = expression.bind(before)
            before = before.changed([pa.field(name, bound.type)], hidden)
            compute = partial(_derived, name, bound)
            change = Change(bound.needs, [name], compute, usual_bytes=8, ignores_numbers=True)
            self._changes.append((change, before))
        return before

    def apply(self, rows: Rows, ledger: Ledger) -> Rows:
        for change, after in self._changes:
            rows = mapped(rows, change, after)
        return rows


def _derived(
    name: str, bound: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch([values], [name]) for values in bound.values(batch, context))
