"""How many rows each rank gets in an epoch, and where its batches end."""

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.words import counted
from shardtool._loaders.sampling import Sampling


@frozen(slots=True)
class Batches:
    """The sizes of a run of batches: some full ones, and then up to two short ones."""

    size: int
    full: int
    short: tuple[int, ...] = ()

    @classmethod
    def of(cls, rows: int, size: int) -> "Batches":
        full, rest = divmod(rows, size)
        return cls(size, full, (rest,) if rest else ())

    def __len__(self) -> int:
        return self.full + len(self.short)

    @property
    def rows(self) -> int:
        return self.full * self.size + sum(self.short)

    def start_of(self, number: int) -> int:
        """The rows before this batch. Past the last batch, that is all rows."""
        return min(number, self.full) * self.size + sum(self.short[: max(0, number - self.full)])

    def holding(self, rows: np.ndarray) -> np.ndarray:
        """The number of the batch that each of these rows is in."""
        numbers = np.minimum(rows // self.size, self.full)
        return numbers + (rows >= self.start_of(self.full + 1))

    def rows_after(self, progress: int) -> int:
        """Progress counts a short batch as a full one, so that it is the same on every rank."""
        number, more = divmod(progress, self.size)
        return min(self.rows, self.start_of(number) + more)

    def of_worker(self, worker: int, workers: int) -> "Batches":
        """A DataLoader takes one batch from each worker in turn."""
        short = self.short[(worker - self.full) % workers :: workers]
        return Batches(self.size, len(range(worker, self.full, workers)), short)


def deal(total: int, ranks: int, size: int, sampling: Sampling) -> list[Batches]:
    """Every row, in the same number of batches for each rank, wherever both can be had.

    A rank with a batch more than another would wait for it for ever in training.
    """
    each, odd = divmod(total, ranks)
    if sampling.drop_last:
        return [Batches(size, each // size)] * ranks
    shares = [each + (rank < odd) for rank in range(ranks)]
    if sampling.every_row or not odd or each % size:
        return [Batches.of(rows, size) for rows in shares]
    if each and sampling.batch_size not in (None, 1):
        # An odd row would be a batch of its own, so every rank halves its last batch.
        lasts = [rows - each + size for rows in shares]
        return [Batches(size, each // size - 1, (n - n // 2, n // 2)) for n in lasts]
    return [Batches.of(each, size)] * ranks


def deal_epoch(total: int, ranks: int, size: int, sampling: Sampling) -> list[Batches]:
    """Only a shuffled epoch may leave odd rows out unasked, as the next one has them."""
    if sampling.batch_size is None and sampling.shuffle and not sampling.every_row:
        # The length of the loader must hold for any size of batch that its caller makes.
        dealt = [Batches.of(total // ranks, size)] * ranks
    else:
        dealt = deal(total, ranks, size, sampling)
    kept = sum(batches.rows for batches in dealt)
    if kept < total and not sampling.drop_last and not (kept and sampling.shuffle):
        to_train = "drop_last=True" if sampling.batch_size else "shuffle=True"
        raise UsageError(
            f"{ranks} ranks cannot share {counted(total, 'row')} in the same number of batches of "
            f"{size:,}. To evaluate, pass every_row=True, and some ranks get a batch more. To "
            f"train, pass {to_train}, and an epoch leaves out {counted(total - kept, 'row')}."
        )
    return dealt


def length_of(total: int, sampling: Sampling) -> int:
    """How many batches, or single rows, this rank gets in an epoch."""
    rank, ranks = sampling.rank_among_all()
    if sampling.batch_size:
        return len(deal_epoch(total, ranks, sampling.batch_size, sampling)[rank])
    keeps_odd_rows = sampling.every_row or not sampling.shuffle
    return total // ranks + (keeps_odd_rows and rank < total % ranks)
