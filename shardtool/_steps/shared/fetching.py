"""Fetching a table's rows by their positions: in memory, or else by the external sort."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Scale
from shardtool._core.arrow.conform import nulls
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._rows.materialise import Workers, in_tasks, materialise, task_count
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, in_spans, with_row_numbers
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import beside
from shardtool._steps.shared import lookup
from shardtool._steps.shared.lookup import ABSENT, PAIRS, POSITION

_MOST_HELD = 2**31  # Arrow's offsets have 32 bits.
_LIGHT_ROW = 256  # Rows of up to so many bytes are not weighed one by one.


def fetched(table: Rows, found: Rows, workers: Workers) -> Rows:
    """The rows of a table at these positions, with nulls for ABSENT.

    Columns that fit in memory together share one pass, and all the others share one sort.
    """
    free = min(lookup.room(table, workers.context), _MOST_HELD)
    # A column is held twice while its batches are joined.
    sizes = {name: 2 * size for name, size in lookup.column_sizes(table, workers).items()}
    small = {name: size for name, size in sizes.items() if size <= free}
    large = [name for name in table.schema.names if name not in small]
    sides = [_fetched_by_sorting(table.only(large), found, workers)] if large else []
    for group in filter(None, lookup.sharing_memory(small, free)):
        own = table.only(group)
        workers.reporter.step("Joining", rows=len(found))
        tasks = [rows for rows, _ in in_tasks(found, workers.lanes)]
        sides.append(materialise(tasks, partial(_taken, own), own.selection.plain, workers))
    result = sides[0]
    for side in sides[1:]:
        result = beside(result, side, result.selection.changed(list(side.schema)))
    return result.only(table.schema.names)


def whole(table: Rows, context: Context) -> pa.RecordBatch:
    if len(table):
        return arrays.one_batch(list(table.read(context)))
    schema = table.selection.plain
    return pa.record_batch([nulls(0, kind) for kind in schema.types], schema=schema)


def take(table: pa.RecordBatch, found: np.ndarray) -> pa.RecordBatch:
    is_present = found != ABSENT
    valid = None if is_present.all() else is_present
    return table.take(arrays.from_numbers(found, pa.int64(), valid))


class _Weights:
    """Many keys may find one heavy row, so a batch of positions may give many batches of rows."""

    def __init__(self, table: pa.RecordBatch) -> None:
        scale = Scale(table.schema)
        own = () if scale.is_even else (int(scale(rows).max()) for rows, _ in in_spans(table))
        self.heaviest = max(own, default=scale.constant)
        self._each = scale(table) if self.heaviest > _LIGHT_ROW and len(table) else None

    def runs(self, found: np.ndarray, context: Context) -> Iterator[np.ndarray]:
        """The positions, in runs whose rows make about a batch."""
        if self._each is None:
            cuts = [*range(0, len(found), max(1, context.batch_bytes // self.heaviest)), len(found)]
        else:
            edges = arrays.edges_of(self._each[found.clip(0)])
            cuts = arrays.cuts_of(edges, context.batch_bytes).tolist()
        return (found[start:stop] for start, stop in pairwise(cuts))


def _taken(table: Rows, found: Rows, context: Context) -> Piece:
    held = whole(table, context)
    weights = _Weights(held)

    def span(run: np.ndarray) -> Span:
        context.advance(len(run), 0)
        return serialize(take(held, run))

    batches = (arrays.numbers(batch.column(0)) for batch in found.read(context))
    runs = chain.from_iterable(weights.runs(own, context) for own in batches)
    piece = stage(ordered_map(span, runs, context.threads_for(8 * weights.heaviest)), context)
    piece.heaviest_row = weights.heaviest
    return piece


def _fetched_by_sorting(table: Rows, found: Rows, workers: Workers) -> Rows:
    """Sorted by position, the rows meet the table's as it is read. Then they are sorted back."""
    by_position = Key(sort_by=((POSITION.name, False),))
    pairs = in_order(with_row_numbers(found), by_position, PAIRS.names, workers).rows
    workers.reporter.step("Joining", rows=len(found))
    tasks = [rows for rows, _ in in_tasks(pairs, task_count(workers))]
    met = materialise(tasks, partial(_met, table), table.selection.plain.append(ROW), workers)
    return in_order(met, Key(sort_by=((ROW.name, False),)), table.schema.names, workers).rows


def _met(table: Rows, pairs: Rows, context: Context) -> Piece:
    low, high = (
        next(pairs.read(context, at, at + 1))[POSITION.name][0].as_py()
        for at in (0, len(pairs) - 1)
    )
    heaviest = [0]

    def spans() -> Iterator[Span]:
        start = max(low, 0)
        ahead, held = table.read(context, start, high + 1), whole(table.between(0, 0), context)
        for batch in pairs.read(context):
            numbers, found = (arrays.numbers(batch[name]) for name in PAIRS.names)
            while len(found):
                while found[0] >= start + len(held):
                    start, held = start + len(held), next(ahead)
                own = found[: found.searchsorted(start + len(held))]
                weights = _Weights(held)
                heaviest.append(weights.heaviest)
                own = np.where(own == ABSENT, ABSENT, own - start)
                for run in weights.runs(own, context):
                    yield serialize(
                        take(held, run).append_column(ROW, pa.array(numbers[: len(run)]))
                    )
                    numbers, found = numbers[len(run) :], found[len(run) :]
            context.advance(len(batch), 0)

    piece = stage(spans(), context)
    piece.heaviest_row = max(heaviest)
    return piece
