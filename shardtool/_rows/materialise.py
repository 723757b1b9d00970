"""The two ways in which rows are changed: as they are read, or once, into scratch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from shardtool._core.errors import reading
from shardtool._core.runtime.context import Context, Log, Reporter
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Origin, Part, Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import serialize, stage

# Gives a batch of plain columns. It must pickle, since it travels in tasks.
Change = Callable[[pa.RecordBatch], pa.RecordBatch]
Rewrite = Callable[[Rows, Context], Part]  # takes the rows of one part


class Workers(Protocol):
    context: Context
    reporter: Reporter

    def map(self, function: Callable[[Any, Context], Any], tasks: list[Any]) -> Iterable[Any]: ...


class InTurn:
    """Workers for a caller that has no engine."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.reporter: Reporter = Log()

    def map(self, function: Callable[[Any, Context], Any], tasks: list[Any]) -> Iterable[Any]:
        return (function(task, self.context) for task in tasks)


def materialise(
    rows: Rows,
    rewrite: Rewrite,
    workers: Workers,
    title: str,
    after: Selection | None = None,
    is_chosen: Callable[[Part], bool] = lambda part: True,
) -> Rows:
    """Rewrite parts into scratch, each in a task. `after` gives their columns, if those change."""
    chosen = {number: part for number, part in enumerate(rows.parts) if is_chosen(part)}
    if size := sum(part.piece.size for part in chosen.values()):
        workers.context.scratch.require(size, f"{title.lower()} this input")
        workers.reporter.step(title, size=size)
    tasks = [Rows([part], rows.selection) for part in chosen.values()]
    done = dict(zip(chosen, workers.map(rewrite, tasks), strict=True)) if tasks else {}
    parts = (done.get(number, part) for number, part in enumerate(rows.parts))
    return Rows([part for part in parts if len(part)], after or rows.selection)


def restaged(rows: Rows, context: Context) -> Part:
    """A Rewrite that gives the same rows, in a form that seeks freely and needs little memory."""
    (part,) = rows.parts
    with reading(part.origin.name, part.origin.kind):
        piece = part.piece.staged(context)
    piece.heaviest_row, piece.heaviest_bound = part.piece.heaviest_row, part.piece.heaviest_bound
    return replace(part, piece=piece)


def changed_by(change: Change, after: Selection) -> Rewrite:
    """A Rewrite for a change that may drop rows or add some."""
    return partial(_changed, change, frozenset(after.sources))


def _changed(change: Change, columns: frozenset[str], rows: Rows, context: Context) -> Part:
    piece = stage((serialize(change(batch)) for batch in rows.read(context)), context)
    piece.heaviest_row = rows.heaviest_row
    context.advance(len(rows), rows.size)
    return Part.whole(
        piece, Origin(f"{rows.parts[0].origin.name} after a step", "scratch", columns)
    )


def mapped(rows: Rows, change: Change, after: Selection) -> Rows:
    """For a change that keeps every row. Nothing is staged."""

    def wrapped(part: Part) -> Part:
        inner = Rows([Part.whole(part.piece, part.origin, part.first_row)], rows.selection)
        origin = Origin(part.origin.name, part.origin.kind, frozenset(after.sources))
        return replace(part, piece=_Mapped(inner, change, **part.piece.figures()), origin=origin)

    return Rows(list(map(wrapped, rows.parts)), after)


@dataclass(slots=True)
class _Mapped(Piece):
    inner: Rows  # one whole piece
    change: Change

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read(context, start, stop):
            yield self.change(batch).select(wanted.names)

    def seek_points(self) -> Sequence[int]:
        return self.inner.parts[0].piece.seek_points()

    def staged(self, context: Context) -> Piece:
        part = restaged(self.inner, context)
        return _Mapped(Rows([part], self.inner.selection), self.change, **part.piece.figures())
