"""Dividing each class among the splits, to within one row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, materialise, task_count
from shardtool._rows.order import hashing, in_order
from shardtool._rows.order.keys import SPLIT, Key
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows
from shardtool._rows.scatter import ROW, scattered, with_row_numbers
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import Change, mapped
from shardtool._steps.shared.keys import as_points, salted, splits_at

_TURN = pa.field(f"{names.INTERNAL}turn", pa.uint64())


def stratified(
    classes: Rows, fractions: list[float], salt: str, first_row: int, workers: Workers
) -> Rows:
    """The column SPLIT for rows whose classes are these columns."""
    key = Key(tuple(classes.schema.names), ((_TURN.name, False),))
    classes = with_row_numbers(classes)
    turns = Change([ROW.name], [_TURN.name], partial(_turns, salt, first_row))
    classes = mapped(classes, turns, classes.selection.changed([_TURN]))
    ordered = in_order(classes, key, [ROW.name, _TURN.name], workers)
    tasks = ordered.at_groups(task_count(workers), workers.context)
    pairs = materialise(tasks, partial(_dealt, fractions), pa.schema([ROW, SPLIT]), workers)
    return scattered(pairs, len(classes), 0, workers)


def _turns(
    salt: str, offset: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    numbers = arrays.numbers(batch.column(0)).astype(np.uint64) + np.uint64(offset)
    yield pa.record_batch([hashing.mix(salted(numbers, salt))], [_TURN.name])


def _dealt(fractions: list[float], split_rows: SplitRows, context: Context) -> Piece:
    """A class's rows lie at even steps from 0 to 1.

    Each class has a random start of its own, so that rounding favours no split.
    """

    def spans() -> Iterator[Span]:
        carried = 0.0
        for batch, edges in split_rows.in_groups(context):
            inside = edges.clip(0, len(batch))
            starts = as_points(arrays.numbers(batch.column(1))[inside[:-1]]).clip(1e-6, 1 - 1e-6)
            starts[0] = carried if edges[0] < 0 else starts[0]
            carried, counts = starts[-1], np.diff(inside)
            places = (
                np.arange(len(batch)) - np.repeat(edges[:-1], counts) + np.repeat(starts, counts)
            )
            splits = splits_at(places / np.repeat(np.diff(edges), counts), fractions)
            yield serialize(pa.record_batch([batch.column(0), splits], [ROW.name, SPLIT.name]))

    return stage(spans(), context)
