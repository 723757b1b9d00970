"""Well-formed records as columns of cells."""

from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa

from shardtool._kernel import native
from shardtool._sources.csv.dialect import Dialect

SKIP, KEEP, EXAMINE = range(3)  # what to do with a column
_TEXT, _INTEGER = pa.string(), pa.int64()


class Seen(IntEnum):
    """Bits that say what a column's cells are. _kernel/csv.h explains them."""

    OTHER = 1
    INTEGERS = 2
    FRACTIONS = 4
    NEGATIVE = 8
    LONG = 16
    THOUSANDS = 32


class Cells(NamedTuple):
    rows: int
    columns: list[pa.Array]  # text, or integers that give their exact text back
    seen: list[int]
    records: bytes  # from which they were split


class Splitter:
    def __init__(
        self, dialect: Dialect, nulls: tuple[str, ...], null_words: tuple[str, ...]
    ) -> None:
        """`nulls` are null in any column, and `null_words` in one of numbers."""
        self._codes = dialect.codes
        self._nulls = [tuple(word.encode() for word in words) for words in (nulls, null_words)]

    def __call__(self, data: bytes, fields: int, plan: bytes, limit: int | None) -> Cells | None:
        """None unless each record is well-formed, and has so many fields."""
        try:
            rows, found = native.csv_split(
                data, *self._codes, fields, plan, -1 if limit is None else limit, *self._nulls
            )
        except native.Fault:
            return None
        columns = [_array(rows, *column[1:]) for column in found]
        return Cells(rows, columns, [column[0] for column in found], data)


def _array(
    rows: int, nulls: int, valid: memoryview | None, edges: memoryview | None, data: memoryview
) -> pa.Array:
    views = (valid, data) if edges is None else (valid, edges, data)
    buffers = [None if view is None else pa.py_buffer(view) for view in views]
    return pa.Array.from_buffers(_INTEGER if edges is None else _TEXT, rows, buffers, nulls)
