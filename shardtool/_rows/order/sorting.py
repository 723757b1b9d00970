"""A stable sort by several keys, each of which becomes 64-bit words for the kernel to sort."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_bytes
from shardtool._kernel import native

_LONG_VALUE = 200  # A dictionary sorts values of fewer bytes faster, but it copies them.


def words_of(column: pa.Array, descending: bool = False) -> Iterator[np.ndarray]:
    """Words that sort as these values do. NaN comes after the numbers, and null last of all."""
    if column.null_count:
        yield arrays.numbers(column.is_null()).astype(np.uint64)
    kind = column.type
    if pa.types.is_string(kind) or is_bytes(kind) or pa.types.is_decimal(kind):
        ranks = _ranks(column)
        yield ~ranks if descending else ranks
    elif kind == pa.uint64() and not descending:  # Hashes are of this kind.
        yield arrays.numbers(column)
    else:
        yield np.frombuffer(native.sort_words(column, descending), np.uint64)


def _ranks(column: pa.Array) -> np.ndarray:
    if column.nbytes > _LONG_VALUE * len(column):
        return arrays.numbers(pc.rank(column, tiebreaker="dense"))
    encoded = column.dictionary_encode()
    ranks = np.zeros(len(encoded.dictionary) + 1, np.uint64)
    ranks[arrays.numbers(pc.sort_indices(encoded.dictionary))] = np.arange(len(ranks) - 1)
    return ranks[arrays.numbers(encoded.indices)]


class Sorter:
    """Takes keys from the first to the last. Each orders the rows that still tie."""

    def __init__(self, count: int) -> None:
        self.order = np.arange(count)
        # This says whether each row ties with the one before.
        self.ties = np.ones(max(0, count - 1), bool)

    def is_level(self, column: pa.Array) -> bool:
        """Whether rows that tie have equal values. That is far quicker to see than their order."""
        return not self.ties.any() or bool(native.ties_are_equal(column, self.order, self.ties))

    def by(self, words: np.ndarray) -> None:
        if self.ties.any():
            order, ties = native.sort_ties(words, self.order, self.ties)
            self.order, self.ties = np.frombuffer(order, np.int64), np.frombuffer(ties, bool)
