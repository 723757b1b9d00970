"""Which columns of a row group are worth a dictionary."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._kernel import native

SAMPLE = 2048  # rows
_MOST_DISTINCT = 0.9  # the share of a sample's values up to which a dictionary pays
_TOO_SMALL = {pa.bool_(), pa.null(), pa.float16()}
_MANY_IDS, _DENSE_RANGE = 1 << 16, 1 << 22


def worth_a_dictionary(table: pa.Table, sample_rows: int) -> list[str]:
    """Of flat columns. Their first rows are the sample."""
    sample = arrays.one_batch(table[:sample_rows].to_batches())
    shares = (count / len(sample) for count in native.count_distinct(sample))
    may_have_many = len(table) > 4 * _MANY_IDS
    return [
        field.name
        for position, (field, share) in enumerate(zip(table.schema, shares, strict=True))
        if share < _MOST_DISTINCT
        and field.type not in _TOO_SMALL
        and not (may_have_many and share > 0.25 and _has_many_dense_ids(table.column(position)))
    ]


def _has_many_dense_ids(column: pa.ChunkedArray) -> bool:
    """An index would be nearly as long as such a value, and takes up to twice as long to make.

    A sample misses their long tail, since it is full of the frequent ones.
    """
    if not pa.types.is_integer(column.type):
        return False
    chunks = list(map(arrays.numbers, column.chunks))
    low, high = min(each.min() for each in chunks), max(each.max() for each in chunks)
    if not _MANY_IDS < (span := int(high) - int(low)) < _DENSE_RANGE:
        return False
    is_there = np.zeros(span + 1, bool)
    for each in chunks:
        is_there[each - low] = True
        if np.count_nonzero(is_there) > _MANY_IDS:
            return True
    return False
