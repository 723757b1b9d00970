"""Before any row moves: plan the steps, check the format, and admit the job."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from shardtool._core.arrow.meanings import CLASS, Meaning
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, TooHeavy, UsageError
from shardtool._core.storage.secrets import public_url
from shardtool._core.words import format_size, listed
from shardtool._dataset.manifest import has_ids_of
from shardtool._formats import FormatSpec
from shardtool._options.declare import options_of
from shardtool._options.flags import Flags
from shardtool._pipeline.adapting import adaptations
from shardtool._pipeline.admission import Demand
from shardtool._pipeline.following import following
from shardtool._pipeline.job import STANDARD_OUTPUT, Job
from shardtool._pipeline.opening import Work
from shardtool._pipeline.partitions import partition_columns
from shardtool._pipeline.shards.cut import check_count
from shardtool._rows.rows import Rows
from shardtool._sources.scan import Source
from shardtool._sources.upstream import blend_error
from shardtool._steps import as_options
from shardtool._steps.planner.base import Step
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.flag_order import misleading_pair
from shardtool._steps.planner.planning import Program, finishing, planned
from shardtool._steps.planner.shape import first_shape

_MEASURING_ERROR = 1.02  # A row's text and its cells differ a little in size.


@frozen
class Plan:
    source: Source
    rows: Rows  # These are the source's rows, with only the columns that are needed.
    steps: Sequence[Step]  # Their patterns are as they were typed.
    program: Program
    format: FormatSpec
    demand: Demand
    partition_by: list[str]
    notices: Sequence[str]
    discovered: Mapping[int, Any]


def make_plan(source: Source, work: Work) -> Plan:
    """It ends at the first step whose columns only running it can tell, if there is one."""
    return _adopted(_drafted(source, work, {}), work)


def plan_further(plan: Plan, found: Any, work: Work) -> Plan:
    """With what the plan's last step has discovered, up to the next such step."""
    return _adopted(try_further(plan, found, work), work, told=plan.notices)


def try_further(plan: Plan, found: Any, work: Work) -> Plan:
    position = len(plan.program.last.history) - 1
    return _drafted(plan.source, work, {**plan.discovered, position: found})


def _adopted(plan: Plan, work: Work, told: Sequence[str] = ()) -> Plan:
    work.engine.reserve(plan.demand.budget, plan.demand.working)
    work.tell([notice for notice in plan.notices if notice not in told])
    return plan


def _drafted(source: Source, work: Work, discovered: Mapping[int, Any]) -> Plan:
    job, old = work.job, work.job.base.manifest if work.job.base else None
    steps = job.recipe.steps_for(source.rows.selection.output.names)
    program = _program(steps, source, work, discovered)
    rows, columns, encoding = (
        program.narrowed_input(source.rows),
        program.output,
        job.recipe.encoding,
    )
    if not any(plan.is_slow for plan in program.plans):  # A slow step may make more rows.
        check_count(len(rows), job)
    patterns = job.recipe.preparing.partition_by
    if program.is_open:  # The columns that will be written are not known yet.
        patterns = ()
        columns, encoding = columns.only([]), replace(encoding, key=None, members=())
    rows_before = old.rows_written if old else 0
    spec = FormatSpec(columns.schema, encoding, columns.output_meanings, rows_before)
    partition_by = partition_columns(patterns, spec, old)
    format = spec.build()
    demand = Demand.of(job.recipe, work.budget, rows, program.plans, format)
    if source.too_heavy:
        size, where = source.too_heavy
        raise demand.with_row(int(size * _MEASURING_ERROR)).refusal(
            f"{where} takes {format_size(size)}."
        )
    if demand.least > work.budget.memory:
        raise demand.refusal()
    notices = [*_order_of_flags(job, steps, program), *(plan.notice for plan in program.plans)]
    notices = [*filter(None, notices), *format.notices]
    return Plan(source, rows, steps, program, spec, demand, partition_by, notices, discovered)


def _program(
    steps: Sequence[Step], source: Source, work: Work, discovered: Mapping[int, Any]
) -> Program:
    job = work.job
    folders = dict.fromkeys(filter(None, (part.origin.folder for part in source.rows.parts)))
    environment = replace(
        job.environment,
        input_folders=list(folders),
        workers=work.engine,
        allow=job.recipe.reading.allow,
        keeps_fitted=job.recipe.preparing.fitted is not None,
        discovered=discovered,
    )
    splits = _splits_of_input(source, job)
    first = first_shape(source.rows.selection, source.upstream, splits, source.unparsed)
    if job.base:
        _check_same_ids(source, job)
    plans = planned(steps, first, environment, job.recipe.preparing.pinned)
    if plans and plans[-1].discover:
        return Program.of(first, plans, unplanned=steps[len(plans[-1].after.history) :])
    plans += finishing(plans[-1].after if plans else first)
    plans += adaptations(plans[-1].after if plans else first, job.recipe.encoding)
    if job.base:
        plans.append(following(plans[-1].after if plans else first, job.base, job.recipe.encoding))
    return Program.of(first, plans)


def _splits_of_input(source: Source, job: Job) -> list[str]:
    named = list(dict(job.recipe.preparing.split_input))
    splits = named or (list(source.splits) if job.keeps_splits else [])
    if job.output == STANDARD_OUTPUT and len(splits) > 1:
        raise UsageError(
            f"-o - streams one shard, and the input has the splits {listed(splits)}. "
            "--merge-splits reads them as one."
        )
    old = job.base.manifest.splits if job.base else {}
    if job.base and splits and not old:
        raise DataError(
            f"The new inputs have the splits {listed(splits)}, and {job.base.folder} has none. "
            "--merge-splits reads them as one."
        )
    if old and job.recipe.preparing.merge_splits and not job.recipe.makes_splits:
        raise UsageError(
            f"--merge-splits: the dataset has the splits {listed(old)}, so rows need one."
        )
    return splits


def _check_same_ids(source: Source, job: Job) -> None:
    assert job.base
    for key, entry in source.upstream.fitted.items():
        if not has_ids_of(entry, job.base.manifest.fitted.get(key, entry)):
            raise blend_error(key, job.base.folder, source.upstream.folder)


def _order_of_flags(job: Job, steps: Sequence[Step], program: Program) -> Iterator[str]:
    flags = job.recipe.flags
    if flags and (pair := misleading_pair(flags, job.typed, program.plans, program.first.names)):
        later, earlier = (options_of(Flags)[keyword].flag for keyword in pair)
        shown = [step.with_paths(public_url) for step in steps]
        yield (
            f"Flags run in a fixed order, so {earlier} runs before {later}. To choose the order, "
            f"use steps. This job is: {as_options(shown)}"
        )


def with_learnt_classes(plan: Plan, execution: Execution) -> Plan:
    """Shards hold the names of their classes, and `labels` knows those only once it has run."""
    meanings = dict(plan.format.meanings)
    for name, key in plan.program.last.fitted.items():
        if name in meanings and "classes" in (entry := execution.fitted.get(key, {})):
            meanings[name] = Meaning(CLASS, tuple(entry["classes"]))
    if meanings == plan.format.meanings:
        return plan
    spec = replace(plan.format, meanings=meanings)
    return replace(plan, format=spec, demand=replace(plan.demand, format=spec.build()))


@contextmanager
def refusing_once(plan: Plan) -> Iterator[None]:
    """The stage that meets a heavy row knows neither what the others need, nor what rows follow."""
    try:
        yield
    except TooHeavy as error:
        raise plan.demand.with_row(error.size).refusal(error.problem) from None
