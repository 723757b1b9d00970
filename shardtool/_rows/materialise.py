"""Passes over rows whose results go to scratch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, Protocol

import pyarrow as pa

from shardtool._core.arrow.blocks import Scale, blocks
from shardtool._core.classes import mutable
from shardtool._core.errors import BadValue, reading
from shardtool._core.memory import STEP_COPIES, STEP_ROW
from shardtool._core.runtime.context import Context, Log, Reporter
from shardtool._core.runtime.parallel import ordered_map
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Origin, Part, Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Span, serialize, stage

# Takes a batch and the number of its first row, and gives batches of plain columns. It may raise
# BadValue, and it must pickle, since it travels in tasks.
Compute = Callable[[pa.RecordBatch, int, Context], Iterable[pa.RecordBatch]]
_ONE_LANES_TASKS = 1  # With one lane, the threads of one task share the work.
_TASKS_PER_LANE = 4


class Workers(Protocol):
    context: Context
    reporter: Reporter
    lanes: int

    def map(
        self, function: Callable[[Any, Context], Any], tasks: list[Any], side_by_side: bool = False
    ) -> Iterable[Any]: ...


@mutable
class InTurn:
    """Workers for a caller that has no engine."""

    context: Context
    reporter: Reporter = Log()
    lanes: int = 1

    def map(
        self, function: Callable[[Any, Context], Any], tasks: list[Any], side_by_side: bool = False
    ) -> Iterable[Any]:
        return (function(task, self.context) for task in tasks)


def task_count(workers: Workers) -> int:
    return _ONE_LANES_TASKS if workers.lanes == 1 else _TASKS_PER_LANE * workers.lanes


def in_tasks(rows: Rows, count: int) -> list[tuple[Rows, int]]:
    """Even ranges, each with the number of its first row."""
    edges = sorted({len(rows) * number // count for number in range(count + 1)})
    return [(rows.between(start, stop), start) for start, stop in pairwise(edges)]


def as_rows(pieces: Sequence[Piece], schema: pa.Schema, name: str, start: int = 0) -> Rows:
    """Pieces in scratch. `name` is for messages."""
    origin = Origin(name, "scratch", frozenset(schema.names))
    firsts = accumulate((piece.rows for piece in pieces), initial=start)
    parts = [Part.whole(p, origin, first) for p, first in zip(pieces, firsts, strict=False)]
    return Rows([part for part in parts if len(part)], Selection.whole(schema))


def materialise(
    tasks: list[Any],
    make: Callable[[Any, Context], Piece],
    schema: pa.Schema,
    workers: Workers,
) -> Rows:
    """The pieces that tasks make, in order. This is how a step changes the number of rows."""
    pieces = list(workers.map(make, tasks)) if tasks else []
    return as_rows(pieces, schema, "the prepared rows")


def computed(
    rows: Rows, compute: Compute, schema: pa.Schema, workers: Workers, title: str, weight: int = 0
) -> Rows:
    """What `compute` gives for all the rows, on every thread. `weight` asks for larger batches."""
    workers.reporter.step(title, rows=len(rows))
    tasks = in_tasks(rows, task_count(workers))
    return materialise(tasks, partial(_computed, compute, weight), schema, workers)


def numbered(batches: Iterable[pa.RecordBatch], first: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    for batch in batches:
        yield batch, first
        first += len(batch)


def _computed(compute: Compute, weight: int, task: tuple[Rows, int], context: Context) -> Piece:
    rows, first_row = task

    def spans(item: tuple[pa.RecordBatch, int]) -> list[Span]:
        batch, first = item
        try:
            done = list(map(serialize, compute(batch, first, context)))
        except BadValue as bad:
            raise rows.blame(bad, first - first_row) from None
        context.advance(len(batch), 0)
        return done

    def cost(item: tuple[pa.RecordBatch, int]) -> int:
        return STEP_COPIES * item[0].nbytes

    scale = Scale(rows.selection.plain, extra=STEP_ROW)
    gathered = blocks(rows.read(context), scale, max(weight, context.batch_bytes))
    batches, room = numbered((b.batch for b in gathered), first_row), context.memory - rows.memory
    done = ordered_map(spans, batches, context.threads, cost, room)
    return stage(chain.from_iterable(done), context)


def restaged(rows: Rows, is_chosen: Callable[[Piece], bool], workers: Workers) -> Rows:
    """The same rows, with some pieces in a form that seeks freely and needs little memory."""
    chosen = [part for part in rows.parts if is_chosen(part.piece)]
    if size := sum(part.piece.size for part in chosen):
        workers.context.scratch.require(size, "staging this input")
        workers.reporter.step("Staging", size=size)
    done = iter(materialise(chosen, _restaged, rows.schema, workers).parts)
    parts = [replace(p, piece=next(done).piece) if is_chosen(p.piece) else p for p in rows.parts]
    return Rows(parts, rows.selection)


def _restaged(part: Part, context: Context) -> Piece:
    with reading(part.origin.name, part.origin.kind):
        piece = part.piece.staged(context)
    piece.heaviest_row, piece.heaviest_bound = part.piece.heaviest_row, part.piece.heaviest_bound
    return piece
