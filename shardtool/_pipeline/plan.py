"""Before any row moves: check the steps, the format and the keys, and admit the job."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.errors import TooHeavy, UsageError
from shardtool._core.words import format_size
from shardtool._formats import Recipe
from shardtool._pipeline.admission import Demand
from shardtool._pipeline.read import request_of
from shardtool._pipeline.shards.cut import check_count
from shardtool._pipeline.site import Work
from shardtool._sources.scan import Source
from shardtool._steps import output_of, plan_steps
from shardtool._steps.base import Step

_MEASURING_ERROR = 1.02  # a row's text and its cells differ a little in size


@frozen
class Plan:
    source: Source
    steps: list[Step]
    recipe: Recipe
    demand: Demand


def make_plan(source: Source, work: Work) -> Plan:
    spec = work.job.spec
    steps, columns = plan_steps(work.job.steps, source.rows.selection)
    output = output_of(columns, request_of(work.job))
    if not len(output) and len(columns.schema):
        raise UsageError("--drop leaves no column.")
    if not spec.preparing.pack:  # which may make more rows than it takes
        check_count(len(source.rows), work.job)
    old = work.job.base and work.job.base.manifest
    if old:  # late columns follow the others
        output = pa.schema(map(output.field, dict.fromkeys(old.schema.names + output.names)))
    recipe = Recipe(output, spec.encoding, columns.output_meanings, old.rows if old else 0)
    format = recipe.build()
    demand = Demand.of(spec, work.budget, source.rows, steps, format)
    if source.too_heavy:
        size, where = source.too_heavy
        raise demand.with_row(int(size * _MEASURING_ERROR)).refusal(
            f"{where} takes {format_size(size)}."
        )
    if demand.least > work.budget.memory:
        raise demand.refusal()
    work.engine.reserve(demand.budget, demand.working)
    work.tell([*(step.notice for step in steps if step.notice), *format.notices])
    return Plan(source, steps, recipe, demand)


@contextmanager
def refusing_once(plan: Plan) -> Iterator[None]:
    """The stage that meets a heavy row knows neither what the others need, nor what rows follow."""
    try:
        yield
    except TooHeavy as error:
        raise plan.demand.with_row(error.size).refusal(error.problem) from None
