"""The partition step: an external sort, whose order the budget cannot change.

Rows are sorted a memory-load at a time into *runs*. Each span of a run leaves its first key with
the driver, as a *fence*. Sorted fences cut the key space into ranges that fit in memory, and a
task loads what each run has of its range and sorts that. Keys are unique, so a huge group is cut
like anything else. With too many runs, groups of them are first merged into longer ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.blocks import Block, Scale, blocks
from shardtool._core.arrow.schema import is_nested
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.memory import FENCE_COPIES, SORTING_COPIES, SORTING_KEY, heavy
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._rows.materialise import Workers, as_rows, in_tasks, task_count
from shardtool._rows.order.keys import RANK, SPLIT, Key
from shardtool._rows.rows import Rows
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Staged, serialize, stage

_FLAGS = pa.schema([("starts_group", pa.bool_())])
_SPANS_IN_A_LOAD = 128
# Each array of a span has a cost of its own, so it should have so many bytes of values.
_LEAST_SPAN_COLUMN = 2000


@frozen
class _Segment:
    """A sorted file. A run is a list of them, in order."""

    staged: Staged
    fences: pa.RecordBatch
    weights: np.ndarray  # Each span has one.


@frozen
class _Range:
    sources: list[Staged]
    first_rank: int | None  # The fence of this rank starts it.
    next_rank: int | None  # The fence of this rank starts the next.


@frozen
class _Ordered:
    """What a range has of one split."""

    split: int
    rows: Staged
    # They lie in a file apart, so that the driver cuts without reading rows.
    group_starts: Staged | None


def partition(
    rows: Rows, key: Key, names: Sequence[str | None], kept: list[str], workers: Workers
) -> list[SplitRows]:
    """The columns `kept`, for each of the splits `names`."""
    context, weight = workers.context, _weight(rows)
    context.scratch.require(
        2 * (weight - (SORTING_KEY - 16) * len(rows)), "putting the rows in order"
    )
    load = context.sort_load(rows.memory, weight, width_and_leaves(rows.selection.plain)[1])

    workers.reporter.step("Ordering", rows=len(rows))
    tasks = in_tasks(rows, min(task_count(workers), weight // load + 1))
    if key.only_splits:  # A load's rows need not meet those of any other.
        found = chain.from_iterable(workers.map(partial(_divided, key, kept, load), tasks))
    else:
        made = list(workers.map(partial(_runs, key, kept, load, len(rows)), tasks))
        runs = [[segment] for segments, _ in made for segment in segments]
        merged = _merged_to_splits(runs, len(rows), key, kept, load, workers) if runs else []
        found = chain(merged, (ordered for _, ordered in made))
    by_split = defaultdict(list)
    for ordered in chain.from_iterable(found):
        by_split[ordered.split].append(ordered)
    return _as_splits([by_split[split] for split in range(len(names))], names, rows.only(kept))


def in_order(rows: Rows, key: Key, kept: list[str], workers: Workers) -> SplitRows:
    """For a step that needs all rows, and no splits."""
    return partition(rows, key, [None], kept, workers)[0]


def _weight(rows: Rows) -> int:
    """The pieces' sizes count all their columns, and a step may sort a few narrow ones."""
    scale = _scale(rows.selection.plain)
    return len(rows) * scale.constant if scale.is_even else rows.size + len(rows) * SORTING_KEY


def _merged_to_splits(
    runs: list[list[_Segment]], rows: int, key: Key, kept: list[str], load: int, workers: Workers
) -> list[list[_Ordered]]:
    while len(groups := list(_mergeable(runs, load))) > 1:
        workers.reporter.step("Merging", rows=rows)
        merge = partial(_merge_to_segment, key=key, load=load)
        runs = [_merged(group, merge, key, load, workers) for group in groups]
    workers.reporter.step("Merging", rows=rows)
    return _merged(runs, partial(_merge_to_splits, key=key, kept=kept), key, load, workers)


def _scale(schema: pa.Schema) -> Scale:
    return Scale(schema, extra=SORTING_KEY)


