"""What readers can be told of a list of steps, before the input's columns are known."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from shardtool._options.columns import Columns
from shardtool._steps.base import Step


def hints_of(steps: Sequence[Step], pinned: str | None) -> Columns:
    def of(name: str, setting: str) -> tuple[Any, ...]:
        return tuple(each for step in steps if step.name == name for each in getattr(step, setting))

    kept, dropped = of("columns", "columns"), of("drop", "columns")
    return Columns(kept, dropped, of("rename", "changes"), of("cast", "types"), pinned)


def limit_of(steps: Sequence[Step]) -> int | None:
    """Readers can stop at a limit that no step before it could move."""
    first = takewhile(lambda step: step.name in ("columns", "drop", "rename", "limit"), steps)
    return min((step.count for step in first if hasattr(step, "count")), default=None)
