"""The step that gives columns other names."""

from collections import Counter
from collections.abc import Sequence

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._core.words import listed
from shardtool._options.declare import pairs
from shardtool._rows.references import PREFIX
from shardtool._rows.rows import Rows
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape


@frozen
class Rename(Step):
    """Give columns other names.

    The pairs of one step apply at once, so two columns can swap their names.
    """

    name, example = "rename", "rename path=image"

    changes: tuple[tuple[str, str], ...] = pairs("One pair or more.", "OLD=NEW", is_required=True)

    @property
    def new_names(self) -> Sequence[str]:
        return [new for _, new in self.changes]

    def needs(self, wanted: set[str], names: Sequence[str]) -> set[str]:
        new = dict(self.changes)
        return {name for name in names if new.get(name, name) in wanted}

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        new = dict(self.changes)
        if lacking := new.keys() - set(before.names):
            raise unknown(min(lacking), before.names, self.name)
        taken = Counter(new.get(name, name) for name in before.names)
        if repeated := [name for name, count in taken.items() if count > 1]:
            raise UsageError(f"rename gives two columns the name {listed(repeated)}.")
        references = {PREFIX + old: PREFIX + name for old, name in new.items()}

        def run(rows: Rows, execution: Execution) -> Rows:
            return Rows(rows.parts, rows.selection.with_names(new | references))

        makes = {name: (old,) for old, name in new.items()}
        return StepPlan(self, before.with_names(new), run, makes, reads_spelling=True)
