"""From the rows as they were read to the rows as they will be written."""

import math
import posixpath
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import groupby

from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.version import __version__
from shardtool._core.words import MB, counted
from shardtool._dataset.commit import RESULTS
from shardtool._dataset.identity import job_identity
from shardtool._dataset.manifest import BAD, Manifest, file_of
from shardtool._pipeline.opening import OpenJob, Work, fingerprints
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import check_count
from shardtool._pipeline.stages import Reached, listed_files, planned_from_a_sample, run_through
from shardtool._rows.materialise import restaged
from shardtool._rows.piece import Piece
from shardtool._rows.rejects import check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.splits import by_split
from shardtool._sources.scan import Source
from shardtool._steps.planner.execution import Execution


def start_execution(plan: Plan, job: OpenJob, work: Work) -> Execution:
    source, running = plan.source, work.job.running
    execution = Execution(
        work.engine,
        running.dry_run,
        running.append and not running.dry_run,
        work.job.recipe.reading.max_bad_rows,
        splits=dict.fromkeys(plan.program.first.splits or (), 0.0),
        dropped=Counter({BAD: source.skipped_rows}),
        rejects=list(source.rejects) if running.rejects and not running.dry_run else None,
        embedded=listed_files(source),
        results=job.output.work / RESULTS if job.output else None,
        identity_of=partial(_identity_of, plan, job),
    )
    _inherit(plan, execution)
    return execution


def _identity_of(plan: Plan, open_job: OpenJob, count: int) -> str:
    """Of the rows that leave the first steps. No later step and no output option is part of it."""
    job, steps = open_job.job, tuple(step.for_results for step in plan.steps[:count])
    recipe = replace(job.recipe, steps=steps)
    files = groupby(plan.rows.parts, lambda part: posixpath.basename(part.origin.name))
    facts = {
        "release": __version__,
        "reading": recipe.reading_keywords(),
        "seed": recipe.preparing.seed if any(step.uses_seed for step in steps) else 0,
        "splits": plan.program.first.splits if recipe.moves_rows else None,
        "files": [(name, sum(map(len, parts))) for name, parts in files],
    }
    return job_identity(facts, fingerprints(replace(job, recipe=recipe), open_job.inputs))


def _inherit(plan: Plan, execution: Execution) -> None:
    """What the input learnt stays, but for the columns that are dropped: it holds their values."""
    upstream, program = plan.source.upstream, plan.program
    dropped = {key for name, key in program.first.fitted.items() if name not in program.needed}
    for key, entry in upstream.fitted.items():
        if key not in dropped:
            execution.fitted[key] = entry
            if upstream.folder and (file := file_of(entry)):
                execution.side_files[file] = upstream.folder / file


def find_files(plan: Plan, execution: Execution, work: Work) -> Reached:
    """The steps up to the last that opens the files which rows name."""
    if execution.is_dry and plan.program.is_open:
        plan = planned_from_a_sample(plan, work)
    try:
        check_bad_rows(execution.dropped[BAD], execution.most_bad_rows)
        reached = Reached(plan, _staged_where_needed(plan, work))
        return run_through(
            lambda each: each.step and each.step.opens_files, reached, execution, work
        )
    except BaseException:
        _list_rejects(execution, work)
        raise


def done_before(reached: Reached, execution: Execution, job: OpenJob) -> Manifest | None:
    """The finished dataset, if it is up to date and no costly step need run again to know that."""
    ahead = reached.plan.steps[len(execution.step_rows) :]
    is_costly = any(each.worker_memory for each in reached.ahead)
    if not is_costly or any(step.opens_files for step in ahead):
        return None
    same, rejects = job.confirmed(execution.embedded.digest), job.job.running.rejects
    if same and rejects:
        lines = Place.parse(rejects, job.job.storage_options).read()
        return same if lines is not None and lines.count(b"\n") == same.dropped.get(BAD) else None
    return same


def check_rows(reached: Reached, execution: Execution, work: Work) -> Reached:
    """The steps up to the last that can find a row bad. --rejects is written even on failure."""
    try:
        return run_through(lambda each: each.finds_bad_rows, reached, execution, work)
    finally:
        _list_rejects(execution, work)


def _list_rejects(execution: Execution, work: Work) -> None:
    job = work.job
    if job.running.rejects and execution.rejects is not None:
        _join(execution.rejects, Place.parse(job.running.rejects, job.storage_options))


def _join(parts: list[Place], target: Place) -> None:
    if target.is_local:
        target.parent.make_folder()
    with target.create(durable=False) as sink:
        for part in parts:
            sink.write(part.read())


def finish_steps(reached: Reached, execution: Execution, work: Work) -> list[SplitRows]:
    """The other steps. Only then are the rows cut into their splits."""
    plan, rows = reached.plan, run_through(lambda each: True, reached, execution, work).rows
    if execution.is_dry and any(each.is_slow for each in plan.program.plans):
        return [SplitRows(None, 0, rows)]
    splits = by_split(rows, list(execution.splits), execution.workers)
    _check_what_is_left(splits, plan, execution, work)
    return splits


def _check_what_is_left(
    splits: list[SplitRows], plan: Plan, execution: Execution, work: Work
) -> None:
    if not splits[-1].stop and not work.job.may_be_empty:
        losses = ", ".join(f"{why}: {count:,}" for why, count in execution.dropped.items() if count)
        raise DataError(
            f"No rows are left of {counted(rows_read(plan.source), 'row')} (dropped by "
            f"{losses or 'none'}), so nothing was written. --allow-empty accepts that."
        )
    check_count(splits[-1].stop, work.job)
    empty = [str(each.split) for each in splits if each.split and not len(each.rows)]
    if empty and not (execution.is_dry or work.job.base):
        work.tell([f"No row fell into the split {', '.join(empty)}, so it has no shard."])


def rows_read(source: Source) -> int:
    return len(source.rows) + source.skipped_rows


def _staged_where_needed(plan: Plan, work: Work) -> Rows:
    """Pieces that cannot be read in place, within memory or in good time, go to scratch."""
    recipe, engine, rows = work.job.recipe, work.engine, plan.rows
    has_pass = any(each.has_pass for each in plan.program.plans)
    if work.job.running.dry_run and not (recipe.sharding.size or has_pass):
        return rows
    context = engine.context
    room = plan.demand.room_for_reader() - (context.whole_memory - context.memory)
    room = min(room, context.reader_bytes) if plan.demand.sorts or has_pass else room
    # Reads start in the middle of a piece where a shard missed its size, and in other processes.
    most_seek_cost = math.inf
    if recipe.sharding.size and not recipe.moves_rows:
        most_seek_cost = max(8 * recipe.sharding.size, 64 * MB)
    elif engine.lanes > 1:
        most_seek_cost = max(128 * MB, rows.size / engine.lanes)

    def is_needed(piece: Piece) -> bool:
        return piece.memory > max(room, piece.staged_memory) or piece.seek_cost > most_seek_cost

    return restaged(rows, is_needed, engine)
