"""The CRC-32C of many records. A call for each costs more than the sum itself where they are short.

A CRC is linear. Among records of one length, each one's CRC is the first one's, changed by a table
entry for every byte that differs; and most bytes of a short Example are names, which do not.
"""

from functools import cache

import numpy as np
import pyarrow as pa
from fastcrc.crc32 import iscsi as crc32c

from shardtool._core.arrow import arrays

_SHORT = 256  # bytes in a record
_LONG = 2000  # from which a view of a record is cheaper than a copy
_MANY = 1000  # records of one length
_FEW_DIFFERENCES = 48


@cache
def _changes() -> np.ndarray:
    """What a byte adds to a CRC, by its distance from the end and by its value."""
    table = np.empty((_SHORT, 256), np.uint32)
    table[0] = [crc32c(bytes([value])) ^ crc32c(b"\0") for value in range(256)]
    for distance in range(1, _SHORT):
        table[distance] = table[distance - 1] >> 8 ^ table[0][table[distance - 1] & 0xFF]
    return table


def matrix_crcs(matrix: np.ndarray) -> np.ndarray:
    """Of each row of a byte matrix."""
    count, width = matrix.shape
    # Folded into longer rows first, because NumPy reduces short ones slowly.
    folded = matrix[: count - count % 32].reshape(-1, 32 * width)
    rest = matrix[count - count % 32 :]
    high, low = (
        operation.reduce(np.vstack([operation.reduce(folded).reshape(32, width), rest]))
        for operation in (np.bitwise_or, np.bitwise_and)
    )
    differing = np.flatnonzero(high != low) if len(folded) else np.arange(width)
    if len(differing) > _FEW_DIFFERENCES:
        return _one_by_one(arrays.matrix_rows(matrix))
    common = matrix[0].copy()
    common[differing] = 0
    crcs = np.full(count, crc32c(common.tobytes()), np.uint32)
    for position in differing.tolist():
        crcs ^= _changes()[width - 1 - position].take(matrix[:, position])
    return crcs


def record_crcs(records: pa.Array) -> np.ndarray:
    lengths = arrays.lengths(records)
    if len(records) < _MANY or lengths.max() > _SHORT or not lengths.min():
        return _one_by_one(records)
    crcs, counts = np.empty(len(records), np.uint32), np.bincount(lengths)
    for length in np.flatnonzero(counts >= _MANY).tolist():
        rows = np.flatnonzero(lengths == length)
        crcs[rows] = matrix_crcs(arrays.content(records.take(rows)).reshape(-1, length))
    rows = np.flatnonzero((counts < _MANY)[lengths])
    crcs[rows] = _one_by_one(records.take(rows))
    return crcs


def _one_by_one(records: pa.Array) -> np.ndarray:
    data = arrays.content(records).data
    if len(data) > _LONG * len(records):
        edges = (arrays.offsets(records) - arrays.offsets(records)[0]).tolist()
        each = map(data.__getitem__, map(slice, edges, edges[1:]))
    else:
        each = records.to_numpy(zero_copy_only=False)
    return np.fromiter(map(crc32c, each), np.uint32, len(records))
