"""The step that keeps the rows for which an expression is true."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._options.declare import option
from shardtool._rows.materialise import computed
from shardtool._rows.rows import Rows
from shardtool._rows.views import MASK
from shardtool._steps.expression import Bound
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.expression_step import ExpressionStep


@frozen
class Where(ExpressionStep):
    """Keep the rows for which an expression is true.

    A null counts as false.
    """

    name, example, makes_columns = "where", "where event = 'buy' and price > 10", False

    condition: str = option("An expression in DuckDB's SQL.", "SQL", is_required=True)

    @property
    def sql(self) -> str:
        return self.condition

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        bound = self.expression.bind(before.columns)
        if bound.type != pa.bool_():
            raise UsageError(
                f"where needs true or false, and {brief(bound.text)} gives "
                f"{format_type(bound.type)}. Compare it with something."
            )

        def run(rows: Rows, execution: Execution) -> Rows:
            given, compute = rows.only(bound.needs), partial(_is_true, bound)
            mask = computed(given, compute, MASK, execution.workers, "Filtering")
            return execution.kept(rows, mask, self.name)

        return StepPlan(self, before, run, has_pass=True, drops_rows=True)


def _is_true(
    bound: Bound, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (pa.record_batch([values], schema=MASK) for values in bound.values(batch, context))
