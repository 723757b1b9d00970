"""Statistics for each split and column, which do not depend on how the work is shared out.

Each shard is cut into the same blocks every time. For the next append, the summaries are kept in a
side file, so that it need not read the older shards.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.blocks import Cutter, Scale
from shardtool._core.arrow.schema import plain_schema
from shardtool._core.memory import STATISTICS_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._dataset.manifest import Manifest
from shardtool._dataset.side_tables import STATS, read_table, tables_in
from shardtool._pipeline.engines import Engine
from shardtool._pipeline.opening import Work
from shardtool._pipeline.shards.encode import Part, shard_blocks
from shardtool._pipeline.shards.write import tasks_of
from shardtool._pipeline.stats.summary import Summary, empty_summaries
from shardtool._rows.materialise import as_rows
from shardtool._rows.rows import Rows
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Span, serialize, stage
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.stored import StoredDataset

_BLOCK_BYTES = 8 * MB
_ALL = "all"  # This stands in place of a split's name.
_SAVED = pa.schema(
    {"split": pa.string(), "column": pa.int32(), "sums": pa.string(), "distinct": pa.binary()}
)


def _summarise(task: tuple[SplitRows, list[int]], context: Context) -> list[Summary]:
    split_rows, edges = task
    schema = split_rows.rows.selection.plain
    cutter = Cutter(split_rows.rows.read(context), Scale(schema))
    summaries, locks = empty_summaries(schema), [threading.Lock() for _ in schema]

    def add(part: Part) -> None:
        assert part.block is not None
        for summary, lock, column in zip(summaries, locks, part.block.batch.columns, strict=True):
            with lock:
                summary.add(column)
        context.advance(part.block.rows, part.block.weight)

    parts = shard_blocks(edges, cutter, 2**62, _BLOCK_BYTES)
    threads = context.threads_for(
        STATISTICS_COPIES * max(_BLOCK_BYTES, split_rows.rows.heaviest_row)
    )
    for _ in ordered_map(add, parts, threads):
        pass
    return summaries


def _of_shards(split_rows: SplitRows, edges: list[int], engine: Engine) -> Iterator[list[Summary]]:
    return engine.map(
        _summarise, list(tasks_of(split_rows, edges, engine.lanes, len(split_rows.rows)))
    )


def _of_base(
    base: StoredDataset, split: str | None, schema: pa.Schema, engine: Engine
) -> Iterator[list[Summary]]:
    """From its side file, or from its shards if there is none for these columns."""
    old = base.manifest
    if (saved := tables_in(old, STATS)) and plain_schema(old.schema).equals(schema):
        summaries = empty_summaries(schema)
        for batch in read_table(base.folder, saved[0], "a list of statistics"):
            for row in batch.to_pylist():
                if row["split"] == split:
                    summaries[row["column"]].load(row["sums"], row["distinct"])
        yield summaries
    elif counts := [shard.rows for shard in old.shards if shard.split == split and shard.rows]:
        split_rows = SplitRows(split, 0, base.rows(schema, engine.context, split))
        yield from _of_shards(split_rows, [0, *accumulate(counts)], engine)


def compute_stats(
    splits: list[SplitRows], all_edges: list[list[int]], work: Work, execution: Execution
) -> dict[str, Any]:
    engine, base, schema = work.engine, work.job.base, splits[0].rows.selection.plain
    # A split comes once for each of its partitions.
    new: dict[str | None, list[Any]] = defaultdict(list)
    for split_rows, edges in zip(splits, all_edges, strict=True):
        new[split_rows.split] += tasks_of(split_rows, edges, engine.lanes, splits[-1].stop)
    engine.reporter.step("Statistics", rows=splits[-1].stop)

    def summaries_of(split: str | None) -> Iterator[list[Summary]]:
        if base:
            yield from _of_base(base, split, schema, engine)
        yield from engine.map(_summarise, new[split])

    names = list(dict.fromkeys([*(base.manifest.splits if base else ()), *new]))
    return _totals(names, summaries_of, schema, execution)


def stats_after_deleting(
    base: StoredDataset, new: Manifest, shards: list[Rows], engine: Engine, execution: Execution
) -> dict[str, Any]:
    """A least value or a distinct count cannot be taken back, so a split with a loss is read."""
    schema = plain_schema(new.schema)
    engine.reporter.step("Statistics")

    def summaries_of(split: str | None) -> Iterator[list[Summary]]:
        if split and new.splits[split] == base.manifest.splits[split]:
            return _of_base(base, split, schema, engine)
        own = [rows for each, rows in zip(new.shards, shards, strict=True) if each.split == split]
        rows = Rows([part for each in own for part in each.parts], shards[0].selection)
        edges = [0, *accumulate(filter(None, map(len, own)))]
        return _of_shards(SplitRows(split, 0, rows), edges, engine)

    keeping = replace(execution, expects_appends=bool(tables_in(base.manifest, STATS)))
    return _totals(list(new.splits) or [None], summaries_of, schema, keeping)


def _totals(
    splits: Sequence[str | None],
    summaries_of: Callable[[str | None], Iterator[list[Summary]]],
    schema: pa.Schema,
    execution: Execution,
) -> dict[str, Any]:
    stats: dict[str, Any] = {}

    def spans() -> Iterator[Span]:
        for split in splits:
            totals = empty_summaries(schema)
            for summaries in summaries_of(split):
                for total, summary in zip(totals, summaries, strict=True):
                    total.merge(summary)
            stats[split or _ALL] = {
                field.name: total.to_json(field.type)
                for field, total in zip(schema, totals, strict=True)
            }
            for column, total in enumerate(totals if execution.expects_appends else ()):
                row = [[value] for value in (split, column, *total.saved())]
                yield serialize(pa.record_batch(row, schema=_SAVED))

    saved = stage(spans(), execution.context)
    if execution.expects_appends:
        execution.keep_table(STATS, as_rows([saved], _SAVED, "the statistics"))
    return stats
