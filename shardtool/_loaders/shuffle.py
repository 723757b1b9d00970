"""A shuffle that can start anywhere: units in a random order, and rows mixed within windows."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.blocks import CHUNK_BYTES
from shardtool._core.classes import mutable
from shardtool._core.runtime.parallel import ordered_map
from shardtool._loaders.handle import Handle
from shardtool._loaders.spans import cut, lengths_of, spans_of
from shardtool._loaders.subset import Read


class Queue:
    """Hands out the rows of some batches, so many at a time."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches, self._rest = iter(batches), None

    def parts(self, count: int) -> Iterator[pa.RecordBatch]:
        while count:
            batch = next(self._batches) if self._rest is None else self._rest
            self._rest = batch[count:] if count < len(batch) else None
            batch = batch[:count]
            count -= len(batch)
            yield batch

    def take(self, count: int) -> pa.RecordBatch:
        return arrays.one_batch(list(self.parts(count)))

    def finish(self) -> None:
        """A reader checks its count of rows only after it has given the last one."""
        for _ in self._batches:
            pass


@mutable
class Reader:
    handle: Handle
    read: Read
    buffer: int
    is_repeated: bool
    threads: int

    @cached_property
    def _held(self) -> tuple[pa.RecordBatch, np.ndarray] | None:
        """A small dataset that comes many times is read once. This has its units too."""
        if not self.is_repeated:
            return None
        units = self.handle.units.within(spans_of(self.handle.units.file_edges))
        if lengths_of(units) @ units[:, 2] > max(self.buffer, CHUNK_BYTES):
            return None
        return arrays.one_batch(list(self.read(self.handle.rows))), units

    def units(self, ranges: np.ndarray) -> np.ndarray:
        if not self._held:
            return self.handle.units.within(ranges)
        return np.concatenate([cut(self._held[1], a, b) for a, b, _ in ranges.tolist()])

    def rows(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if self._held:
            return iter([self._held[0][start:stop]])
        return self.read(self.handle.rows.between(start, stop))

    def scattered(self, units: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Several units are read at once, to use more cores and to hide a store's latency."""
        room = self.buffer * 3 // 2  # It holds the next window, and the unit that is being used.

        def size(unit: list[int]) -> int:
            return (unit[1] - unit[0]) * unit[2]

        def fetch(unit: list[int]) -> Iterable[pa.RecordBatch]:
            batches = self.rows(unit[0], unit[1])
            return list(batches) if size(unit) <= room else batches

        threads = 1 if self._held else min(len(units), max(self.handle.reads_at_once, self.threads))
        return chain.from_iterable(ordered_map(fetch, units.tolist(), threads, size, room))


def in_lap(file_edges: np.ndarray, seeds: list[int]) -> np.ndarray:
    """All rows, as spans. Starting anywhere gives a rank other rows each time, even of one file."""
    random = np.random.default_rng(seeds)
    files, turn = random.permutation(spans_of(file_edges)), int(random.integers(file_edges[-1]))
    return np.concatenate([cut(files, turn), cut(files, 0, turn)])


def shuffled(
    reader: Reader, ranges: np.ndarray, seeds: list[int], start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """From one position of the shuffled ranges to another. Earlier windows are not read."""
    units = np.random.default_rng(seeds).permutation(reader.units(ranges))
    row_edges = arrays.edges_of(lengths_of(units))
    byte_edges = arrays.edges_of(lengths_of(units) * units[:, 2])
    count = min(-(-int(byte_edges[-1]) // reader.buffer), int(row_edges[-1]))
    marks = np.linspace(0, byte_edges[-1], count + 1)
    edges = np.unique(np.rint(np.interp(marks, byte_edges, row_edges)).astype(np.int64)).tolist()
    first, last = np.searchsorted(edges, [start + 1, stop]).tolist()
    queue = Queue(reader.scattered(cut(units, edges[first - 1], edges[last])))
    for low, high in zip(edges[first - 1 : last], edges[first : last + 1], strict=True):
        window = queue.take(high - low)
        order = np.random.default_rng([*seeds, high]).permutation(high - low)
        order = order[max(0, start - low) : stop - low]
        step = max(1, len(window) * CHUNK_BYTES // (window.nbytes + 1))
        for at in range(0, len(order), step):
            yield window.take(order[at : at + step])
        del window
