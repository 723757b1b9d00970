"""What it costs to read a row group, from its page headers.

The footer cannot tell: its "uncompressed size" is the size as encoded, and pyarrow holds a whole
page and a dictionary for every column that it reads.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import field
from itertools import count, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow import coded
from shardtool._core.classes import mutable
from shardtool._core.errors import Malformed
from shardtool._core.memory import HEAVY_ROW, LIST_ITEM, PARQUET_ENTRY, PARQUET_PAGE_COPIES
from shardtool._core.words import MB
from shardtool._formats.parquet import thrift
from shardtool._kernel import native
from shardtool._sources.parquet.chunks import (
    DICTIONARY_ENCODINGS,
    DICTIONARY_PAGE,
    SHARED_PREFIXES,
    Chunk,
)
from shardtool._sources.parquet.prefixes import longest_prefix

SMALL_CHUNK = 2 * MB  # A smaller chunk is counted as held whole, and its pages are not looked at.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_CODECS = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_BIT_PACKED = 4
_UNKNOWN_ROW = MB // 8
_LARGEST_HEADER = 16 * MB
_ROWS_FOR_AN_ENTRY = 16
_MARK = 1 << 16  # A mark stands for so many decoded bytes.


class Page(NamedTuple):
    is_dictionary: bool
    uses_dictionary: bool
    shares_prefixes: bool
    values: int
    size: int
    stored: int
    start: int  # This lies past its header.
    # The repetition levels take so many bytes, where they lie apart from the values.
    levels: int | None
    has_old_levels: bool
    all_levels: int  # The bytes of both kinds of level, where they lie apart from the values.


def pages(read_range: Callable[[int, int], bytes], chunk: Chunk) -> Iterator[Page]:
    at, end, values = chunk.start, chunk.start + chunk.stored, 0
    while at < end and values < chunk.values:
        header, length = _header(read_range, at)
        # By parquet.thrift: 1 type, 2 and 3 sizes; 5, 7 and 8 the details of each type of page.
        details = header.get(5) or header.get(7) or header.get(8) or {}
        is_dictionary = header[1] == DICTIONARY_PAGE
        encoding = None if is_dictionary else details.get(4 if 8 in header else 2)
        if min(header[2], header[3], details.get(1, 0)) < 0 or header[3] > end - at:
            raise Malformed("a page claims an impossible size")
        yield Page(
            is_dictionary,
            encoding in DICTIONARY_ENCODINGS,
            encoding == SHARED_PREFIXES,
            details.get(1, 0),
            header[2],
            header[3],
            at + length,
            details.get(6, 0) if 8 in header else None,
            5 in header and details.get(4) == _BIT_PACKED,
            details.get(5, 0) + details.get(6, 0) if 8 in header else 0,
        )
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
    held: int  # This much is in memory while it is read.
    heaviest_row: int = 0  # No heavier one is known.
    heaviest_bound: int = 0


def cost_of(
    read_range: Callable[[int, int], bytes],
    chunk: Chunk,
    column: pq.ColumnSchema,
    most_pages: int | None,
) -> Cost:
    width, is_list = value_width(column), column.max_repetition_level > 0
    item = is_list * (LIST_ITEM + (width or 4))
    if chunk.size + item * chunk.values <= SMALL_CHUNK:
        return Cost(chunk.size + chunk.stored)
    is_even = width is not None and not is_list  # If so, the first pages stand for all.
    found = list(islice(pages(read_range, chunk), 3 if is_even else most_pages))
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


@mutable
class Weight:
    """Decoded bytes in a row."""

    usual: float = 0
    worst: float = 0
    # For each large list column: the rows begun each time that its items have taken _MARK more.
    marks: list[Iterator[int]] = field(default_factory=list)

    def batch_sizes(self, batch_bytes: int, worst_bytes: int) -> Iterator[int]:
        """Without end. A batch passes the limits by its last row at most."""
        limits = (batch_bytes / (self.usual or 1), worst_bytes / (self.worst or 1), 2**30)
        most, at = max(1, int(min(limits))), 0
        marks, step = heapq.merge(*self.marks), max(1, 2 * batch_bytes // _MARK)
        ahead: list[int] = []
        while True:
            ahead = [mark for mark in ahead if mark > at]
            ahead += islice(filter(at.__lt__, marks), step - len(ahead))
            size = min(most, ahead[-1] - at) if len(ahead) == step else most
            yield size
            at += size


def weigh(
    weight: Weight,
    column: pq.ColumnSchema,
    chunk: Chunk,
    rows: int,
    read_range: Callable[[int, int], bytes],
    is_even: bool,
) -> None:
    """Add a column's share to the weight of a row. It is even if all rows have as many values."""
    values, size, width = chunk.values, chunk.size, value_width(column)
    decoded = size + 4 * values if width is None else width * values
    worst = 0.0
    if width is None and values * size > SMALL_CHUNK:
        may_be_plain = size > SMALL_CHUNK and not chunk.is_all_coded
        found = list(pages(read_range, chunk)) if may_be_plain else []
        plain = [p for p in found if p.values and not p.is_dictionary and not p.uses_dictionary]
        worst = max((page.size / page.values for page in plain), default=0)
        repeats = sum(p.values * (p.uses_dictionary - p.is_dictionary) for p in found)
        if chunk.uses(*DICTIONARY_ENCODINGS) and (repeats or not found):
            worst = max(worst, _longest_entry(read_range, chunk))
        if chunk.uses(SHARED_PREFIXES):
            sharing = (page for page in pages(read_range, chunk) if page.shares_prefixes)
            worst += max(
                (_longest_prefix(read_range, chunk, p, column) for p in sharing), default=0
            )
    if column.max_repetition_level:
        decoded += 4 * values  # The levels take this much.
    # A run of rows of a list can outweigh all the others.
    item = 4 + (width or max(worst, size / max(1, values)) + 4)
    if column.max_repetition_level and item * values > 4 * SMALL_CHUNK and not is_even:
        weight.marks.append(_row_marks(read_range, chunk, column, max(1, int(_MARK / item))))
    weight.usual += decoded / rows
    weight.worst += worst * values / rows


