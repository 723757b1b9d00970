"""Which rows a worker of a rank reads in an epoch. No framework is used here.

An epoch is dealt into a *stream* for each worker of each rank. Any row of a stream can be found
from its position, so a place in an epoch is a few numbers. Ranks move in step, so one rank's
place tells what all have read. If their number changes, what is left is dealt out again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.spans import cut, lengths_of
from shardtool._loaders.streams import Stream
from shardtool._loaders.subset import Read


@frozen
class Position:
    """A worker's place.

    Streams depend only on the seed and the epoch. The count of passes changes the order within a
    stream and never its rows, so a rank that peeks at a batch stays in step with the others.
    """

    epoch: int = 0
    passes: int = 0
    worker: int = 0
    workers: int = 1
    batch_rows: int = 1  # by which rows are dealt; for single rows, that of whoever batches them
    stages: tuple[tuple[int, int], ...] = ()  # a number of ranks, and the rows that each then read

    def on_ranks(self, ranks: int) -> "Position":
        stages = tuple(stage for stage in self.stages if stage[1])
        is_same = stages and stages[-1][0] == ranks
        return replace(self, stages=stages if is_same else (*stages, (ranks, 0)))

    def after(self, rows: int) -> "Position":
        ranks, done = self.stages[-1]
        return replace(self, stages=(*self.stages[:-1], (ranks, done + rows)))


class Pass:
    """What is left of an epoch for one worker of one rank."""

    def __init__(self, feed: Feed, sampling: Sampling, position: Position, rank: int) -> None:
        self._feed, self._sampling, self._position = feed, sampling, position
        size, workers = position.batch_rows, position.workers
        rows = sampling.rows_of_ranks(feed.total, position.stages[0][0])[:, None]
        batch_edges = -(-rows // size) * np.arange(workers + 1) // workers
        self._lengths = np.diff(np.minimum(rows, batch_edges * size))  # by rank and worker
        self._spans = cut(self._shares()[rank], position.stages[-1][1])
        self.rows = int(lengths_of(self._spans).sum())

    def _shares(self) -> list[np.ndarray]:
        """For each rank, spans of the first deal's streams. Their fact is the first rank."""
        lengths = self._lengths[:, self._position.worker].tolist()
        shares = [np.array([[0, length, rank]]) for rank, length in enumerate(lengths)]
        for (_, done), (ranks, _) in pairwise(self._position.stages):
            left = np.concatenate([cut(share, done) for share in shares])
            edges = arrays.edges_of(self._dealt_again(int(lengths_of(left).sum()), ranks))
            shares = [cut(left, start, stop) for start, stop in pairwise(edges.tolist())]
        return shares

    def _dealt_again(self, total: int, ranks: int) -> np.ndarray:
        """Odd rows join the last batches, unless they would make one more batch on some ranks."""
        has_room = total // ranks % self._position.batch_rows and not self._sampling.drop_last
        sampling = replace(self._sampling, every_row=True) if has_room else self._sampling
        return sampling.rows_of_ranks(total, ranks)

    def runs(self, read: Read) -> Iterator[pa.RecordBatch]:
        """Runs of whole batches. Only the last may end with a short one."""
        position = self._position
        epoch, passes = position.epoch, position.passes
        if self._lengths.size == 1:  # with nobody to stay in step with, a pass is an epoch
            epoch, passes = epoch + passes, 0

        def span(start: int, stop: int, rank: int) -> Iterator[pa.RecordBatch]:
            number, lengths = rank * position.workers + position.worker, self._lengths.ravel()
            stream = Stream(self._feed, self._sampling, read, lengths, number, epoch, passes)
            return stream.between(start, stop)

        batches = chain.from_iterable(span(*each) for each in self._spans.tolist())
        return in_batches(batches, self._sampling.batch_size or 1)


def in_batches(batches: Iterable[pa.RecordBatch], batch_size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in runs whose lengths are multiples of `batch_size`, but for the last."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += len(batch)
        if count >= batch_size:
            run = arrays.one_batch(held)
            count %= batch_size
            held = [run[len(run) - count :]] if count else []
            yield run[: len(run) - count]
    if count:
        yield arrays.one_batch(held)
