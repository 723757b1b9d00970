"""One part of `random_split`. Arithmetic tells its rows, so there is no list of them.

Every stride of rows gives each part its share, and a hash says which rows those are.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import UsageError
from shardtool._core.runtime.context import Context
from shardtool._loaders.units import Units
from shardtool._rows.materialise import as_rows, numbered
from shardtool._rows.order.hashing import seeded
from shardtool._rows.piece import Piece
from shardtool._rows.rows import Rows

Read = Callable[[Rows], Iterator[pa.RecordBatch]]
_STRIDE = 256
_STRIDES_AT_ONCE = 4096


def sizes_of(lengths: Sequence[float], total: int) -> list[int]:
    """From fractions or numbers of rows. As in PyTorch, the first parts get the odd rows."""
    if len(lengths) and min(lengths) >= 0 and abs(sum(lengths) - 1) < 1e-6:
        sizes = [int(total * part / sum(lengths)) for part in lengths]
        takers = [at for at, part in enumerate(lengths) if part]
        for at in takers[: total - sum(sizes)]:
            sizes[at] += 1
        return sizes
    if len(lengths) and sum(lengths) == total and all(n >= 0 and n == int(n) for n in lengths):
        return list(map(int, lengths))
    raise UsageError(
        f"random_split takes fractions that add up to 1, or numbers that add up to {total:,}, "
        f"not {list(lengths)}."
    )


@frozen
class Draw:
    total: int
    sizes: tuple[int, ...]  # These are the sizes of the parts up to this one, which is the last.
    seed: int

    def _taken_before(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By the earlier parts, and by this one. Each part takes evenly from what is left."""
        # Python's integers are used, since the products pass 64 bits.
        left, pool = rows.clip(0, self.total).astype(object), self.total
        for size, phase in zip(self.sizes, self._phases, strict=True):
            own = (left * size + phase % max(1, pool)) // max(1, pool)
            left, pool = left - own, pool - size
        return (rows.clip(0, self.total) - left - own).astype(np.int64), own.astype(np.int64)

    @property
    def _phases(self) -> list[int]:
        return seeded(np.arange(len(self.sizes), dtype=np.uint64), self.seed + 1).tolist()

    def _flags(self, strides: np.ndarray) -> np.ndarray:
        """A line for each stride, that says which of its rows are in this part."""
        starts = strides * _STRIDE
        earlier, own = np.subtract(self._taken_before(starts + _STRIDE), self._taken_before(starts))
        rows = starts[:, None] + np.arange(_STRIDE)
        hashes = seeded(rows.astype(np.uint64), self.seed + self.total) >> 9 << 8
        hashes[rows >= self.total] = 1 << 63
        by_rank = np.sort(hashes | np.arange(_STRIDE, dtype=np.uint64), axis=1) & 255
        ranks, flags = np.arange(_STRIDE) - earlier[:, None], np.empty(rows.shape, bool)
        np.put_along_axis(flags, by_rank.astype(int), (ranks >= 0) & (ranks < own[:, None]), 1)
        return flags

    def flags(self, start: int, stop: int) -> np.ndarray:
        flags = self._flags(np.arange(start // _STRIDE, -(-stop // _STRIDE))).ravel()
        return flags[start % _STRIDE :][: stop - start]

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        def count(some: np.ndarray) -> np.ndarray:
            flags = self._flags(some // _STRIDE) & (np.arange(_STRIDE) < some[:, None] % _STRIDE)
            return self._taken_before(some - some % _STRIDE)[1] + flags.sum(axis=1)

        starts = range(0, len(rows) or 1, _STRIDES_AT_ONCE)
        return np.concatenate([count(rows[at : at + _STRIDES_AT_ONCE]) for at in starts])

    def row(self, index: int) -> int:
        """Where this part's row of that number lies in the whole."""

        def taken(start: int) -> int:
            return int(self._taken_before(np.array([start]))[1][0])

        start = (bisect_right(range(0, self.total, _STRIDE), index, key=taken) - 1) * _STRIDE
        return start + int(np.flatnonzero(self.flags(start, start + _STRIDE))[index - taken(start)])


@mutable
class Drawn(Piece):
    whole: Rows
    draw: Draw

    @classmethod
    def rows_of(cls, whole: Rows, draw: Draw) -> Rows:
        size = whole.size * draw.sizes[-1] // max(1, draw.total)
        return as_rows(
            [cls(whole, draw, rows=draw.sizes[-1], size=size)], whole.schema, "The split"
        )

    @cached_property
    def _seek_points(self) -> list[int]:
        pairs = zip(self.whole.parts, self.whole.edges, strict=False)
        points = [first + point for part, first in pairs for point in part.piece.seek_points()]
        return np.unique(self.draw.count_before(np.array(points, np.int64))).tolist()

    def seek_points(self) -> Sequence[int]:
        return self._seek_points

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        return self.read_with(lambda rows: rows.only(wanted.names).read(context), start, stop)

    def read_with(self, read: Read, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        low, high = self.draw.row(start), self.draw.row(stop - 1) + 1
        for batch, first in numbered(read(self.whole.between(low, high)), low):
            yield batch.filter(pa.array(self.draw.flags(first, first + len(batch))))


@mutable
class DrawnUnits:
    whole: Units
    draw: Draw

    @cached_property
    def file_edges(self) -> np.ndarray:
        return np.unique(self.draw.count_before(self.whole.file_edges))

    def within(self, ranges: np.ndarray) -> np.ndarray:
        row = self.draw.row
        wider = [(row(start), row(stop - 1) + 1, 0) for start, stop, _ in ranges.tolist()]
        units = self.whole.within(np.array(wider, np.int64).reshape(-1, 3))
        units[:, :2] = self.draw.count_before(units[:, :2].ravel()).reshape(-1, 2)
        return units[units[:, 0] < units[:, 1]]
