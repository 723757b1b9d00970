"""Batches of rows of like length, which need little padding."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_bytes, is_listlike
from shardtool._core.arrow.typetext import format_type
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._loaders.dealing import Batches
from shardtool._loaders.shuffle import Queue

# The batches in a pool. With the fewest, the padding of speech is about a twentieth.
_FEWEST, _MOST = 20, 200


def check_bucket_column(name: str, schema: pa.Schema) -> None:
    if name not in schema.names:
        raise unknown(name, schema.names, "bucket_by", "column")
    kind, types = schema.field(name).type, pa.types
    has_length = is_listlike(kind) or is_bytes(kind) or types.is_string(kind)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_duration(kind)
    if not (has_length or is_number):
        raise UsageError(
            f"bucket_by takes a list, a number, text or bytes, and {name!r} is {format_type(kind)}."
        )


def pool_size(buffer: int, batch_bytes: int) -> int:
    return min(max(buffer // max(1, batch_bytes), _FEWEST), _MOST)


@frozen
class Buckets:
    """Sorts each *pool* of a stream's batches by length, and gives the batches in a random order.

    A pool's edges are fixed, so a resumed pass reads only the pool that it stopped in.
    """

    # This reads between two positions of the stream.
    read: Callable[[int, int], Iterator[pa.RecordBatch]]
    batches: Batches
    column: str
    pool: int  # About so many batches are sorted together.
    seeds: list[int]  # Ranks share these, so that in each step their batches are alike in length.

    def between(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        total = len(self.batches)
        count = max(1, round(total / self.pool))
        firsts = [total * number // count for number in range(count + 1)]
        edges = list(map(self.batches.start_of, firsts))
        first, last = np.searchsorted(edges, [start + 1, stop]).tolist()
        queue = Queue(self.read(edges[first - 1], edges[last]))
        for number in range(first - 1, last):
            rows, at = queue.take(edges[number + 1] - edges[number]), edges[number]
            for picks in self._cut(rows, range(firsts[number], firsts[number + 1] + 1)):
                if len(wanted := picks[max(0, start - at) : max(0, stop - at)]):
                    yield rows.take(wanted)
                at += len(picks)
            del rows

    def _cut(self, rows: pa.RecordBatch, numbers: range) -> list[np.ndarray]:
        """The rows of each batch. `numbers` also has that of the batch after the pool."""
        sizes = np.array([b - a for a, b in pairwise(map(self.batches.start_of, numbers))])
        turns = np.random.default_rng([*self.seeds, numbers.start]).permutation(len(sizes))
        by_length = np.argsort(_lengths(rows.column(self.column)), kind="stable")
        buckets = np.split(by_length, np.cumsum(sizes[turns])[:-1])
        return [buckets[at] for at in np.argsort(turns)]


def _lengths(column: pa.Array) -> np.ndarray:
    if is_listlike(column.type):
        return arrays.list_parts(column)[0]
    if is_bytes(column.type) or pa.types.is_string(column.type):
        return arrays.lengths(arrays.as_binary(column))
    return arrays.numbers(column)
