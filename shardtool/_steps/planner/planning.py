"""From a list of steps to their plans, and running those in order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import INTERNAL, match_any
from shardtool._rows.references import PREFIX
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.splits import GROUP_START, SPLIT, in_split, separated, without
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.requests import hints_of
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.files import reading_files
from shardtool._steps.shared.fitting import split_to_learn_from

_BLANK = pa.field(f"{INTERNAL}blank", pa.bool_())


def check_order(steps: Sequence[Step], environment: Environment) -> None:
    """Refuse the orders that make no sense, whatever the input holds."""
    splitting = [step for step in steps if step.makes_splits]
    if len(splitting) > 1:
        raise UsageError(
            f"'{splitting[0]}' and '{splitting[1]}' each decide the splits, so the first would "
            "have no effect. Keep one."
        )
    learning = [] if environment.fitted else [step for step in steps if step.learns]
    if not (splitting and learning):
        return
    if steps.index(learning[0]) < steps.index(splitting[0]):
        raise UsageError(
            f"'{learning[0]}' would learn from rows that '{splitting[0]}' later splits off, which "
            f"leaks them into training. Put {splitting[0].name} first."
        )
    if names := [name for name, _ in getattr(splitting[0], "fractions", ())]:
        for step in learning:
            split_to_learn_from(names, getattr(step, "fit", None), step.name)


def needed_inputs(steps: Sequence[Step], names: Sequence[str]) -> set[str]:
    """Which of an input's columns these steps read or pass on. The others need not be parsed."""
    every = list(dict.fromkeys([*names, *(name for step in steps for name in step.new_names)]))
    wanted = set(every)
    for step in reversed(steps):
        wanted = step.needs(wanted, every)
    return wanted.intersection(names)


def planned(
    steps: Sequence[Step], shape: Shape, environment: Environment, pinned: str | None = None
) -> list[StepPlan]:
    """A plan for each step, up to one whose columns are yet to be discovered.

    A file's bytes are read just before the first step that needs them.
    """
    plans: list[StepPlan] = []
    if pinned is not None:
        from shardtool._steps.cast import pinning

        old_names = {new: old for old, new in hints_of(steps, None).rename if old in shape.names}
        plans.append(pinning(pinned, shape, old_names, environment))
        shape = plans[-1].after
    for step in steps:
        if step.needs_splits_apart and shape.splits_by_row:
            plans.append(_separating(shape))
            shape = plans[-1].after
        if needed := shape.unread & match_any(step.reads, shape.names):
            plans.append(reading_files(shape, needed))
            shape = plans[-1].after
        plan = step.plan(shape, environment)
        if plan.replaces_previous:
            at = max(at for at, each in enumerate(plans) if each.step)
            plans[at] = StepPlan(plans[at].step, plans[at].after)
        assert plan.step
        shape = replace(plan.after, history=(*shape.history, plan.step))
        plans.append(replace(plan, after=shape))
        if plan.discover:
            break
    return plans


def finishing(shape: Shape) -> Iterator[StepPlan]:
    """What is left to do after the last step. Rows move before their files make them heavy."""
    if shape.splits_by_row:
        yield (plan := _separating(shape))
        shape = plan.after
    if shape.unread:
        yield reading_files(shape, shape.unread)


def _separating(shape: Shape) -> StepPlan:
    return StepPlan(None, replace(shape, splits_by_row=False), _separated, sorts=True)


def _separated(rows: Rows, execution: Execution) -> Rows:
    if not execution.is_dry or not execution.splits:
        return separated(rows, list(execution.splits), execution.workers)
    # A dry run moves no row, and takes each split to have its expected share.
    rows, shares = (
        without(rows, SPLIT, GROUP_START),
        accumulate(execution.splits.values(), initial=0),
    )
    edges = pairwise(round(share * len(rows)) for share in shares)
    found = (
        in_split(rows.between(*e), name) for name, e in zip(execution.splits, edges, strict=True)
    )
    return Rows([part for each in found for part in each.parts], rows.selection)


