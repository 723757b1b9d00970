"""Well-formed records as columns of cells."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from shardtool._kernel import native
from shardtool._sources.csv.dialect import Dialect

# These tell the kernel what to do with a column.
SKIP, KEEP, EXAMINE, TO_INTEGERS, TO_FLOATS, TO_DATES = range(6)
_TYPES = pa.string(), pa.int64(), pa.float64(), pa.date32()


class Seen(IntEnum):
    """Bits that say what a column's cells are. _kernel/csv.h explains them."""

    OTHER = 1
    INTEGERS = 2
    FRACTIONS = 4
    NEGATIVE = 8
    LONG = 16
    THOUSANDS = 32
    DATES = 64
    TIMES = 128
    ZONED = 256
    PROSE = 512


class Cells(NamedTuple):
    batch: pa.RecordBatch  # An examined column is text, or integers that give their text back.
    names: tuple[str, ...]
    seen: list[int]
    records: bytes  # The cells were split from these.
    fields: int  # Each record has so many.

    @property
    def rows(self) -> int:
        return self.batch.num_rows


class Splitter:
    def __init__(
        self, dialect: Dialect, nulls: tuple[str, ...], null_words: tuple[str, ...]
    ) -> None:
        """`nulls` are null in any column, and `null_words` in one of numbers."""
        self._codes = dialect.codes
        self._nulls = [tuple(word.encode() for word in words) for words in (nulls, null_words)]

    def __call__(
        self, data: bytes, fields: int, plan: bytes, names: tuple[str, ...], limit: int | None
    ) -> Cells | None:
        """None unless each record is well-formed, and has so many fields.

        `names` are those of the columns that the plan does not skip.
        """
        try:
            seen, types, message = native.csv_split(
                data, *self._codes, fields, plan, -1 if limit is None else limit, *self._nulls
            )
        except native.Fault:
            return None
        batch = pa.ipc.read_record_batch(pa.py_buffer(message), _schema(names, types))
        return Cells(batch, names, seen.cast("H").tolist(), data, fields)

    def glance(self, data: bytes, fields: int, rows: int) -> Sequence[int]:
        """What each column holds in the first rows. Nothing, unless those are well-formed."""
        plan = bytes([EXAMINE]) * fields
        try:
            return native.csv_split(data, *self._codes, fields, plan, rows, *self._nulls)[0].cast(
                "H"
            )
        except native.Fault:
            return ()


# Thousands of files share one.
splitter_for = lru_cache(maxsize=16)(Splitter)


@lru_cache(maxsize=8)
def _schema(names: tuple[str, ...], types: bytes) -> pa.Schema:
    return pa.schema(zip(names, map(_TYPES.__getitem__, types), strict=True))
