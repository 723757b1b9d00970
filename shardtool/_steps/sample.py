"""The step that keeps a random part of the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._options.declare import names, option
from shardtool._options.values import as_fraction
from shardtool._rows.materialise import computed
from shardtool._rows.order import hashing
from shardtool._rows.rows import Rows
from shardtool._rows.views import MASK
from shardtool._steps.planner.base import Step, StepPlan
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.shared.keys import as_points, hashes_of


@frozen
class Sample(Step):
    """Keep about this part of the rows, chosen by --seed."""

    name, example = "sample", "sample 0.1 by=user_id"
    makes_columns, uses_seed = False, True

    fraction: float = option(
        "Above 0, and up to 1.",
        "FRACTION",
        parse=lambda given, declared: as_fraction(given, declared.flag),
        is_required=True,
    )
    by: tuple[str, ...] = names("Keep or drop all rows of a key together.")

    @property
    def reads(self) -> Sequence[str]:
        return self.by

    def plan(self, before: Shape, environment: Environment) -> StepPlan:
        key = before.keys(self.by, self.name)
        # The keys that an earlier job kept would all be drawn again with its seed.
        seed = environment.seed_for(
            before.count_of(Sample) + (before.upstream_samples if key else 0)
        )

        def run(rows: Rows, execution: Execution) -> Rows:
            compute = partial(_is_drawn, self.fraction, seed, execution.first_row)
            mask = computed(rows.only(key), compute, MASK, execution.workers, "Sampling")
            return execution.kept(rows, mask, self.name)

        return StepPlan(replace(self, by=key), before, run, has_pass=True, drops_rows=True)


def _is_drawn(
    fraction: float, seed: int, offset: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    points = as_points(hashing.seeded(hashes_of(batch, offset + first), seed))
    yield pa.record_batch([points < fraction], schema=MASK)
