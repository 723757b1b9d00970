"""A file that is to become a value: where it lies, and what it was like when it was found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import BadValue
from shardtool._core.memory import READING_COPIES
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import REQUESTS_AT_ONCE, Place
from shardtool._core.storage.inside import host_of
from shardtool._rows.order.hashing import hash_bytes

REFERENCE = pa.struct(
    {"store": pa.int32(), "path": pa.string(), "size": pa.int64(), "stamp": pa.uint64()}
)
# A column with this prefix stands in for one of bytes, until they are read.
PREFIX = f"{INTERNAL}file:"
_LEAST_WEIGHT = 1000  # A file takes this much in Python objects.


def store_of(place: Place) -> Place:
    return replace(place, path="")


def hashed_stamps(stamps: Sequence[str] | pa.Array) -> np.ndarray:
    return hash_bytes(arrays.as_binary(pa.array(stamps, pa.string())))


NO_STAMP = hashed_stamps([""])[0]


def threads_for(stores: Sequence[Place]) -> int:
    return 1 if all(host_of(store).is_local for store in stores) else REQUESTS_AT_ONCE


def file_sizes(references: pa.Array) -> np.ndarray:
    """For each reference, or list of them."""
    if references.type == REFERENCE:
        return arrays.numbers(references.flatten()[2])
    lengths, items = arrays.list_parts(references)
    return np.diff(arrays.edges_of(file_sizes(items))[arrays.edges_of(lengths)])


def contents(
    columns: Sequence[pa.Array], stores: Sequence[Place], context: Context
) -> Iterator[list[pa.Array]]:
    """The files' bytes, for a few rows at a time. Raises BadValue for a file that has changed."""
    sizes = np.sum([file_sizes(column) for column in columns], axis=0)
    total = arrays.edges_of(sizes + _LEAST_WEIGHT)
    # A remote store is asked for many files at once, and waits for the slowest of each batch.
    weight = context.batch_bytes if threads_for(stores) == 1 else context.worst_batch_bytes
    edges = arrays.cuts_of(total, weight).tolist()
    for start, stop in pairwise(edges):
        size = int(sizes[start:stop].max())
        context.check_row(size, "A row's file", (READING_COPIES + 1) * size)
        try:
            yield [_read(column[start:stop], stores) for column in columns]
        except BadValue as bad:
            raise BadValue(start + bad.row, bad.column, bad.problem) from None


def _read(references: pa.Array, stores: Sequence[Place]) -> pa.Array:
    if references.type != REFERENCE:
        lengths, items = arrays.list_parts(references)
        try:
            data = _read(items, stores)
        except BadValue as bad:
            row = int(arrays.edges_of(lengths).searchsorted(bad.row, "right")) - 1
            raise BadValue(row, "", bad.problem) from None
        return arrays.make_list(pa.list_(data.type), lengths, data, arrays.validity(references))
    rows = np.flatnonzero(arrays.numbers(references.is_valid()))
    store, path, size, stamp = references.drop_null().flatten()
    backends = [each.backend for each in stores]
    asked = list(zip(store.to_pylist(), path.to_pylist(), size.to_pylist(), strict=True))
    threads = min(threads_for(stores), len(asked))
    found = list(ordered_map(lambda a: backends[a[0]].read_whole(a[1], a[2]), asked, threads))
    data = pa.array([each for each, _ in found], pa.binary())
    is_same = hashed_stamps([each for _, each in found]) == arrays.numbers(stamp)
    is_same &= arrays.lengths(data) == arrays.numbers(size)
    if not is_same.all():
        number, name, _ = asked[at := int(is_same.argmin())]
        problem = f"{backends[number].show(name)} changed while it was being read. Run again."
        raise BadValue(int(rows[at]), "", problem)
    return arrays.spread(data, rows, len(references))
