"""From the rows as they were read to the rows as they will be written."""

import math
from collections import Counter
from dataclasses import replace
from itertools import takewhile

from shardtool._core.arrow import compute as pc
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._core.words import MB, counted
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import check_count
from shardtool._pipeline.site import Work
from shardtool._rows.materialise import restaged
from shardtool._rows.piece import Piece
from shardtool._rows.references import store_of
from shardtool._rows.rejects import check_bad_rows
from shardtool._rows.rows import Rows
from shardtool._rows.stretch import Stretch
from shardtool._sources.scan import Source
from shardtool._steps import run_steps
from shardtool._steps.base import Step
from shardtool._steps.ledger import BAD, Embedded, Ledger


def open_ledger(source: Source, work: Work) -> Ledger:
    order, running = work.job.spec.order, work.job.running
    splits = [name for name, _ in order.split_input] or source.splits
    return Ledger(
        work.engine,
        running.dry_run,
        running.append and not running.dry_run,
        splits=dict.fromkeys(splits if order.splits_by_file else (), 0.0),
        dropped=Counter({BAD: source.skipped_rows}),
        rejects=list(source.rejects) if running.rejects and not running.dry_run else None,
        embedded=_listed_files(source),
    )


def _listed_files(source: Source) -> Embedded:
    sizes = [listing.files["size"] for listing in source.listings]
    return Embedded(
        [store_of(listing.root) for listing in source.listings[:1]],
        usual_bytes=max((pc.mean(each).as_py() for each in sizes), default=0),
        most_bytes=max((pc.max(each).as_py() for each in sizes), default=0),
    )


def _checks_and_others(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    count = max((at + 1 for at, step in enumerate(steps) if step.finds_bad_rows), default=0)
    return steps[:count], steps[count:]


def check_rows(plan: Plan, ledger: Ledger, work: Work) -> list[Stretch]:
    """The steps up to the last that can find a row bad. --rejects is written even on failure."""
    job = work.job
    try:
        check_bad_rows(ledger.dropped[BAD], job.spec.reading.max_bad_rows)
        whole = Stretch(None, 0, _staged_where_needed(plan, work))
        return run_steps(_checks_and_others(plan.steps)[0], [whole], ledger)
    finally:
        if job.running.rejects and ledger.rejects is not None:
            _join(ledger.rejects, Place.parse(job.running.rejects, job.storage_options))


def _join(parts: list[Place], target: Place) -> None:
    if target.is_local:
        target.parent.make_folder()
    with target.create(durable=False) as sink:
        for part in parts:
            sink.write(part.read())


def finish_steps(stretches: list[Stretch], plan: Plan, ledger: Ledger, work: Work) -> list[Stretch]:
    """The other steps, which leave a stretch of the output's columns for each split."""
    steps = _checks_and_others(plan.steps)[1]
    if ledger.is_dry and any(step.is_slow for step in steps):
        return run_steps(list(takewhile(lambda step: not step.is_slow, steps)), stretches, ledger)
    stretches, names = run_steps(steps, stretches, ledger), plan.recipe.schema.names
    _check_what_is_left(stretches, plan, ledger, work)
    return [
        s if s.rows.schema.names == names else replace(s, rows=s.rows.only(names))
        for s in stretches
    ]


def _check_what_is_left(stretches: list[Stretch], plan: Plan, ledger: Ledger, work: Work) -> None:
    if not stretches[-1].stop and not work.job.may_be_empty:
        losses = ", ".join(f"{step}: {count:,}" for step, count in ledger.dropped.items() if count)
        raise DataError(
            f"No rows are left of {counted(rows_read(plan.source), 'row')} (dropped by "
            f"{losses or 'none'}), "
            "so nothing was written. --allow-empty accepts that."
        )
    check_count(stretches[-1].stop, work.job)
    empty = [str(s.split) for s in stretches if s.split and not len(s.rows)]
    if empty and not (ledger.is_dry or work.job.base):
        work.tell([f"No row fell into the split {', '.join(empty)}, so it has no shard."])


def rows_read(source: Source) -> int:
    return len(source.rows) + source.skipped_rows


def _staged_where_needed(plan: Plan, work: Work) -> Rows:
    """Pieces that cannot be read in place, within memory or in good time, go to scratch."""
    spec, engine, rows = work.job.spec, work.engine, plan.source.rows
    has_pass = any(step.has_pass for step in plan.steps)
    if work.job.running.dry_run and not (spec.sharding.size or has_pass):
        return rows
    context = engine.context
    room = plan.demand.room_for_reader() - (context.whole_memory - context.memory)
    room = min(room, context.reader_bytes) if plan.demand.sorts or has_pass else room
    # Reads start in the middle of a piece where a shard missed its size, and in other processes.
    most_seek_cost = math.inf
    if spec.sharding.size and not spec.order.moves_rows:
        most_seek_cost = max(8 * spec.sharding.size, 64 * MB)
    elif engine.lanes > 1:
        most_seek_cost = max(128 * MB, rows.size / engine.lanes)

    def is_needed(piece: Piece) -> bool:
        return piece.memory > max(room, piece.staged_memory) or piece.seek_cost > most_seek_cost

    return restaged(rows, is_needed, engine)
