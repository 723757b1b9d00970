"""Choosing which documents share a row, from their sizes alone."""

import numpy as np

_NEAR = 16  # A pair is sought that leaves fewer places empty than this.


class _Pile:
    """The documents that have no row yet, by size. A set of sizes is the bits of an integer."""

    def __init__(self, sizes: np.ndarray, length: int) -> None:
        self._length, self._by_size = length, dict[int, list[int]]()
        for number, size in reversed(list(enumerate(sizes.tolist()))):
            self._by_size.setdefault(size, []).append(number)
        self.sizes = sum(1 << size for size in self._by_size)
        self._mirrored = sum(1 << (length - size) for size in self._by_size)

    def take(self, size: int) -> int:
        left = self._by_size[size]
        if len(left) == 1:
            self.sizes ^= 1 << size
            self._mirrored ^= 1 << (self._length - size)
        return left.pop()

    def best_for(self, room: int) -> int:
        """The size to put next into so much room. It is 0 if none fits."""
        fitting = self.sizes & ((2 << room) - 1)
        largest = fitting.bit_length() - 1
        if largest in (-1, room):
            return max(largest, 0)
        # Two documents may fill the room better than the largest one and whatever then fits.
        smallest = (fitting & -fitting).bit_length() - 1
        for total in range(room, max(largest, 2 * smallest - 1, room - _NEAR), -1):
            size = (fitting & (self._mirrored >> (self._length - total))).bit_length() - 1
            if size > 0 and (2 * size != total or len(self._by_size[size]) > 1):
                return size
        if room > 2 * largest and room - 2 * smallest >= smallest:
            # It takes three or more, so room stays for a pair.
            return (fitting & ((2 << (room - 2 * smallest)) - 1)).bit_length() - 1
        return largest


def row_of_each(sizes: np.ndarray, length: int) -> np.ndarray:
    """For documents of 1 to `length` tokens. A row is known by the number of its first document.

    Each row starts with the longest document that is left, and is then filled as fully as can be.
    """
    length = min(length, int(sizes.sum()))
    pile, rows = _Pile(sizes, length), [0] * len(sizes)
    while pile.sizes:
        size = pile.sizes.bit_length() - 1
        first, room = pile.take(size), length - size
        rows[first] = first
        while size := pile.best_for(room):
            rows[pile.take(size)] = first
            room -= size
    return np.array(rows, np.int64)
