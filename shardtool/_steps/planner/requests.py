"""What readers can be told of a list of steps, before the input's columns are known."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from shardtool._core.names import match_any
from shardtool._options.columns import Columns
from shardtool._steps.planner.base import Step


def hints_of(steps: Sequence[Step], pinned: str | None) -> Columns:
    def of(name: str, setting: str) -> tuple[Any, ...]:
        return tuple(each for step in steps if step.name == name for each in getattr(step, setting))

    kept, dropped = of("columns", "columns"), of("drop", "columns")
    renamed, types = of("rename", "changes"), of("cast", "types")
    return Columns(kept, dropped, renamed, types, pinned, _as_written(steps))


def _as_written(steps: Sequence[Step]) -> tuple[str, ...]:
    """The input's columns that `chat` takes, unless an earlier step looks into them as lists."""
    seen: list[str] = []
    old_names: dict[str, str] = {}
    for step in steps:
        if step.name == "chat":
            wanted = {name: old_names.get(name, name) for name in (*step.reads, "tools")}
            return tuple(old for new, old in wanted.items() if not match_any(seen, [new, old]))
        if step.name == "rename":
            old_names |= {new: old_names.get(old, old) for old, new in getattr(step, "changes", ())}
        if step.name not in ("columns", "drop", "rename", "dedupe"):
            seen += step.reads
    return ()


def limit_of(steps: Sequence[Step]) -> int | None:
    """Readers can stop at a limit that no step before it could move."""
    first = takewhile(lambda step: step.name in ("columns", "drop", "rename", "limit"), steps)
    return min((step.count for step in first if hasattr(step, "count")), default=None)
