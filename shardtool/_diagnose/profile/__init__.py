"""inspect --stats: one pass over the rows of a table, which profiles each column in each split."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.blocks import Block, Scale, blocks
from shardtool._core.classes import frozen
from shardtool._core.memory import STATISTICS_COPIES
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.words import MB
from shardtool._diagnose.profile.column import ColumnProfile, Profiler
from shardtool._diagnose.profile.leaves import MEDIA, TEXT, Leaf
from shardtool._diagnose.profile.source import SplitRows
from shardtool._pipeline.stats.distinct import precision_for
from shardtool._rows.rows import Rows

# It is given each block of rows, with the number of its first row, on any thread.
Watcher = Callable[[pa.RecordBatch, int], None]

_SAMPLE_SIZES = (200, 100_000)  # The least and the most values that are kept of a measure.
_SAMPLED_VALUE = 16  # A value takes so many bytes, with its draw or its count.
_SAMPLED_TEXT = 200
_BLOCK = 4 * MB
_BLOCK_COLUMN = 64_000  # Each column of a block has a cost in time, so wide blocks are larger.


@frozen
class Profile:
    rows: SplitRows
    columns: dict[Leaf, dict[str, ColumnProfile]]  # The inner keys are the splits.

    @property
    def reference(self) -> str:
        """The split that the others are compared with: train, or else the largest."""
        sizes = self.rows.sizes
        training = [s for s, size in sizes.items() if size and s.lower().startswith("train")]
        return max(training or sizes, key=sizes.__getitem__)


def profile_of(rows: SplitRows, leaves: list[Leaf], watcher: Watcher | None) -> Profile:
    columns: dict[Leaf, dict[str, ColumnProfile]] = {leaf: {} for leaf in leaves}
    rows.workers.reporter.step("Profiling", rows=rows.edges[-1])
    for split, first_row in zip(rows.by_split, rows.edges, strict=False):
        profilers = _profilers(rows, split, first_row, leaves, watcher)
        for leaf in reversed(leaves):
            columns[leaf][split] = profilers.pop().finish()
    return Profile(rows, columns)


def _sample_size(rows: SplitRows, leaves: list[Leaf]) -> int:
    """The samples of all splits take a quarter of the memory. One that is filling counts twice."""
    measures = {TEXT: 2 + _SAMPLED_TEXT // _SAMPLED_VALUE} | dict.fromkeys(MEDIA, 6)
    each = _SAMPLED_VALUE * sum(measures.get(leaf.kind, 2) for leaf in leaves)
    affordable = rows.workers.context.memory // 4 // max(1, each * (len(rows.by_split) + 1))
    return max(_SAMPLE_SIZES[0], min(affordable, _SAMPLE_SIZES[1]))


def _profilers(
    rows: SplitRows, split: str, first_row: int, leaves: list[Leaf], watcher: Watcher | None
) -> list[Profiler]:
    context, own = rows.workers.context, rows.by_split[split]
    room = context.memory * 3 // 4 - own.memory
    weight = max(_BLOCK, min(_BLOCK_COLUMN * len(leaves), room // 16))
    threads = min(context.threads, max(1, room // (STATISTICS_COPIES * weight)))
    settings = _sample_size(rows, leaves), precision_for(len(leaves)), room // (2 * threads)
    profilers = [Profiler(leaf, *settings) for leaf in leaves]

    def numbered(rows: Rows, start: int) -> Iterator[tuple[Block, int]]:
        for block in blocks(rows.read(context), Scale(rows.selection.plain), weight):
            yield block, start
            start += block.rows

    def add(task: tuple[Block, int]) -> None:
        block, start = task
        batch, random = block.batch, np.random.default_rng(start)
        for profiler in profilers:
            profiler.add(batch, start, random)
        if watcher:
            watcher(batch, start)
        context.advance(block.rows, block.weight)

    def cost(task: tuple[Block, int]) -> int:
        return STATISTICS_COPIES * task[0].weight

    for _ in ordered_map(add, numbered(own, first_row) if leaves else (), threads, cost, room):
        pass
    return profilers
