"""Weighing rows, and cutting them into blocks that depend on the rows alone.

Encoders give different bytes for differently batched rows. Blocks cut here from a shard's first
row are the same however the rows were read, and so is the shard.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_listlike, is_nested, walk
from shardtool._core.arrow.windows import Shared, Window
from shardtool._core.classes import frozen
from shardtool._core.words import MB
from shardtool._kernel import native

CHUNK_BYTES = 4 * MB
# A chunk has at most so many slices, since each has its own cost in memory and in time.
_MOST_ARRAYS = 2048
_KINDS = 256  # So many kinds of column are remembered. Even a wide table has few.
_LABEL = struct.Struct("<qq")


class Scale:
    """Gives the decoded bytes of each row of plain batches.

    `padding` tells, for a column, how many bytes an encoder adds to each value in it. `extra`
    is added to each row.
    """

    def __init__(
        self, schema: pa.Schema, padding: Callable[[pa.Field], int] = lambda f: 0, extra: int = 0
    ) -> None:
        kinds, paddings = schema.types, list(map(padding, schema))
        widths = list(map(_width, kinds, paddings))
        self.columns = len(schema)
        validity_bits = len(schema) // 8 + 1
        self.constant = extra + validity_bits + sum(filter(None, widths))
        self._varying = [position for position, width in enumerate(widths) if width is None]
        self.is_even = not self._varying  # If so, every row weighs `constant`.
        labels = [label for at in self._varying for label in _labels(kinds[at], paddings[at])]
        self._labels = (_LABEL.pack(self.constant, False), *labels)

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        return np.frombuffer(native.weigh_rows(batch.select(self._varying), self._labels), np.int64)


@lru_cache(_KINDS)
def _width(kind: pa.DataType, padding: int) -> int | None:
    """The weight of each value, where all weigh the same."""
    if is_listlike(kind):
        size = getattr(getattr(kind, "storage_type", kind), "list_size", None)
        inner = None if size is None else _width(kind.value_type, padding)
        return None if size is None or inner is None else size * inner + size // 8
    if is_nested(kind) or pa.types.is_string(kind) or pa.types.is_binary(kind):
        return None
    return padding + (1 if pa.types.is_null(kind) else -(-kind.bit_width // 8))


@lru_cache(_KINDS)
def _labels(kind: pa.DataType, padding: int) -> tuple[bytes, ...]:
    return tuple(_label(inner, padding) for inner in walk(kind))


def _label(kind: pa.DataType, padding: int) -> bytes:
    if (width := _width(kind, padding)) is not None:
        return _LABEL.pack(width, True)
    own = 1 if pa.types.is_struct(kind) else 4 if is_listlike(kind) else 4 + padding
    return _LABEL.pack(own, False)


@frozen
class Block:
    windows: list[Window]  # Each copy has CHUNK_BYTES at most, or one row.
    rows: int
    weight: int

    @property
    def chunks(self) -> list[pa.RecordBatch]:
        return [window.sliced() for window in self.windows]

    @property
    def batch(self) -> pa.RecordBatch:
        return arrays.one_batch(self.chunks)


class Cutter:
    """Hands out the rows of a stream of batches in runs of a chosen weight.

    With `gives_slices` the ends of chunks depend on the batches, and only short ones are copied.
    """

    def __init__(
        self, batches: Iterable[pa.RecordBatch], scale: Scale, gives_slices: bool = False
    ) -> None:
        self._batches, self._scale, self._gives_slices = iter(batches), scale, gives_slices
        self._shared = Shared(None)
        self._edges = np.zeros(1, np.int64)
        self._at = 0

    def _has_rows(self) -> bool:
        while self._at == len(self._edges) - 1:
            self._shared = Shared(None)  # One batch is let go before the next is read.
            if (batch := next(self._batches, None)) is None:
                return False
            self._shared = Shared(batch)
            self._edges, self._at = arrays.edges_of(self._scale(batch)), 0
        return True

    def _take(self, rows: int, weight: int, at_least_one: bool) -> Block:
        windows: list[Window] = []
        taken = weighed = 0
        while taken < rows and self._has_rows():
            start, edges = self._at, self._edges
            fitting = int(edges.searchsorted(edges[start] + weight - weighed, "right")) - 1
            stop = min(max(fitting, start + (at_least_one and not taken)), start + rows - taken)
            if stop <= start:
                break
            windows.append(Window(self._shared, start, stop))
            taken += stop - start
            weighed += int(edges[stop] - edges[start])
            self._at = stop
        block = Block(windows, taken, weighed)
        is_scattered = len(windows) > 2 and len(windows) * self._scale.columns > _MOST_ARRAYS
        if not windows or (self._gives_slices and not is_scattered):
            return block
        return Block([Window.whole(block.batch)], taken, weighed)

    def block(self, rows: int, weight: int) -> Block:
        """The next rows within both limits: one at least, and none only at the end."""
        windows: list[Window] = []
        taken = weighed = 0
        while taken < rows:
            room = weight - weighed
            chunk = self._take(rows - taken, min(room, CHUNK_BYTES), at_least_one=not taken)
            if not chunk.rows and room > CHUNK_BYTES:  # The row is heavier than a chunk.
                chunk = self._take(1, room, at_least_one=False)
            _extend(windows, chunk.windows)
            taken += chunk.rows
            weighed += chunk.weight
            if not chunk.rows or room <= CHUNK_BYTES:
                break
        return Block(windows, taken, weighed)


def _extend(windows: list[Window], more: list[Window]) -> None:
    """Two that meet in one batch become one, as each costs the kernel time for every column."""
    if windows and more and windows[-1].shared is more[0].shared:
        more = [more[0]._replace(start=windows.pop().start), *more[1:]]
    windows += more


def blocks(batches: Iterable[pa.RecordBatch], scale: Scale, weight: int) -> Iterator[Block]:
    cutter = Cutter(batches, scale)
    while (block := cutter.block(2**62, weight)).rows:
        yield block
        del block  # It would otherwise stay alive while the next is gathered.
