"""The partition step: an external sort, whose order the budget cannot change.

Rows are sorted a memory-load at a time into *runs*. Each span of a run leaves its first key with
the driver, as a *fence*. Sorted fences cut the key space into ranges that fit in memory, and a
task loads what each run has of its range and sorts that. Keys are unique, so a huge group is cut
like anything else. With too many runs, groups of them are first merged into longer ones.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import Block, Scale, blocks
from shardtool._core.arrow.schema import is_nested
from shardtool._core.arrow.sizes import width_and_leaves
from shardtool._core.memory import SORTING_COPIES, SORTING_KEY, heavy
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.order.keys import RANK, SPLIT, Key
from shardtool._pipeline.shards.cut import Stretch
from shardtool._rows.rows import Origin, Part, Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Staged, serialize, stage

_FLAGS = pa.schema([("starts_group", pa.bool_())])
_SPANS_IN_A_LOAD = 128
_LEAST_SPAN_COLUMN = 2000  # bytes of values, as each array of a span has a cost of its own


@dataclass(frozen=True)
class _Segment:
    """A sorted file. A run is a list of them, in order."""

    staged: Staged
    fences: pa.RecordBatch
    weights: np.ndarray  # of each span


@dataclass(frozen=True)
class _Range:
    sources: list[Staged]
    first_rank: int | None  # of the fence that starts it
    next_rank: int | None  # of the fence that starts the next


@dataclass(frozen=True)
class _Ordered:
    """What a range has of one split."""

    split: int
    rows: Staged
    group_starts: Staged | None  # in a file apart, so that the driver cuts without reading rows


def partition(
    rows: Rows,
    key: Key,
    names: list[str | None],
    kept: list[str],
    engine: Engine,
) -> list[Stretch]:
    """A stretch of the columns `kept` for each of the splits `names`."""
    context, weight = engine.context, rows.size + len(rows) * SORTING_KEY
    context.scratch.require(2 * (rows.size + 16 * len(rows)), "putting the rows in order")
    load = context.sort_load(rows.memory, weight)

    engine.reporter.step("Ordering", rows=len(rows))
    count = 1 if engine.lanes == 1 else min(4 * engine.lanes, weight // load + 1)
    edges = [len(rows) * number // count for number in range(count + 1)]
    tasks = [(rows.between(start, stop), start) for start, stop in pairwise(edges)]
    made = engine.map(partial(_make_runs, key=key, load=load), tasks)
    runs = [[segment] for segments in made for segment in segments]

    while len(groups := list(_mergeable(runs, load))) > 1:
        engine.reporter.step("Merging", rows=len(rows))
        merge = partial(_merge_to_segment, key=key, load=load)
        runs = [_merged(group, merge, key, load, engine) for group in groups]

    engine.reporter.step("Merging", rows=len(rows))
    by_split = defaultdict(list)
    for found in _merged(runs, partial(_merge_to_splits, key=key, kept=kept), key, load, engine):
        for ordered in found:
            by_split[ordered.split].append(ordered)
    return _stretches([by_split[split] for split in range(len(names))], names, rows.only(kept))


def _scale(schema: pa.Schema) -> Scale:
    return Scale(schema, extra=SORTING_KEY)


def _make_runs(task: tuple[Rows, int], context: Context, key: Key, load: int) -> list[_Segment]:
    rows, first_row = task

    def loads() -> Iterator[tuple[Block, int]]:
        at = first_row
        for block in blocks(rows.read(context), _scale(rows.selection.plain), load):
            if block.rows == 1:
                context.check_row(block.weight, f"Row {at + 1:,}", SORTING_COPIES * block.weight)
            yield block, at
            at += block.rows
            del block

    def sort(item: tuple[Block, int]) -> _Segment:
        batch = key.attach(item[0].batch, item[1])
        item[0].chunks.clear()
        return _segment(batch, key.sort(batch)[0], key, load, context)

    def cost(item: tuple[Block, int]) -> int:
        return SORTING_COPIES * item[0].weight if item[0].weight > load else 0

    return list(ordered_map(sort, loads(), context.threads, cost, context.memory))


def _spans(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges and weights of spans of about this size."""
    total = arrays.edges_of(weights)
    edges = np.unique([*total.searchsorted(np.arange(0, total[-1], size)), len(weights)])
    return edges, np.diff(total[edges])


