"""Copying to scratch those pieces that cannot be read in place, within memory or in good time."""

from dataclasses import replace

from shardtool._core.errors import reading
from shardtool._core.runtime.context import Context, Reporter
from shardtool._pipeline.engines import Engine
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Part, Rows


def stage_where_needed(
    rows: Rows, room: int, most_seek_cost: float, engine: Engine, reporter: Reporter
) -> Rows:
    """`room` is the memory that a reader may hold while shards are written."""
    chosen = {
        number: part
        for number, part in enumerate(rows.parts)
        if part.piece.memory > room or part.piece.seek_cost > most_seek_cost
    }
    if not chosen:
        return rows
    size = sum(part.piece.size for part in chosen.values())
    engine.context.scratch.require(size, "reading this input within --max-memory")
    reporter.step("Staging", size=size)
    parts = list(rows.parts)
    for number, piece in zip(chosen, engine.map(_stage, list(chosen.values())), strict=True):
        parts[number] = replace(parts[number], piece=piece)
    return Rows(parts, rows.selection)


def _stage(part: Part, context: Context) -> Piece:
    with reading(part.origin.name, part.origin.kind):
        return part.piece.staged(context)
