"""The step that keeps the first rows."""

from shardtool._core.classes import frozen
from shardtool._options.declare import option
from shardtool._rows.rows import Rows
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape


@frozen
class Limit(Step):
    """Keep only the first rows.

    It counts the rows of all splits together, in their order at this point.
    """

    name, example, makes_columns = "limit", "limit 1000", False

    count: int = option("How many to keep.", "N", least=0, is_required=True)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        return StepPlan(self, before, self._run, drops_rows=True, reads_spelling=True)

    def _run(self, rows: Rows, execution: Execution) -> Rows:
        if len(rows) > self.count:
            execution.dropped[self.name] += len(rows) - self.count
        return rows.between(0, self.count)
