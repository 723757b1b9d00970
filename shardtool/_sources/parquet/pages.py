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
from shardtool._core.memory import HEAVY_ROW, LIST_ITEM, PARQUET_ENTRY, PARQUET_PAGE_COPIES
from shardtool._core.words import MB
from shardtool._formats.parquet import thrift
from shardtool._sources.parquet.chunks import DICTIONARY_ENCODINGS, SHARED_PREFIXES, Chunk

SMALL_CHUNK = 2 * MB  # is counted as held whole, and its pages are not looked at
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_CODECS = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_DICTIONARY_PAGE = 2
_LARGEST_HEADER = 16 * MB
_CAUTIOUS_ROWS = 128


class Page(NamedTuple):
    is_dictionary: bool
    uses_dictionary: bool
    values: int
    size: int
    stored: int
    start: int  # past its header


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
        yield Page(is_dictionary, uses, details.get(1, 0), header[2], header[3], at + length)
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


class Cost(NamedTuple):
    held: int  # while it is read
    heaviest_row: int = 0  # as far as is known
    heaviest_bound: int = 0


def cost_of(read_range: Callable[[int, int], bytes], chunk: Chunk, column: pq.ColumnSchema) -> Cost:
    width, is_list = value_width(column), column.max_repetition_level > 0
    item = is_list * (LIST_ITEM + (width or 4))
    if chunk.size + item * chunk.values <= SMALL_CHUNK:
        return Cost(chunk.size + chunk.stored)
    is_even = width is not None and not is_list  # so that the first pages stand for all
    found = list(islice(pages(read_range, chunk), 3 if is_even else None))
    dictionary = sum(
        page.size + PARQUET_ENTRY * page.values * (width is None)
        for page in found
        if page.is_dictionary
    )
    largest = max((page.size for page in found), default=0)
    # Of values that have one size, only a batch is decoded. A page of others may be one value.
    stored = max((page.size + page.stored for page in found), default=0) * 3 // 2
    if is_even:
        return Cost(dictionary + stored)
    mean = max((page.size // page.values for page in found if page.values), default=0)
    bound = max((page.size + item * page.values for page in found), default=0)
    held = dictionary + max(stored, PARQUET_PAGE_COPIES * largest * (largest > HEAVY_ROW))
    return Cost(held, mean, bound * (bound > HEAVY_ROW))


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
            worst = max(worst, _longest_entry(read_range, chunk))
    if column.max_repetition_level:
        decoded += 4 * values  # the levels
    # One row of a list, or of strings that share prefixes, can outweigh all the others.
    is_uneven = column.max_repetition_level and decoded > 8 * SMALL_CHUNK
    if is_uneven or chunk.uses(SHARED_PREFIXES):
        weight.most_rows = _CAUTIOUS_ROWS
    weight.usual += decoded / rows
    weight.worst += worst * values / rows


def _longest_entry(read_range: Callable[[int, int], bytes], chunk: Chunk) -> int:
    """Of a dictionary of texts, each of which follows its length."""
    page = next(pages(read_range, chunk), None)
    if page is None or not page.is_dictionary:
        return 0
    if (data := content(read_range, chunk, page)) is None:
        return page.size
    at = longest = 0
    for _ in range(page.values):
        size = int.from_bytes(data[at : at + 4], "little")
        at, longest = at + 4 + size, max(longest, size)
    return min(longest, page.size)


def content(read_range: Callable[[int, int], bytes], chunk: Chunk, page: Page) -> Any:
    """Inflated; or None for a codec that only pyarrow's own reader knows."""
    stored = read_range(page.start, page.start + page.stored)
    if (codec := _CODECS.get(chunk.codec)) is None:
        return stored if chunk.codec == 0 else None
    return memoryview(pa.decompress(stored, page.size, codec)).cast("B")


def innermost(array: pa.Array) -> pa.Array:
    """The values of one physical column, out of the lists and structs that hold them."""
    while True:
        array = getattr(array, "storage", array)
        if not pa.types.is_nested(array.type):
            return array
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
