"""The step that sends rows to splits by fractions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._options.declare import names, option
from shardtool._options.splits import as_fractions
from shardtool._rows.order.keys import SPLIT
from shardtool._rows.rows import Rows
from shardtool._rows.views import Change, beside, mapped
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.keys import as_points, hashes_of, salted, splits_at
from shardtool._steps.shared.stratify import stratified


@frozen
class Split(Step):
    """Send each row to a split, by fractions that add up to 1.

    A hash of the key, or else of the row's number, decides. The seed plays no part, so a new
    shuffle moves no row to another split.
    """

    name, example = "split", "split train=0.9,val=0.1 by=user_id"
    makes_columns, makes_splits, moves_rows = False, True, True

    fractions: tuple[tuple[str, float], ...] = option(
        "The splits' names and fractions.",
        "NAME=PART,...",
        default=(),
        parse=as_fractions,
        is_required=True,
    )
    by: tuple[str, ...] = names("Keep the rows of each key in one split.")
    stratify: tuple[str, ...] = names("Divide each class by the fractions, to within one row.")
    salt: str = option("Use another hash, to split a split again.", "TEXT", default="")

    def __post_init__(self) -> None:
        if self.by and self.stratify:
            raise UsageError(
                "split: stratify deals out single rows, and a key keeps its rows in one split. "
                "Keep one."
            )

    @property
    def reads(self) -> Sequence[str]:
        return self.by + self.stratify

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key, classes = before.keys(self.by, self.name), before.keys(self.stratify, self.name)
        shares = dict(self.fractions)

        def run(rows: Rows, execution: Execution) -> Rows:
            execution.splits.update(shares)
            how = list(shares.values()), self.salt, execution.first_row
            after = rows.selection.changed([SPLIT])
            if classes:
                return beside(rows, stratified(rows.only(classes), *how, execution.workers), after)
            change = Change(key, [SPLIT.name], partial(_splits, *how), ignores_numbers=bool(key))
            return mapped(rows, change, after)

        return StepPlan(
            replace(self, by=key, stratify=classes),
            replace(before, splits=tuple(shares), splits_by_row=True),
            run,
            has_pass=bool(classes),
            sorts=bool(classes),
        )


def _splits(
    fractions: list[float],
    salt: str,
    offset: int,
    batch: pa.RecordBatch,
    first: int,
    context: Context,
) -> Iterator[pa.RecordBatch]:
    points = as_points(salted(hashes_of(batch, offset + first), salt))
    yield pa.record_batch([splits_at(points, fractions)], [SPLIT.name])
