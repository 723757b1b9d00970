"""The rows of one stream, from any position on.

A dataset is read in *laps*, each of which has every row once. A plain epoch is one lap. A mix goes
through the laps of each dataset at its own pace, and all streams finish one before the next.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import FAILURES, conform_batch
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.shuffle import Queue, Reader, in_lap, shuffled
from shardtool._loaders.spans import cut
from shardtool._loaders.subset import Read

_MIXED_ROWS = 256  # So many rows are mixed at a time, unless a batch has more.


@mutable
class Stream:
    feed: Feed
    sampling: Sampling
    read: Read
    lengths: np.ndarray  # These are the lengths of all the streams.
    number: int
    epoch: int
    passes: int
    threads: int

    def between(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        before = self._draws_before(np.array([0, start, stop]))
        bounds = (before[:, 1:] - before[:, :1]).tolist()
        sources = [self._draws(source, *each) for source, each in enumerate(bounds)]
        return self._mixed(sources, start, stop) if self.feed.quotas else sources[0]

    def _draws_before(self, positions: np.ndarray) -> np.ndarray:
        """The streams lie end to end in the epoch, so that together they draw each exact share."""
        return self.feed.draws_before(positions + self.lengths[: self.number].sum())

    def _mixed(self, sources: list[Iterator], start: int, stop: int) -> Iterator[pa.RecordBatch]:
        queues = [Queue(map(self._in_common_types, source)) for source in sources]
        step = self.sampling.batch_size or _MIXED_ROWS
        for at in range(start, stop, step):
            is_drawn = np.diff(self._draws_before(np.arange(at, min(stop, at + step) + 1))) > 0
            counts = is_drawn.sum(axis=1).tolist()
            parts = [
                queue.take(count) for queue, count in zip(queues, counts, strict=True) if count
            ]
            yield arrays.one_batch(parts).take(np.argsort(np.nonzero(is_drawn)[1]))

    def _in_common_types(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        try:
            return conform_batch(batch.select(self.feed.plain.names), self.feed.plain)
        except FAILURES as error:
            raise DataError(f"mix: a value does not fit the type of the others: {error}") from None

    def _draws(self, source: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Of one dataset. Draws are numbered across the streams, which take turns."""
        feed, handle, own = self.feed, self.feed.handles[source], self.number
        counts = np.diff(feed.draws_before(arrays.edges_of(self.lengths))[source])
        size = len(handle.rows)
        earlier = self.epoch * (int(counts.sum()) if feed.quotas else size)
        share = feed.quotas[source] / feed.total if feed.quotas else 1
        buffer = max(1, int(self.sampling.buffer * share))
        reader = Reader(handle, self.read, buffer, stop - start > 2 * size, self.threads)
        while start < stop:
            turn = int(np.minimum(counts, start).sum() + (counts[:own] > start).sum())
            lap = (earlier + turn) // size
            before, after = (_dealt(counts, each * size - earlier) for each in (lap, lap + 1))
            first = max(0, earlier - lap * size) + int((after - before)[:own].sum())
            low, high = int(before[own]), int(after[own])
            ranges, wanted = np.array([[0, size, 0]]), (start - low, min(stop, high) - low)
            if self.sampling.shuffle:
                seeds = [self.sampling.seed, source, lap]
                ranges = cut(in_lap(handle.units.file_edges, seeds), first, first + high - low)
                yield from shuffled(reader, ranges, [*seeds, own, self.passes, first + 1], *wanted)
            else:
                spans = cut(ranges, first + wanted[0], first + wanted[1]).tolist()
                yield from chain.from_iterable(reader.rows(a, b) for a, b, _ in spans)
            start = high


def _dealt(counts: np.ndarray, draws: int) -> np.ndarray:
    """How many of the first so many draws each stream has made. It makes `counts` in all."""
    if not 0 < draws < counts.sum():
        return counts * (draws > 0)
    rounds = range(int(counts.max()) + 1)
    done = bisect_right(rounds, draws, key=lambda each: np.minimum(counts, each).sum()) - 1
    found, goes_on = np.minimum(counts, done), counts > done
    return found + (goes_on & (np.cumsum(goes_on) <= draws - found.sum()))