def has_small_dictionary(
    read_range: Callable[[int, int], bytes], chunk: Chunk, batch_rows: int
) -> bool:
    """Whether to read it as one, which pyarrow copies for each batch and extends by plain pages."""
    batch_rows = min(batch_rows, chunk.values)
    if batch_rows < coded.LEAST_ROWS or not chunk.uses(*DICTIONARY_ENCODINGS):
        return False
    found = pages(read_range, chunk)
    if (first := next(found, None)) is None or not first.is_dictionary:
        return False
    is_small = first.values * _ROWS_FOR_AN_ENTRY <= batch_rows and first.size <= coded.MOST_BYTES
    return is_small and bool(chunk.is_all_coded or all(page.uses_dictionary for page in found))


def _longest_entry(read_range: Callable[[int, int], bytes], chunk: Chunk) -> int:
    """Of a dictionary of texts, each of which follows its length."""
    page = next(pages(read_range, chunk), None)
    if page is None or not page.is_dictionary:
        return 0
    if (data := content(read_range, chunk, page)) is None:
        return page.size
    return native.parquet_longest_entry(data, page.values)


def _longest_prefix(
    read_range: Callable[[int, int], bytes], chunk: Chunk, page: Page, column: pq.ColumnSchema
) -> int:
    """No prefix is longer than its page, which is the answer where the page cannot be looked at."""
    if page.has_old_levels and column.max_repetition_level:
        return page.size
    skipped = page.all_levels  # A page of the second version compresses only its values.
    values = page._replace(
        start=page.start + skipped, size=page.size - skipped, stored=page.stored - skipped
    )
    is_plain = page.levels is not None and page.size == page.stored
    try:
        data = content(read_range, chunk._replace(codec=0) if is_plain else chunk, values)
        if data is None:
            return page.size
        for has_levels in (column.max_repetition_level, column.max_definition_level):
            if has_levels and page.levels is None:
                data = data[4 + int.from_bytes(data[:4], "little") :]
        return min(page.size, longest_prefix(data, page.values))
    except (ValueError, OSError):  # pyarrow will say so if the page is damaged.
        return page.size


def _row_marks(
    read_range: Callable[[int, int], bytes], chunk: Chunk, column: pq.ColumnSchema, step: int
) -> Iterator[int]:
    """The rows begun after every `step` values, which only the repetition levels tell."""
    width, rows, due = column.max_repetition_level.bit_length(), 0, step
    for page in pages(read_range, chunk):
        if page.is_dictionary or not page.values:
            continue
        if (levels := _repetition_levels(read_range, chunk, page)) is None:
            cautious = count(rows + 1)  # This assumes that every further row is heavy.
            yield from (row for row in cautious for _ in range(_UNKNOWN_ROW // _MARK))
            return
        try:
            marks, begun, due = native.parquet_row_marks(levels, width, page.values, step, due)
        except native.Fault:
            raise Malformed("a page's repetition levels are damaged") from None
        del levels
        yield from (rows + mark for mark in marks.cast("q") if rows + mark)
        rows += begun


def _repetition_levels(read_range: Callable[[int, int], bytes], chunk: Chunk, page: Page) -> Any:
    if page.levels is not None:
        return read_range(page.start, page.start + max(0, min(page.levels, page.stored)))
    if page.has_old_levels or (data := content(read_range, chunk, page)) is None:
        return None
    return data[4 : 4 + int.from_bytes(data[:4], "little")]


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
