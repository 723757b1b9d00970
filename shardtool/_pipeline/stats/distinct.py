"""Counting distinct values in fixed memory: exactly while they are few, then by HyperLogLog."""

import math

import numpy as np

_EXACT = 512


def precision_for(columns: int) -> int:
    """The standard error is 0.4% at 16, and 0.8% at 14."""
    return 16 if columns <= 256 else 15 if columns <= 1024 else 14 if columns <= 4096 else 12


class Distinct:
    """Merging is by union and maximum, so the order of the rows does not matter."""

    def __init__(self, precision: int) -> None:
        self._precision = precision
        self._exact = np.empty(0, np.uint64)
        self._registers: np.ndarray | None = None

    def add(self, hashes: np.ndarray) -> None:
        if self._registers is None and len(hashes) > 4 * _EXACT:
            self.add(hashes[: 4 * _EXACT])  # These often show that the rest need not be sorted.
            hashes = hashes[4 * _EXACT :]
        if self._registers is None:
            ordered = np.sort(np.concatenate([self._exact, hashes]))
            self._exact = ordered[
                np.concatenate(([True], ordered[1:] != ordered[:-1]))[: len(ordered)]
            ]
            if len(self._exact) <= _EXACT:
                return
            hashes, self._exact = self._exact, np.empty(0, np.uint64)
            self._registers = np.zeros(1 << self._precision, np.uint8)
        rest = 64 - self._precision
        lengths = np.frexp((hashes & (1 << rest) - 1).view(np.int64))[1]
        np.maximum.at(
            self._registers, (hashes >> rest).view(np.int64), (rest + 1 - lengths).astype(np.uint8)
        )

    def merge(self, other: "Distinct") -> None:
        if other._registers is None:
            self.add(other._exact)
        elif self._registers is None:
            exact, self._exact = self._exact, other._exact
            self._registers = other._registers
            self.add(exact)
        else:
            np.maximum(self._registers, other._registers, out=self._registers)

    @property
    def is_estimate(self) -> bool:
        return self._registers is not None

    def saved(self) -> bytes:
        """The first byte says which of the two it holds."""
        if self._registers is None:
            return b"\0" + self._exact.astype("<u8").tobytes()
        return b"\1" + self._registers.tobytes()

    def load(self, data: bytes) -> None:
        if data[0]:
            self._registers = np.frombuffer(data, np.uint8, offset=1).copy()
        else:
            self._exact = np.frombuffer(data[1:], "<u8")

    def count(self) -> int:
        """Ertl's estimator, which needs no table of corrections for small counts."""
        if self._registers is None:
            return len(self._exact)
        size, histogram = len(self._registers), np.bincount(self._registers).tolist()
        empty = histogram[0] / size
        sigma = empty + math.fsum(empty ** (2**k) * 2 ** (k - 1) for k in range(1, 40))
        total = size * sigma + math.fsum(n * 2.0**-k for k, n in enumerate(histogram) if k)
        return round(size**2 / (2 * math.log(2)) / total)
