"""The steps that put rows in order. Each keeps the splits apart, and uses the external sort."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from shardtool._core.classes import frozen
from shardtool._options.declare import names
from shardtool._rows.order.keys import Key
from shardtool._rows.rows import Rows
from shardtool._rows.splits import ordered
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape

_DESCENDING = ":desc"
_DIRECTION = re.compile(r":(?:asc|(desc))(?=,|\Z)", re.IGNORECASE)
ON_APPENDS = "The new rows are put in order by themselves, and follow the older ones."
ORDER_HELP = "COL:desc descends. NaN follows the numbers, and null comes last."


@frozen
class Shuffle(Step):
    """Shuffle the rows of each split, by --seed.

    Straight after group, it moves whole groups.
    """

    name, example = "shuffle", "shuffle"
    makes_columns, moves_rows, uses_seed = False, True, True

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        seed = environment.seed_for(before.count_of(Shuffle))
        if before.grouping and isinstance(before.history[-1], Group):
            key = replace(before.grouping, seed=seed)
            return _sorting(self, before, key, environment, replaces_previous=True)
        return _sorting(self, before, Key(seed=seed), environment)


@frozen
class Sort(Step):
    """Sort the rows of each split.

    Rows that tie keep their order.
    """

    name, example, makes_columns, moves_rows = "sort", "sort user_id,time:desc", False, True

    order: tuple[str, ...] = names(ORDER_HELP, is_required=True)

    @property
    def reads(self) -> Sequence[str]:
        return patterns_in(self.order)

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = Key(sort_by=sort_columns(self.order, before, self.name))
        resolved = Sort(spelled_order(key))
        # One sort does the work of both, as the shuffle only decides the order of ties.
        if before.history and isinstance(before.history[-1], Shuffle) and not before.grouping:
            key = replace(key, seed=environment.seed_for(before.count_of(Shuffle) - 1))
        return _sorting(resolved, before, key, environment, replaces_previous=key.seed is not None)


@frozen
class Group(Step):
    """Bring the rows of each key together, and keep them in one shard.

    Groups come in the order of a hash. Null and NaN each form a group.
    """

    name, example, makes_columns, moves_rows = "group", "group user_id order=time", False, True

    by: tuple[str, ...] = names("The key.", is_required=True)
    order: tuple[str, ...] = names(f"Sort the rows within each group. {ORDER_HELP}")

    @property
    def reads(self) -> Sequence[str]:
        return [*self.by, *patterns_in(self.order)]

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = Key(before.keys(self.by, self.name), sort_columns(self.order, before, self.name))
        return _sorting(Group(key.group_by, spelled_order(key)), before, key, environment)


def _sorting(
    step: Step, before: Shape, key: Key, environment: Environment, replaces_previous: bool = False
) -> StepPlan:
    after = replace(before, grouping=key if key.group_by else None)
    return StepPlan(
        step,
        after,
        partial(in_key_order, key),
        keys=(*key.group_by, *dict(key.sort_by)),
        sorts=True,
        replaces_previous=replaces_previous,
        notice=ON_APPENDS if environment.base else "",
    )


def in_key_order(key: Key, rows: Rows, execution: Execution) -> Rows:
    """A dry run needs only the number of the rows, so it leaves them as they are."""
    if execution.is_dry:
        return rows
    spent = [name for name, _ in key.sort_by if name not in execution.wanted]
    return ordered(rows, key, list(execution.splits), execution.workers, spent)


def _directions(order: Sequence[str]) -> list[tuple[str, bool]]:
    found = [n for text in order for n in (text.split(",") if _DIRECTION.search(text) else [text])]
    return [(_DIRECTION.sub("", name), any(_DIRECTION.findall(name))) for name in found]


def patterns_in(order: Sequence[str]) -> list[str]:
    return [pattern for pattern, _ in _directions(order)]


def sort_columns(order: Sequence[str], shape: Shape, label: str) -> tuple[tuple[str, bool], ...]:
    """Each column, with whether it descends."""
    return tuple(
        (name, descends)
        for pattern, descends in _directions(order)
        for name in shape.keys([pattern], label)
    )


def spelled_order(key: Key) -> tuple[str, ...]:
    return tuple(name + _DESCENDING if descends else name for name, descends in key.sort_by)
