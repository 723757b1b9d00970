"""How often each value occurs: exactly while the values are few, and else in a random sample."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen


@frozen
class Frequencies:
    """Distinct values in ascending order, with how often each was seen."""

    values: pa.Array
    counts: np.ndarray
    total: int  # The values that there are. A sample has seen fewer.
    extremes: tuple[Any, Any] | None  # These are exact. Only numbers have them.

    @cached_property
    def seen(self) -> int:
        return int(self.counts.sum())

    @property
    def is_estimate(self) -> bool:
        return self.seen < self.total

    @property
    def numbers(self) -> np.ndarray:
        return arrays.numbers(self.values)

    def quantiles(self, fractions: list[float]) -> list[Any]:
        """Each is the least value that this fraction of all values does not exceed."""
        ranks = np.cumsum(self.counts).searchsorted(np.array(fractions) * self.seen)
        return self.numbers[ranks].tolist()

    def scaled(self, counts: np.ndarray) -> np.ndarray:
        """From counts in the sample to counts among all values."""
        return np.rint(counts * (self.total / self.seen)).astype(np.int64)


def aligned(all_frequencies: list[Frequencies]) -> tuple[pa.Array, np.ndarray]:
    """The values of all in ascending order, and for each of the lists a row of their counts."""
    values = pc.unique(pa.concat_arrays([each.values for each in all_frequencies])).sort()
    counts = np.zeros((len(all_frequencies), len(values)), np.int64)
    for row, each in zip(counts, all_frequencies, strict=True):
        row[arrays.numbers(pc.index_in(each.values, values))] = each.counts
    return values, counts


class Distribution:
    """Threads may add values in any order, and the result is the same.

    Each value draws a random number, and the sample is the values with the lowest draws.
    """

    def __init__(self, sample_size: int, most_counted: int) -> None:
        self._sample_size, self._most_counted = sample_size, most_counted
        self._lock = threading.Lock()
        self._total = 0
        self._extremes: tuple[Any, Any] | None = None
        self._counted: list[tuple[pa.Array, np.ndarray]] | None = []  # None once they are too many
        self._sample: list[tuple[pa.Array, np.ndarray]] = []
        self._held, self._highest_draw = 0, 1.0

    def add(self, values: pa.Array, random: np.random.Generator) -> None:
        """`values` are finite numbers, booleans or short texts, and none is null."""
        if not len(values):
            return
        draws = random.random(len(values))
        picks = np.flatnonzero(draws <= self._highest_draw)
        sampled = values.take(picks), draws[picks]
        counted = None if self._counted is None else _counts_of(values)
        extremes = []
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            numbers = arrays.numbers(values)
            extremes = [numbers.min().item(), numbers.max().item()]
        with self._lock:
            self._total += len(values)
            if extremes:
                extremes += self._extremes or ()
                self._extremes = min(extremes), max(extremes)
            if counted and self._counted is not None:
                merged = _merged([*self._counted, counted])
                self._counted = [merged] if len(merged[0]) <= self._most_counted else None
            self._sample.append(sampled)
            self._held += len(picks)
            if self._held > 2 * self._sample_size or len(self._sample) > 16:
                self._thin()

    def _thin(self) -> None:
        values = pa.concat_arrays([values for values, _ in self._sample])
        draws = np.concatenate([draws for _, draws in self._sample])
        if len(draws) > self._sample_size:
            picks = draws.argpartition(self._sample_size)[: self._sample_size]
            values, draws = values.take(picks), draws[picks]
            self._highest_draw = draws.max()
        self._sample, self._held = [(values, draws)], len(draws)

    def finish(self) -> Frequencies | None:
        if not self._total:
            return None
        self._thin()
        values, counts = self._counted[0] if self._counted else _counts_of(self._sample[0][0])
        order = arrays.numbers(pc.sort_indices(values))
        return Frequencies(values.take(order), counts[order], self._total, self._extremes)


def _counts_of(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    distinct, counts = pc.value_counts(values).flatten()
    return distinct, arrays.numbers(counts)


def _merged(parts: list[tuple[pa.Array, np.ndarray]]) -> tuple[pa.Array, np.ndarray]:
    if len(parts) == 1:
        return parts[0]
    coded = pa.concat_arrays([values for values, _ in parts]).dictionary_encode()
    weights = np.concatenate([counts for _, counts in parts])
    return coded.dictionary, np.bincount(arrays.numbers(coded.indices), weights).astype(np.int64)
