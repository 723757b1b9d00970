"""What is done to rows between reading and ordering. Each step is a file, and a line below."""

from shardtool._options.spec import Spec
from shardtool._rows.selection import Selection
from shardtool._steps.base import Step
from shardtool._steps.cast import Cast
from shardtool._steps.rename import Rename
from shardtool._steps.schema import PinSchema

# In the order in which they run, whatever the order of the flags.
STEPS: list[type[Step]] = [
    Rename,
    PinSchema,
    Cast,
]


def plan_steps(spec: Spec, columns: Selection) -> tuple[list[Step], Selection]:
    """Those that are asked for, and the columns that come out of the last."""
    steps = []
    for kind in STEPS:
        if kind.is_asked(spec):
            steps.append(kind(spec, columns))
            columns = steps[-1].after
    return steps, columns.checked()
