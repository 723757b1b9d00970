"""What it costs to read a row group, from its page headers.

The footer cannot tell: its "uncompressed size" is the size as encoded, and pyarrow holds a whole
page and a dictionary for every column that it reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.errors import Malformed
from shardtool._core.runtime.context import ROW_COPIES
from shardtool._core.words import MB
from shardtool._formats.parquet import thrift
from shardtool._sources.parquet.chunks import DICTIONARY_ENCODINGS, SHARED_PREFIXES, Chunk

SMALL_CHUNK = 2 * MB  # is counted as held whole, and its pages are not looked at
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_DICTIONARY_PAGE = 2
_LARGEST_HEADER = 16 * MB
_CAUTIOUS_ROWS = 128


class Page(NamedTuple):
    is_dictionary: bool
    uses_dictionary: bool
    values: int
    size: int
    stored: int


def pages(read_range: Callable[[int, int], bytes], chunk: Chunk) -> Iterator[Page]:
    at, end, values = chunk.start, chunk.start + chunk.stored, 0
    while at < end and values < chunk.values:
        header, length = _header(read_range, at)
        # By parquet.thrift: 1 type, 2 and 3 sizes; 5, 7 and 8 the details of each type of page.
        details = header.get(5) or header.get(7) or header.get(8) or {}
        is_dictionary = header[1] == _DICTIONARY_PAGE
        uses = not is_dictionary and details.get(4 if 8 in header else 2) in DICTIONARY_ENCODINGS
        if min(header[2], header[3], details.get(1, 0)) < 0 or header[3] > end - at:
            raise Malformed("a page claims an impossible size")
        yield Page(is_dictionary, uses, details.get(1, 0), header[2], header[3])
        values += 0 if is_dictionary else details.get(1, 0)
        at += length + header[3]


def _header(read_range: Callable[[int, int], bytes], at: int) -> tuple[dict[int, Any], int]:
    size = 1024
    while size <= _LARGEST_HEADER:
        reader = thrift.Reader(read_range(at, at + size))
        try:
            return reader.struct(), reader.at
        except IndexError:
            size *= 16
    raise Malformed("a page's header is cut short")


def value_width(column: pq.ColumnSchema) -> int | None:
    if column.physical_type == "BYTE_ARRAY":
        return None
    return _WIDTHS.get(column.physical_type) or column.length


def held_memory(read_range: Callable[[int, int], bytes], chunk: Chunk, is_even: bool) -> int:
    """`is_even` says that values have one size, so that the first pages stand for all."""
    if chunk.size <= SMALL_CHUNK:
        return chunk.size + chunk.stored
    found = list(islice(pages(read_range, chunk), 3 if is_even else None))
    dictionary = sum(
        page.size + 16 * page.values * (not is_even) for page in found if page.is_dictionary
    )
    largest = max((page.size + page.stored for page in found), default=0)
    value = max((page.size // page.values for page in found if page.values), default=0)
    return max(dictionary + largest * 3 // 2, ROW_COPIES * value)  # a buffer that grows is copied


@dataclass
class Weight:
    """Decoded bytes in a row."""

    usual: float = 0
    worst: float = 0
    most_rows: int = 2**30

    def batch_rows(self, batch_bytes: int, worst_bytes: int) -> int:
        limits = (batch_bytes / (self.usual or 1), worst_bytes / (self.worst or 1), self.most_rows)
        return max(1, int(min(limits)))


def weigh(
    weight: Weight,
    column: pq.ColumnSchema,
    chunk: Chunk,
    rows: int,
    read_range: Callable[[int, int], bytes],
    longest_entry: Callable[[], int],
) -> None:
    """Add a column's share to the weight of a row."""
    values, size, width = chunk.values, chunk.size, value_width(column)
    decoded = size + 4 * values if width is None else width * values
    worst = 0.0
    if width is None and values * size > SMALL_CHUNK:
        found = list(pages(read_range, chunk)) if size > SMALL_CHUNK else []
        plain = [p for p in found if p.values and not p.is_dictionary and not p.uses_dictionary]
        worst = max((page.size / page.values for page in plain), default=0)
        repeats = sum(p.values * (p.uses_dictionary - p.is_dictionary) for p in found)
        if chunk.uses(*DICTIONARY_ENCODINGS) and (repeats or not found):
            worst = max(worst, longest_entry())
    if column.max_repetition_level:
        decoded += 4 * values  # the levels
    # One row of a list, or of strings that share prefixes, can outweigh all the others.
    is_uneven = column.max_repetition_level and decoded > 8 * SMALL_CHUNK
    if is_uneven or chunk.uses(SHARED_PREFIXES):
        weight.most_rows = _CAUTIOUS_ROWS
    weight.usual += decoded / rows
    weight.worst += worst * values / rows


def innermost(array: pa.Array) -> pa.Array:
    """The values of one physical column, out of the lists and structs that hold them."""
    while True:
        array = getattr(array, "storage", array)
        if not pa.types.is_nested(array.type):
            return array
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
