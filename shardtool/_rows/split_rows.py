"""The rows of one split, and where their groups start."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.runtime.context import Context
from shardtool._rows.rows import Rows

_GLANCE = 1 << 16  # This is in rows.


@frozen
class SplitRows:
    """Rows of one split, with the numbers that they have in the whole dataset."""

    split: str | None
    start: int
    rows: Rows
    group_starts: Rows | None = None  # Its one column flags each group's first row.
    partition: str = ""  # Its shards go into these Hive folders.

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    def between(self, start: int, stop: int) -> "SplitRows":
        inside = start - self.start, stop - self.start
        flags = self.group_starts and self.group_starts.between(*inside)
        return SplitRows(self.split, start, self.rows.between(*inside), flags, self.partition)

    def nearest_cut(self, row: int, after: int, before: int, context: Context) -> int | None:
        """The row nearest to `row`, strictly between the other two, at which a shard may start."""
        if after + 1 >= before:
            return None
        row = min(max(row, after + 1), before - 1)
        if self.group_starts is None:
            return row
        for reach in range(0, max(row - after, before - row), _GLANCE):
            found = [
                *self._group_starts(
                    max(after + 1, row - reach - _GLANCE), row - reach, -1, context
                ),
                *self._group_starts(row + reach, min(before, row + reach + _GLANCE), 0, context),
            ]
            if found:
                return min(found, key=lambda start: abs(start - row))
        return None

    def _group_starts(self, start: int, stop: int, which: int, context: Context) -> Iterator[int]:
        assert self.group_starts is not None
        batches = self.group_starts.read(context, start - self.start, stop - self.start)
        flags = [arrays.numbers(batch.column(0)) for batch in batches]
        if flags and len(found := np.flatnonzero(np.concatenate(flags))):
            yield start + int(found[which])

    def at_groups(self, count: int, context: Context) -> list["SplitRows"]:
        """About so many parts, each of whole groups."""
        edges = [self.start]
        for number in range(1, count):
            aim = self.start + len(self.rows) * number // count
            edges += filter(None, [self.nearest_cut(aim, edges[-1], self.stop, context)])
        return list(map(self.between, edges, [*edges[1:], self.stop]))

    def in_groups(self, context: Context) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Each batch with the edges of its groups, counted from its first row.

        The first edge is negative where a group began in an earlier batch, and the last is past
        the batch where one goes on.
        """
        ahead, edges, at = self._all_edges(context), np.zeros(0, np.int64), 0
        for batch in self.rows.read(context):
            while not len(edges) or edges[-1] < at + len(batch):
                edges = np.concatenate([edges, next(ahead)])
            yield batch, edges[: edges.searchsorted(at + len(batch)) + 1] - at
            at += len(batch)
            edges = edges[edges.searchsorted(at, "right") - 1 :]

    def group_sizes(self, context: Context) -> Iterator[np.ndarray]:
        last = np.zeros(0, np.int64)
        for edges in self._all_edges(context):
            edges = np.concatenate([last, edges])
            yield np.diff(edges)
            last = edges[-1:]

    def _all_edges(self, context: Context) -> Iterator[np.ndarray]:
        at = 0
        for batch in self.group_starts.read(context) if self.group_starts else ():
            for first in range(0, len(batch), _GLANCE):
                flags = arrays.numbers(batch.column(0).slice(first, _GLANCE))
                yield at + first + np.flatnonzero(flags)
            at += len(batch)
        yield np.array([at])
