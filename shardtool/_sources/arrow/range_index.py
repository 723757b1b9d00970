"""pandas stores an index of evenly spaced numbers in the metadata alone. It becomes a column."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.names import distinct
from shardtool._sources.added import add_column
from shardtool._sources.reader import Request, Scanned

_UNNAMED = "__index_level_0__"  # pandas gives this name to any other index that has none.


@frozen
class RangeIndex:
    name: str | None
    numbers: range

    def __call__(self, start: int, stop: int) -> pa.Array:
        own = self.numbers[start:stop]
        return arrays.from_numbers(np.arange(own.start, own.stop, own.step), pa.int64(), None)

    def column_name(self, taken: list[str]) -> str:
        return distinct([*taken, self.name or _UNNAMED])[-1]


def range_index_of(schema: pa.Schema, rows: int | None) -> RangeIndex | None:
    """Metadata outlives a filter or a slice. Like pandas, we ignore an index of another length."""
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        (index,) = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        name = None if index["name"] is None else str(index["name"])
        if rows in (None, len(numbers)) and name not in schema.names:
            return RangeIndex(name, numbers)
    return None


def settle(scans: list[Scanned], request: Request) -> None:
    """An index with no name is left out where it only counts rows, in each file or through all."""
    indexes: list[RangeIndex] = [scanned.findings for scanned in scans]
    unnamed = [index.numbers for index in indexes if index.name is None]
    starts = {0, *(numbers.stop for numbers in unnamed)}
    only_counts = all(numbers.step == 1 and numbers.start in starts for numbers in unnamed)
    if request.earlier and _UNNAMED in request.earlier.schema.names:
        only_counts = False
    for position, (scanned, index) in enumerate(zip(scans, indexes, strict=True)):
        scanned.findings = None
        is_repeat = request.reading.zip and index in indexes[:position]
        if (index.name is not None or not only_counts) and not is_repeat:
            add_column(scanned, index.column_name(scanned.schema.names), index)