def _stage(batch: pa.RecordBatch, order: np.ndarray, edges: np.ndarray, context: Context) -> Staged:
    bounds = pairwise(edges.tolist())
    if any(map(is_nested, batch.schema.types)):  # Arrow makes an index for every item that it takes
        spans = (batch.take(order[a:b]) for a, b in bounds)
    else:  # faster, as one column at a time is in the cache
        ordered = batch.take(order)
        spans = (ordered[a:b] for a, b in bounds)
    staged = stage(map(serialize, spans), context)
    context.advance(staged.rows, staged.size)
    return staged


def _segment(
    batch: pa.RecordBatch, order: np.ndarray, key: Key, load: int, context: Context
) -> _Segment:
    for_its_columns = min(_LEAST_SPAN_COLUMN * width_and_leaves(batch.schema)[1], load // 16)
    size = max(load // _SPANS_IN_A_LOAD, for_its_columns)
    edges, weights = _spans(_scale(batch.schema)(batch)[order], size)
    fences = batch.select(key.columns(batch.schema)).take(order[edges[:-1]])
    return _Segment(_stage(batch, order, edges, context), fences, weights)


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
    runs: list[list[_Segment]], merge: partial, key: Key, load: int, engine: Engine
) -> list:
    are_light = all(heavy(_slack(run)) < load for run in runs)
    results = list(engine.map(merge, list(_ranges(runs, key, load)), side_by_side=are_light))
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
    places = np.empty_like(order)  # of each fence among the sorted ones
    places[order] = np.arange(len(order))
    total = arrays.edges_of(np.concatenate([segment.weights for segment in segments])[order])
    room = max(load - sum(map(_slack, runs)), load // 4)
    cuts = np.unique([*total.searchsorted(np.arange(0, total[-1], room)), len(order)]).tolist()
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
    batch, order, starts = _load(task, key)
    splits = arrays.numbers(batch.column(SPLIT))[order] if key.fractions else np.zeros(len(order))
    batch = batch.select(kept)
    weights = _scale(batch.schema)(batch)[order]
    edges = splits.searchsorted(np.arange(max(1, len(key.fractions)) + 1)).tolist()
    found = []
    for split, (a, b) in enumerate(pairwise(edges)):
        if a < b:
            spans = _spans(weights[a:b], context.batch_bytes)[0]
            rows, flags = _stage(batch, order[a:b], spans, context), None
            if starts is not None:
                flags = stage([serialize(pa.record_batch([starts[a:b]], schema=_FLAGS))], context)
            found.append(_Ordered(split, rows, flags))
    return found


def _stretches(ordered: list[list[_Ordered]], names: list[str | None], like: Rows) -> list[Stretch]:
    def as_rows(pieces: list[Staged], schema: pa.Schema, start: int) -> Rows:
        origin = Origin("the reordered input", "scratch", frozenset(schema.names))
        firsts = accumulate((piece.rows for piece in pieces), initial=start)
        for piece in pieces:
            piece.heaviest_row = like.heaviest_row
        parts = [Part.whole(p, origin, first) for p, first in zip(pieces, firsts, strict=False)]
        return Rows(parts, Selection.whole(schema))

    stretches, start = [], 0
    for name, own in zip(names, ordered, strict=True):
        rows = as_rows([each.rows for each in own], like.schema, start)
        flags = [each.group_starts for each in own if each.group_starts]
        stretches.append(
            Stretch(name, start, rows, as_rows(flags, _FLAGS, start) if flags else None)
        )
        start = stretches[-1].stop
    return stretches
