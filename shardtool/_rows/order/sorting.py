"""A stable sort by several keys, built on NumPy's sort of plain 64-bit words.

That sort is many times as fast as any argsort, so a row's position is packed into the low bits of
its key, and a key that is too long for the rest is taken a few bits at a time.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_bytes
from shardtool._rows.order.hashing import float_bits

_SIGN = np.uint64(1 << 63)
_LONG_VALUE = 200  # bytes; a dictionary sorts shorter values faster, but it copies them
_COMPARED = 1 << 19  # bytes at a time, of rows of the mean size


def words_of(column: pa.Array, descending: bool = False) -> Iterator[np.ndarray]:
    """Words that sort as these values do. NaN comes after the numbers, and null last of all."""
    if column.null_count:
        yield arrays.numbers(column.is_null()).astype(np.uint64)
    kind = column.type
    is_spelled = pa.types.is_string(kind) or is_bytes(kind) or pa.types.is_decimal(kind)
    if is_spelled and column.nbytes > _LONG_VALUE * len(column):
        words = arrays.numbers(pc.rank(column, tiebreaker="dense"))
    elif is_spelled:
        encoded = column.dictionary_encode()
        ranks = np.zeros(len(encoded.dictionary) + 1, np.uint64)
        ranks[arrays.numbers(pc.sort_indices(encoded.dictionary))] = np.arange(len(ranks) - 1)
        words = ranks[arrays.numbers(encoded.indices)]
    elif pa.types.is_floating(kind):
        bits = float_bits(arrays.numbers(column))
        words = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    else:
        values = arrays.numbers(column)
        words = (
            values.astype(np.uint64) ^ _SIGN
            if values.dtype.kind == "i"
            else values.astype(np.uint64)
        )
    yield ~words if descending else words


class Sorter:
    """Takes keys from the first to the last. Each orders the rows that still tie."""

    def __init__(self, count: int) -> None:
        self._order: np.ndarray | None = None
        self._count = count
        self.ties = np.ones(max(0, count - 1), bool)  # of each row with the one before

    @property
    def order(self) -> np.ndarray:
        return np.arange(self._count) if self._order is None else self._order

    def is_level(self, column: pa.Array) -> bool:
        """Whether rows that tie have equal values. That is far quicker to see than their order."""
        tied, order = np.flatnonzero(self.ties), self.order
        rows = 1 + _COMPARED * len(column) // (column.nbytes + len(column) + 1)
        spans = (tied[at : at + rows] for at in range(0, len(tied), rows))
        return all(column.take(order[s]).equals(column.take(order[s + 1])) for s in spans)

    def by(self, words: np.ndarray) -> None:
        if not self.ties.any():
            return
        words = words if self._order is None else words.take(self._order)
        words = words - words.min()
        bits = int(words.max()).bit_length()
        while (self.ties & (words[1:] < words[:-1])).any():
            words, bits = self._by_next_bits(words, bits)
        self.ties &= words[1:] == words[:-1]

    def _by_next_bits(self, words: np.ndarray, bits: int) -> tuple[np.ndarray, int]:
        position_bits = (self._count - 1).bit_length()
        run_bits = int(len(self.ties) - np.count_nonzero(self.ties)).bit_length()
        taken = min(bits, 64 - position_bits - run_bits)
        packed = words >> bits - taken
        packed &= (1 << taken) - 1
        if run_bits:
            packed[1:] |= np.cumsum(~self.ties, dtype=np.uint64) << taken
        packed <<= position_bits
        packed |= np.arange(self._count, dtype=np.uint64)
        packed.sort()
        moved = (packed & (1 << position_bits) - 1).view(np.int64)
        packed >>= position_bits
        self.ties = packed[1:] == packed[:-1]
        self._order = moved if self._order is None else self._order.take(moved)
        return words.take(moved), bits - taken
