"""The step that computes a column with an expression."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._options.declare import definitions
from shardtool._rows.views import Change
from shardtool._steps.expression import Bound
from shardtool._steps.planner.base import StepPlan, row_by_row
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.expression_step import ExpressionStep


@frozen
class Derive(ExpressionStep):
    """Add or replace a column with an expression in DuckDB's SQL."""

    name, example = "derive", "derive log_price=ln(price + 1)"

    definition: tuple[tuple[str, str], ...] = definitions(
        "The column's name, and what it holds.", "NAME=SQL", is_required=True
    )

    @property
    def sql(self) -> str:
        return self.definition[0][1]

    @property
    def new_names(self) -> Sequence[str]:
        return [self.definition[0][0]]

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        (name,), bound = self.new_names, self.expression.bind(before.columns)
        compute = partial(_derived, name, bound)
        change = Change(bound.needs, [name], compute, usual_bytes=8, ignores_numbers=True)
        return row_by_row(self, before.changed([pa.field(name, bound.type)]), change)


def _derived(
    name: str, bound: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch([values], [name]) for values in bound.values(batch, context))
