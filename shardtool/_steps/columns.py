"""The steps that choose columns. The planner leaves out those that no later step needs."""

from collections.abc import Sequence

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import match_any, match_some
from shardtool._options.declare import names
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.shape import Shape


@frozen
class Columns(Step):
    """Keep these columns, in this order."""

    name, example = "columns", "columns label,f_*"

    columns: tuple[str, ...] = names("Names or patterns.", is_required=True)

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return wanted & match_any(self.columns, names)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        kept = before.pick(self.columns, self.name)
        return StepPlan(Columns(kept), before.only(kept), reads_spelling=True)


@frozen
class Drop(Step):
    """Leave these columns out."""

    name, example = "drop", "drop id,tmp_*"

    columns: tuple[str, ...] = names("Names or patterns.", is_required=True)

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        return wanted - match_any(self.columns, names)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        if environment.fitted:  # New rows need not have a column that the training rows lost.
            gone = tuple(match_some(self.columns, before.names))
        else:
            gone = before.pick(self.columns, self.name)
        dropped = set(gone)
        kept = [name for name in before.names if name not in dropped]
        if gone and not kept:
            raise UsageError("drop leaves no column.")
        return StepPlan(Drop(gone) if gone else self, before.only(kept), reads_spelling=True)