@frozen
class Stage:
    """A plan, with what the plans after it need of it."""

    plan: StepPlan
    place: str
    wanted: set[str]
    stored_as_is: frozenset[str]


@frozen
class Program:
    first: Shape
    needed: set[str]  # These columns of the input are read.
    stages: list[Stage]

    @classmethod
    def of(
        cls, first: Shape, plans: Sequence[StepPlan], unplanned: Sequence[Step] = ()
    ) -> "Program":
        """One walk backwards finds the columns that each stage must hand on."""
        shapes = [first, *(plan.after for plan in plans)]
        wanted = needed_inputs(unplanned, shapes[-1].names)
        as_is, stages = frozenset(wanted), []
        for plan, before, place in reversed(
            list(zip(plans, shapes, places_of(plans), strict=False))
        ):
            stages.append(Stage(plan, place, wanted, as_is))
            as_is = frozenset() if plan.drops_rows else as_is.difference(plan.makes)
            as_is = as_is.intersection(before.names)
            if plan.step:
                wanted = plan.step.needs(wanted, before.names)
            else:
                wanted = wanted.union(*plan.makes.values())
            wanted = wanted.union(plan.keys).intersection(before.names)
        return cls(first, wanted, stages[::-1])._checked()

    def _checked(self) -> "Program":
        """Where files disagree on a type, a cast must settle that before anything reads it."""
        shape, wanted = self.first, self.needed
        for stage in self.stages:
            if not stage.plan.reads_spelling:
                break
            shape, wanted = stage.plan.after, stage.wanted
        shape.columns.only([name for name in shape.names if name in wanted]).checked()
        return self

    @property
    def plans(self) -> list[StepPlan]:
        return [stage.plan for stage in self.stages]

    @property
    def is_open(self) -> bool:
        """Whether its last stage must be run before the rest can be planned."""
        return bool(self.stages and self.stages[-1].plan.discover)

    @property
    def last(self) -> Shape:
        return self.stages[-1].plan.after if self.stages else self.first

    @property
    def output(self) -> Selection:
        return self.last.columns

    def narrowed_input(self, rows: Rows) -> Rows:
        return _narrowed(rows, self.first, self.needed)


def places_of(plans: Sequence[StepPlan]) -> list[str]:
    return numbered_names([plan.step.name if plan.step else "" for plan in plans])


def numbered_names(names: Sequence[str]) -> list[str]:
    """The second `where` is `where#2`. Counts and keys are stored under these names."""
    seen, found = Counter[str](), []
    for name in names:
        seen[name] += 1
        found.append(f"{name}#{seen[name]}" if seen[name] > 1 else name)
    return found


def run_stages(
    stages: Sequence[Stage], rows: Rows, execution: Execution, rows_before: dict[str, int]
) -> Rows:
    """`rows_before` has, by place, the rows that reached each step in earlier runs."""
    for stage in stages:
        own = replace(
            execution,
            place=stage.place,
            first_row=rows_before.get(stage.place, 0),
            wanted=frozenset(stage.wanted),
            stored_as_is=stage.stored_as_is,
        )
        count, rows = len(rows), stage.plan.run(rows, own)
        if stage.plan.step:
            execution.step_rows.append([count, len(rows)])
        rows = _narrowed(rows, stage.plan.after, stage.wanted)
    return rows


def _narrowed(rows: Rows, shape: Shape, wanted: set[str]) -> Rows:
    """Only the wanted columns, so that no sort carries the others. Hidden ones stay."""
    kept = [PREFIX + n if n in shape.unread else n for n in shape.names if n in wanted]
    kept += [name for name in (SPLIT.name, GROUP_START.name) if name in rows.schema.names]
    if not kept:  # Scratch counts rows by their columns. One that no file has is read as null.
        return Rows(rows.parts, Selection.whole(pa.schema([_BLANK])))
    return rows if kept == rows.schema.names else rows.only(kept)
