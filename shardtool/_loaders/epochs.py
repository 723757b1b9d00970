"""Which rows a worker of a rank reads in an epoch, and in which order. No framework is used here.

Shares depend only on the seed and on the epoch that the user sets. The count of passes changes the
order within a share and never the share, so a rank that peeks at a batch stays in step.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import UsageError, reading
from shardtool._core.words import MB, parse_size
from shardtool._options.values import check_least
from shardtool._rows.rows import Part, Rows

Read = Callable[[Rows], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Sampling:
    batch_size: int
    shuffle: bool
    seed: int
    rank: int | None
    world_size: int | None
    drop_last: bool
    buffer: int

    @classmethod
    def of(
        cls,
        batch_size: int,
        shuffle: bool,
        seed: int,
        rank: int | None,
        world_size: int | None,
        drop_last: bool,
        buffer: int | str,
    ) -> "Sampling":
        check_least(batch_size or 0, 1, "batch_size")
        check_least(seed, 0, "seed")
        size = parse_size(buffer, "shuffle_buffer")
        sampling = cls(batch_size, shuffle, seed, rank, world_size, drop_last, min(size, 1000 * MB))
        sampling.settled()
        return sampling

    def with_process_group(self) -> "Sampling":
        distributed = sys.modules.get("torch.distributed")
        if not (distributed and distributed.is_available() and distributed.is_initialized()):
            return self
        world_size = self.world_size or distributed.get_world_size()
        rank = distributed.get_rank() if self.rank is None and world_size > 1 else self.rank
        return replace(self, rank=rank, world_size=world_size)

    def settled(self) -> "Sampling":
        found = self.with_process_group()
        rank, world_size = found.rank, 1 if found.world_size is None else found.world_size
        if rank is None and world_size > 1:
            raise UsageError(f"world_size={world_size} needs a rank too.")
        if not 0 <= (rank or 0) < world_size:
            raise UsageError(f"rank={rank} is not among the ranks of world_size={world_size}.")
        return replace(self, rank=rank or 0, world_size=world_size)

    def rows_of_rank(self, total: int) -> int:
        rows = total // (self.world_size or 1)
        return rows - rows % self.batch_size if self.drop_last else rows

    def batch_count(self, total: int) -> int:
        return -(-self.rows_of_rank(total) // self.batch_size)


def one_pass(
    rows: Rows,
    read: Read,
    sampling: Sampling,
    epoch: int,
    passes: int,
    worker: int = 0,
    workers: int = 1,
) -> Iterator[pa.RecordBatch]:
    """Runs of whole batches. Only the last run of a rank may end with a short one."""
    share = _share(rows, sampling, epoch, worker, workers)
    if not sampling.shuffle:
        return in_batches(read(share), sampling.batch_size)
    random = np.random.default_rng([sampling.seed, epoch, passes, sampling.rank or 0, worker, 1])
    units = [unit for part in share.parts for unit in _units(part)]
    scattered = Rows([units[i] for i in random.permutation(len(units))], rows.selection)
    return in_batches(_shuffled(read(scattered), sampling.buffer, random), sampling.batch_size)


def _share(rows: Rows, sampling: Sampling, epoch: int, worker: int, workers: int) -> Rows:
    total = len(rows)
    if sampling.shuffle and total:
        random = np.random.default_rng([sampling.seed, epoch])
        parts = [rows.parts[i] for i in random.permutation(len(rows.parts))]
        rows, turn = Rows(parts, rows.selection), int(random.integers(total))
        # Starting anywhere lets a rank see other rows each epoch, even of a single shard.
        rows = Rows(rows.between(turn, total).parts + rows.between(0, turn).parts, rows.selection)
    first = (sampling.rank or 0) * (total // (sampling.world_size or 1))
    count, own = sampling.batch_count(total), sampling.rows_of_rank(total)
    start, stop = (
        min(own, count * w // workers * sampling.batch_size) for w in (worker, worker + 1)
    )
    return rows.between(first + start, first + stop)


def _units(part: Part) -> Iterator[Part]:
    """The blocks or row groups of a part."""
    with reading(part.origin.name, part.origin.kind):
        inner = [point for point in part.piece.seek_points() if part.start < point < part.stop]
    return (replace(part, start=a, stop=b) for a, b in pairwise([part.start, *inner, part.stop]))


def _shuffled(
    batches: Iterable[pa.RecordBatch], capacity: int, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    """Whenever the buffer is full, a random half of its rows leaves."""
    held: list[pa.RecordBatch] = []
    size = 0

    def release(share: float) -> Iterator[pa.RecordBatch]:
        pool = arrays.one_batch(held)
        held.clear()
        order = random.permutation(len(pool))
        leaving = max(1, int(len(pool) * share))
        step = max(1, len(pool) * 4 * MB // (size + 1))
        for at in range(0, leaving, step):
            yield pool.take(order[at : min(leaving, at + step)])
        held.append(pool.take(np.sort(order[leaving:])))

    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= capacity:
            yield from release(0.5)
            size = held[0].nbytes
    if held:
        yield from release(1)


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
