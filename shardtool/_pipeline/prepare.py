"""From the rows as they were read to the rows as they will be written."""

import math

from shardtool._core.words import MB
from shardtool._pipeline.order import partition
from shardtool._pipeline.plan import Plan
from shardtool._pipeline.shards.cut import Stretch
from shardtool._pipeline.site import Work
from shardtool._rows.materialise import materialise, restaged
from shardtool._rows.rows import Part, Rows


def run_steps(plan: Plan, work: Work) -> Rows:
    rows = _staged_where_needed(plan, work)
    for step in plan.steps:
        rows = step.apply(rows, work.engine)
    return rows


def _staged_where_needed(plan: Plan, work: Work) -> Rows:
    """Pieces that cannot be read in place, within memory or in good time, go to scratch."""
    spec, engine, rows = work.job.spec, work.engine, plan.source.rows
    if work.job.running.dry_run and not spec.sharding.size:
        return rows
    context = engine.context
    room = plan.demand.room_for_reader() - (context.whole_memory - context.memory)
    room = min(room, context.reader_bytes) if spec.order.moves_rows else room
    # Reads start in the middle of a piece where a shard missed its size, and in other processes.
    most_seek_cost = math.inf
    if spec.sharding.size and not spec.order.moves_rows:
        most_seek_cost = max(8 * spec.sharding.size, 64 * MB)
    elif engine.lanes > 1:
        most_seek_cost = max(128 * MB, rows.size / engine.lanes)

    def is_needed(part: Part) -> bool:
        piece = part.piece
        return piece.memory > max(room, piece.staged_memory) or piece.seek_cost > most_seek_cost

    return materialise(rows, restaged, engine, "Staging", is_chosen=is_needed)


def put_in_order(rows: Rows, plan: Plan, work: Work) -> list[Stretch]:
    order, engine = work.job.spec.order, work.engine
    if not order.moves_rows:
        return [Stretch(None, 0, rows)]
    names: list[str | None] = [name for name, _ in order.splits] or [None]
    stretches = partition(rows, plan.key, names, plan.recipe.schema.names, engine)
    if empty := [str(s.split) for s in stretches if s.split and not len(s.rows)]:
        work.tell([f"No row fell into the split {', '.join(empty)}, so it has no shard."])
    return stretches
