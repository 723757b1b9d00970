"""Running a plan's stages in order, and planning the rest once a step has shown its columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen
from shardtool._pipeline.appending import earlier_counts
from shardtool._pipeline.opening import Work
from shardtool._pipeline.plan import Plan, plan_further, try_further
from shardtool._rows.references import store_of
from shardtool._rows.rows import Rows
from shardtool._sources.scan import Source
from shardtool._steps.planner.base import StepPlan
from shardtool._steps.planner.execution import EmbeddedFiles, Execution
from shardtool._steps.planner.planning import run_stages

# A dry run reads so many rows, and gives so many of them to each costly step. It tries again with
# more only if none of them gets through.
_SAMPLES = ((1000, 16), (100_000, 256))


@frozen
class Reached:
    """The rows that leave a plan's first stages."""

    plan: Plan
    rows: Rows
    stages: int = 0

    @property
    def ahead(self) -> list[StepPlan]:
        return self.plan.program.plans[self.stages :]


def listed_files(source: Source) -> EmbeddedFiles:
    sizes = [listing.files["size"] for listing in source.listings]
    return EmbeddedFiles(
        [store_of(listing.root) for listing in source.listings[:1]],
        usual_bytes=max((pc.mean(each).as_py() for each in sizes), default=0),
        most_bytes=max((pc.max(each).as_py() for each in sizes), default=0),
    )


def run_through(
    is_due: Callable[[StepPlan], Any], reached: Reached, execution: Execution, work: Work
) -> Reached:
    """Up to the last stage that is due. A dry run stops before one that is slow."""
    while any(map(is_due, reached.ahead)) and not (execution.is_dry and reached.ahead[0].is_slow):
        reached = _next(reached, execution, work)
    return reached


def _next(reached: Reached, execution: Execution, work: Work) -> Reached:
    plan, rows, at = reached.plan, reached.rows, reached.stages
    stage = plan.program.stages[at]
    if discover := stage.plan.discover:
        own = replace(execution, place=stage.place)
        found = discover(rows, own, lambda guess: try_further(reached.plan, guess, work))
        plan = plan_further(plan, found, work)
    counts = earlier_counts(work.job.base.manifest, plan.steps) if work.job.base else {}
    rows_before = {place: own[0] for place, own in counts.items()}
    rows = run_stages(plan.program.stages[at : at + 1], rows, execution, rows_before)
    return Reached(plan, rows, at + 1)


def planned_from_a_sample(plan: Plan, work: Work) -> Plan:
    """For a dry run: the whole plan, with the columns that the user's functions make of a few."""
    for number, (read, called) in enumerate(_SAMPLES, 1):
        splits = dict.fromkeys(plan.program.first.splits or (), 0.0)
        execution = Execution(work.engine, splits=splits, embedded=listed_files(plan.source))
        reached = Reached(plan, plan.rows.between(0, read))
        while reached.plan.program.is_open:
            if reached.ahead[0].worker_memory:
                reached = replace(reached, rows=reached.rows.between(0, called))
            reached = _next(reached, execution, work)
            if not len(reached.rows) and number < len(_SAMPLES):
                break
        else:
            break
    return reached.plan
