"""Telling when flags were typed in an order that reads like another job than the one that runs."""

from collections.abc import Sequence
from itertools import combinations

from shardtool._core.names import match_any
from shardtool._options.flags import Flags
from shardtool._steps.planner.base import StepPlan

# The flags that change rows, in the order in which they run, with the step that each becomes.
_STEPS = {
    "limit": "limit", "cast": "cast", "derive": "derive", "where": "where", "sample": "sample",
    "dedupe": "dedupe", "categorify": "categorify", "standardize": "standardize",
    "shuffle": "shuffle", "sort_by": "sort", "collect": "collect", "embed": "embed",
    "tokenize": "tokenize", "pack": "pack",
}  # fmt: skip
_OF_ALL_ROWS = ("categorify", "standardize", "collect", "pack")
# Each of these gives other rows if one of its list comes before it, whatever their columns are.
_MUST_NOT_FOLLOW = {
    "limit": ("where", "sample", "dedupe", "shuffle", "sort_by", *_OF_ALL_ROWS),
    "where": ("dedupe", *_OF_ALL_ROWS),
    "sample": ("dedupe", *_OF_ALL_ROWS),
    "dedupe": ("shuffle", "sort_by", *_OF_ALL_ROWS),
    "shuffle": ("sort_by", "pack"),
}
_READING_VALUES = ("derive", "where", "dedupe", "sort_by")


def misleading_pair(
    flags: Flags, typed: Sequence[str], plans: Sequence[StepPlan], inputs: Sequence[str]
) -> tuple[str, str] | None:
    """Two flags of which the second was typed later and runs earlier, with another result."""
    order = list(_STEPS)
    # With --group-by, the order of a group's rows and the shuffling of groups are apart.
    typed = [
        k
        for k in typed
        if k in _STEPS and not (k == "sort_by" and flags.group_by and flags.shuffle)
    ]
    names = [dict(flags.rename).get(name, name) for name in inputs]

    def of(keyword: str) -> list[StepPlan]:
        return [plan for plan in plans if plan.step and plan.step.name == _STEPS[keyword]]

    def reads_what_changes(reader: str, changer: str) -> bool:
        patterns = [p for plan in of(reader) if plan.step for p in plan.step.reads]
        changed = [name for plan in of(changer) for name in plan.makes]
        if changer == "derive":  # Before a new column is made, nothing could have read it.
            changed = [name for name in changed if name in names]
        return reader in _READING_VALUES and bool(match_any(patterns, changed))

    for first, second in combinations(typed, 2):
        if order.index(second) < order.index(first) and (
            first in _MUST_NOT_FOLLOW.get(second, ())
            or reads_what_changes(first, second)
            or reads_what_changes(second, first)
        ):
            return first, second
    return None