def _each_load(work: Callable, load: int, task: tuple[Rows, int], context: Context) -> Iterator:
    rows, first_row = task

    def loads() -> Iterator[tuple[Block, int]]:
        at = first_row
        for block in blocks(rows.read(context), _scale(rows.selection.plain), load):
            if block.rows == 1:
                context.check_row(block.weight, f"Row {at + 1:,}", SORTING_COPIES * block.weight)
            yield block, at
            at += block.rows
            del block

    def one(item: tuple[Block, int]) -> Any:
        batch = item[0].batch
        item[0].windows.clear()
        return work(batch, item[1])

    def cost(item: tuple[Block, int]) -> int:
        return SORTING_COPIES * item[0].weight if item[0].weight > load else 0

    return ordered_map(one, loads(), context.threads, cost, context.memory)


def _runs(
    key: Key, kept: list[str], load: int, all_rows: int, task: tuple[Rows, int], context: Context
) -> tuple[list[_Segment], list[_Ordered]]:
    """A run for each load. Or the final order, if one load holds all the rows."""

    def run(batch: pa.RecordBatch, first_row: int) -> _Segment | list[_Ordered]:
        batch = key.attach(batch, first_row)
        order, starts = key.sort(batch)
        if len(batch) == all_rows:
            return _by_split(batch, order, starts, key, kept, context)
        return _segment(batch, order, key, load, context)

    segments, rows, working = [], 0, 0
    for segment in _each_load(run, load, task, context):
        if isinstance(segment, list):
            return [], segment
        segments.append(segment)
        rows += segment.staged.rows
        working += FENCE_COPIES * segment.fences.nbytes
        # This is more than the task's share.
        if working * all_rows > context.whole_memory * len(task[0]):
            least = context.budget.least_for(working * all_rows // rows) // MB
            raise DataError(
                "The values that these rows are put in order by are too long, or too many, for "
                f"this budget. Use shorter ones, or --max-memory {least}MB or more."
            )
    return segments, []


def _divided(
    key: Key, kept: list[str], load: int, task: tuple[Rows, int], context: Context
) -> list[list[_Ordered]]:
    def divide(batch: pa.RecordBatch, first_row: int) -> list[_Ordered]:
        return _by_split(batch, *key.sort(batch), key, kept, context)

    return list(_each_load(divide, load, task, context))


def _stage(
    batch: pa.RecordBatch, order: np.ndarray, size: int, context: Context
) -> tuple[Staged, np.ndarray]:
    """These rows in spans of about this size, and the weight of each span."""
    scale = _scale(batch.schema)
    if any(map(is_nested, batch.schema.types)):  # Arrow makes an index for every item that it takes
        edges, weights = _spans(scale(batch)[order], size)
        spans = (batch.take(order[a:b]) for a, b in pairwise(edges.tolist()))
    else:  # This is faster, since one column at a time is in the cache.
        ordered = pc.take(batch, order, boundscheck=False)
        edges, weights = _even_spans(len(order), scale, size) or _spans(scale(ordered), size)
        spans = (ordered[a:b] for a, b in pairwise(edges.tolist()))
    staged = stage(map(serialize, spans), context)
    context.advance(staged.rows, staged.size)
    return staged, weights


def _spans(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges and weights of spans of about this size."""
    total = arrays.edges_of(weights)
    edges = arrays.cuts_of(total, size)
    return edges, np.diff(total[edges])


def _even_spans(rows: int, scale: Scale, size: int) -> tuple[np.ndarray, np.ndarray] | None:
    if not scale.is_even:
        return None
    edges = np.append(np.arange(0, rows, -(-size // scale.constant)), rows)
    return edges, np.diff(edges) * scale.constant


def _segment(
    batch: pa.RecordBatch, order: np.ndarray, key: Key, load: int, context: Context
) -> _Segment:
    for_its_columns = min(_LEAST_SPAN_COLUMN * width_and_leaves(batch.schema)[1], load // 16)
    size = max(load // _SPANS_IN_A_LOAD, for_its_columns)
    # The rows are staged first, since long fences are another copy.
    staged, weights = _stage(batch, order, size, context)
    return _Segment(staged, key.fences(batch, order[staged.row_edges[:-1]]), weights)


def _slack(run: list[_Segment]) -> int:
    """What a range loads from this run beyond its own rows."""
    return max(int(segment.weights.max()) for segment in run)


def _mergeable(runs: list[list[_Segment]], load: int) -> Iterator[list[list[_Segment]]]:
    group: list[list[_Segment]] = []
    slack = 0
    for run in runs:
        if len(group) > 1 and slack + _slack(run) > load * 0.6:
            yield group
            group, slack = [], 0
        group.append(run)
        slack += _slack(run)
    yield group


def _merged(
    runs: list[list[_Segment]], merge: partial, key: Key, load: int, workers: Workers
) -> list:
    are_light = all(heavy(_slack(run)) < load for run in runs)
    results = list(workers.map(merge, list(_ranges(runs, key, load)), side_by_side=are_light))
    for segment in (segment for run in runs for segment in run):
        assert segment.staged.place
        segment.staged.place.remove()
    return results


def _ranges(runs: list[list[_Segment]], key: Key, load: int) -> Iterator[_Range]:
    segments = [segment for run in runs for segment in run]
    if not segments:
        return
    fences = arrays.one_batch([segment.fences for segment in segments])
    order = key.sort(fences)[0]
    places = np.empty_like(order)  # This is each fence's place among the sorted ones.
    places[order] = np.arange(len(order))
    total = arrays.edges_of(np.concatenate([segment.weights for segment in segments])[order])
    room = max(load - sum(map(_slack, runs)), load // 4)
    cuts = arrays.cuts_of(total, room).tolist()
    ranks = arrays.numbers(fences.column(RANK))[order]
    counts = [sum(len(segment.weights) for segment in run) for run in runs]
    by_run = np.split(places, list(accumulate(counts))[:-1])
    for low, high in pairwise(cuts):
        sources: list[Staged] = []
        for run, own in zip(runs, by_run, strict=True):
            # From the span before the range, which also holds the row just before its first.
            first, stop = (
                max(0, int(own.searchsorted(low)) - 1),
                int(own.searchsorted(high, "right")),
            )
            for segment in run:
                count = len(segment.weights)
                if first < count and stop > 0:
                    sources.append(segment.staged.spans(max(0, first), min(stop, count)))
                first, stop = first - count, stop - count
        yield _Range(sources, int(ranks[low]), int(ranks[high]) if high < len(order) else None)


def _load(task: _Range, key: Key) -> tuple[pa.RecordBatch, np.ndarray, np.ndarray | None]:
    """Rows around a range, the order of those inside it, and which of these start a group."""
    batch = arrays.one_batch([b for s in task.sources for b in s.batches(0, s.rows, 8 * MB)])
    order, starts = key.sort(batch)
    ranks = arrays.numbers(batch.column(RANK))
    low, high = (
        len(order) if rank is None else int((order == (ranks == rank).argmax()).argmax())
        for rank in (task.first_rank, task.next_rank)
    )
    return batch, order[low:high], None if starts is None else starts[low:high]


def _merge_to_segment(task: _Range, context: Context, key: Key, load: int) -> _Segment:
    batch, order, _ = _load(task, key)
    return _segment(batch, order, key, load, context)


def _merge_to_splits(task: _Range, context: Context, key: Key, kept: list[str]) -> list[_Ordered]:
    return _by_split(*_load(task, key), key, kept, context)


def _by_split(
    batch: pa.RecordBatch,
    order: np.ndarray,
    starts: np.ndarray | None,
    key: Key,
    kept: list[str],
    context: Context,
) -> list[_Ordered]:
    edges = [0, len(order)]
    if key.by_split:  # The splits lead the key, so their sizes give their places.
        edges = arrays.edges_of(np.bincount(arrays.numbers(batch[SPLIT.name])[order])).tolist()
    batch, found = batch.select(kept), []
    for split, (a, b) in enumerate(pairwise(edges)):
        if a < b:
            rows, flags = _stage(batch, order[a:b], context.batch_bytes, context)[0], None
            if starts is not None:
                flags = stage([serialize(_flags(starts[a:b]))], context)
            found.append(_Ordered(split, rows, flags))
    return found


def _flags(starts: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch([arrays.from_numbers(starts, pa.bool_(), None)], schema=_FLAGS)


def _as_splits(
    ordered: list[list[_Ordered]], names: Sequence[str | None], like: Rows
) -> list[SplitRows]:
    splits, start, heaviest = [], 0, like.heaviest_row
    for name, own in zip(names, ordered, strict=True):
        for each in own:
            each.rows.heaviest_row = heaviest
        rows = as_rows([each.rows for each in own], like.schema, "the reordered input", start)
        flags = as_rows([e.group_starts for e in own if e.group_starts], _FLAGS, "the groups")
        splits.append(SplitRows(name, start, rows, flags if len(flags) else None))
        start = splits[-1].stop
    return splits
