"""Which rows a worker of a rank reads in an epoch. No framework is used here.

An epoch is dealt into a *stream* for each worker of each rank, or, where the rows must come in
order, for each rank. Any row of a stream can be found from its position, so a place in an epoch is
a few numbers. Ranks move in step, so one rank's place tells what all have read. If their number
changes, what is left is dealt out again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._loaders.buckets import Buckets, pool_size
from shardtool._loaders.dealing import Batches, deal, deal_epoch
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling
from shardtool._loaders.shuffle import Queue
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
    worker: int = 0  # This is its turn among the workers, which is usually its id.
    workers: int = 1
    # Rows are dealt in batches of so many. For single rows, it is the size of the caller's batches.
    batch_rows: int = 1
    # Each is a number of ranks, and the rows that each of those then read.
    stages: tuple[tuple[int, int], ...] = ()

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
        size, (first_ranks, _) = position.batch_rows, position.stages[0]
        self._first_deal = deal_epoch(feed.total, first_ranks, size, sampling)
        batches, spans = self._shares()[rank]
        done = position.stages[-1][1]
        self._spans = cut(spans, batches.rows_after(done))
        self._short = batches.short[max(0, done // size - batches.full) :]
        self.rows = int(lengths_of(self._spans).sum())

    def _shares(self) -> list[tuple[Batches, np.ndarray]]:
        """For each rank, this worker's batches, and spans whose fact is their first rank."""
        position = self._position
        own = [each.of_worker(position.worker, position.workers) for each in self._first_deal]
        shares = [(each, np.array([[0, each.rows, rank]])) for rank, each in enumerate(own)]
        for (_, done), (ranks, _) in pairwise(position.stages):
            left = np.concatenate([cut(spans, each.rows_after(done)) for each, spans in shares])
            own = deal(int(lengths_of(left).sum()), ranks, position.batch_rows, self._sampling)
            edges = pairwise(accumulate((each.rows for each in own), initial=0))
            shares = [(each, cut(left, *span)) for each, span in zip(own, edges, strict=True)]
        return shares

    def runs(self, read: Read) -> Iterator[pa.RecordBatch]:
        """Runs of full batches. A short batch is a run of its own."""
        with self._feed.watched():
            spans = (self._rows(read, *span) for span in self._spans.tolist())
            queue, size = Queue(chain.from_iterable(spans)), self._sampling.batch_size
            short = self._short if size else ()
            yield from in_batches(queue.parts(self.rows - sum(short)), size or 1)
            yield from map(queue.take, short)
            queue.finish()

    def _rows(self, read: Read, start: int, stop: int, rank: int) -> Iterator[pa.RecordBatch]:
        """Between two positions in what this worker got on a rank of the first deal."""
        position, sampling, of_rank = self._position, self._sampling, self._first_deal[rank]
        if sampling.keeps_order:
            stream = self._stream(read, self._first_deal, rank)
            if position.workers == 1:
                return stream.between(start, stop)
            return self._turns(stream, of_rank, start, stop)
        workers = range(position.workers)
        dealt = [each.of_worker(w, len(workers)) for each in self._first_deal for w in workers]
        number = rank * position.workers + position.worker
        stream = self._stream(read, dealt, number)
        if sampling.bucket_by is None:
            return stream.between(start, stop)
        pool = pool_size(sampling.buffer, self._feed.row_bytes * position.batch_rows)
        turn = [stream.epoch, stream.passes] if sampling.shuffle else []
        seeds = [sampling.seed, position.worker, *turn]
        buckets = Buckets(stream.between, dealt[number], sampling.bucket_by, pool, seeds)
        return buckets.between(start, stop)

    def _stream(self, read: Read, dealt: list[Batches], number: int) -> Stream:
        position = self._position
        epoch, passes = position.epoch, position.passes
        if len(dealt) == 1:  # With nobody to stay in step with, a pass is an epoch.
            epoch, passes = epoch + passes, 0
        lengths = np.array([each.rows for each in dealt])
        # Several workers use the cores already.
        threads = self._feed.handles[0].context.decoding_threads if position.workers == 1 else 1
        return Stream(self._feed, self._sampling, read, lengths, number, epoch, passes, threads)

    def _turns(
        self, stream: Stream, of_rank: Batches, start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        """The workers of a rank share one stream, and each keeps every so many batches of it."""
        worker, workers = self._position.worker, self._position.workers
        own = of_rank.of_worker(worker, workers)

        def in_stream(row: int) -> int:
            number = int(own.holding(np.array(row)))
            return of_rank.start_of(worker + number * workers) + row - own.start_of(number)

        # Where a whole block lies between two of its batches, a worker reads each on its own.
        can_skip = of_rank.size * (workers - 1) >= self._feed.unit_rows
        step = own.size if can_skip else stop
        for low, high in pairwise(
            chain([start], range(start - start % step + step, stop, step), [stop])
        ):
            at = in_stream(low)
            for batch in stream.between(at, in_stream(high - 1) + 1):
                is_own = of_rank.holding(np.arange(at, at + len(batch))) % workers == worker
                at += len(batch)
                yield batch if is_own.all() else batch.filter(pa.array(is_own))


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
