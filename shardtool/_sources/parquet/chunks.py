"""The row groups and column chunks that a footer lists, checked against each other.

pyarrow has accessors for these, but they abort the whole process on a damaged entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from shardtool._core.errors import Malformed
from shardtool._formats.parquet import thrift
from shardtool._formats.parquet.footer import MAGIC

# The names and numbers here are those of parquet.thrift.
_TYPES = "BOOLEAN INT32 INT64 INT96 FLOAT DOUBLE BYTE_ARRAY FIXED_LEN_BYTE_ARRAY".split()  # noqa: SIM905
CODECS = dict(enumerate(["none", "snappy", "gzip", "lzo", "brotli", "lz4", "zstd", "lz4"]))
DICTIONARY_ENCODINGS = (2, 8)
DICTIONARY_PAGE = 2
DELTA_ENCODINGS = (5, 6, 7)
SHARED_PREFIXES = 7  # DELTA_BYTE_ARRAY


class Chunk(NamedTuple):
    type: int
    encodings: int  # Each encoding has a bit.
    codec: int
    values: int
    size: int  # This is its size as encoded.
    stored: int
    start: int
    end: int  # This lies past its indexes and its Bloom filter too.
    text_size: int  # Its decoded strings are so large. It is -1 where the writer does not say.
    lowest: int  # This comes from its statistics, if its values are integers of eight bytes.
    highest: int
    is_all_coded: int  # This is 1 where the footer says that every page uses the dictionary.

    def uses(self, *encodings: int) -> bool:
        return any(self.encodings >> encoding & 1 for encoding in encodings)


class Groups:
    def __init__(self, metadata: pq.FileMetaData, footer: bytes) -> None:
        self.rows: list[int] = []
        # Arrays take a fraction of the memory that tuples would.
        self._chunks: list[np.ndarray] = []
        reader = thrift.Reader(footer)
        columns = list(pq.ParquetSchema(metadata))
        types = np.array([_TYPES.index(column.physical_type) for column in columns])
        is_repeated = np.array([column.max_repetition_level > 0 for column in columns], bool)
        for _ in reader.items_of(4):
            self._add(reader, types, is_repeated)
        # Some writers leave the total at zero.
        stated, found = metadata.num_rows, sum(self.rows)
        if stated not in (0, found) or len(self.rows) != metadata.num_row_groups:
            raise Malformed(f"its footer gives {stated:,} rows, and its row groups {found:,}")

    def _add(self, reader: thrift.Reader, types: np.ndarray, is_repeated: np.ndarray) -> None:
        where, rows, chunks = f"row group {len(self.rows) + 1:,}", -1, []
        for number, kind in reader.fields():
            if number == 1:
                chunks = [_chunk(reader.struct()) for _ in range(reader.list_length())]
            elif number == 3:
                rows = reader.integer()
            else:
                reader.skip(kind)
        table = np.array(chunks, np.int64).reshape(-1, len(Chunk._fields))
        found: Any = Chunk(*table.T)
        if not np.array_equal(found.type, types):
            raise Malformed(f"the columns of {where} do not match the schema")
        if min(rows, found.size.min(initial=0), found.stored.min(initial=0)) < 0:
            raise Malformed(f"{where} has a negative size")
        if len(
            wrong := found.values[np.where(is_repeated, found.values < rows, found.values != rows)]
        ):
            raise Malformed(f"{where} gives {rows:,} rows, and one of its columns {wrong[0]:,}")
        self.rows.append(rows)
        self._chunks.append(table)

    def chunk(self, group: int, leaf: int) -> Chunk:
        return Chunk(*self._chunks[group][leaf].tolist())

    def spans(self, group: int, leaves: list[int]) -> list[tuple[int, int]]:
        """Where these columns lie in the file."""
        found: Any = Chunk(*self._chunks[group][leaves].T)
        return list(zip(found.start.tolist(), (found.start + found.stored).tolist(), strict=True))

    def _every(self, group: int) -> Any:
        return Chunk(*self._chunks[group].T)

    def size(self, group: int) -> int:
        """As encoded."""
        return int(self._every(group).size.sum())

    def values(self, group: int) -> int:
        """In its fullest column. Lists of one repeated value are stored in next to nothing."""
        return int(self._every(group).values.max(initial=0))

    def check_alone(self, footer_start: int, read: Callable[[int, int], bytes]) -> None:
        """In files joined by `cat`, the last one's footer would point at the first one's pages."""
        ends = (self._every(group).end.max(initial=0) for group in range(len(self.rows)))
        spare = footer_start - int(max(ends, default=len(MAGIC)))
        if spare > 2 * len(MAGIC) and read(spare - len(MAGIC), spare + len(MAGIC)) == 2 * MAGIC:
            raise Malformed("it is several Parquet files end to end. Name the files themselves")


def _chunk(entry: dict[int, Any]) -> Chunk:
    details = entry.get(3, {})
    if not details.keys() >= {1, 2, 4, 5, 6, 7, 9}:
        raise Malformed("a column's entry in its footer is incomplete")
    start = min(filter(None, (details[9], details.get(11))), default=0)
    spans = [(start, details[7])]
    if isinstance(details.get(15), int):  # Dremio has a list of its own under this number
        spans.append((details.get(14, 0), details[15]))
    spans += [(entry.get(offset, 0), entry.get(offset + 1, 0)) for offset in (4, 6)]
    extremes = details.get(12, {})
    lowest, highest = (extremes.get(new) or extremes.get(old, b"") for new, old in ((6, 2), (5, 1)))
    return Chunk(
        details[1],
        sum({1 << encoding for encoding in details[2] if 0 <= encoding < 32}),
        details[4],
        details[5],
        details[6],
        details[7],
        start,
        max(map(sum, spans)),
        details.get(16, {}).get(1, -1),
        int.from_bytes(lowest[:8], "little", signed=True),
        int.from_bytes(highest[:8], "little", signed=True),
        _is_all_coded(details.get(13, ())),
    )


def _is_all_coded(page_counts: Any) -> bool:
    """By parquet.thrift, each count has 1 a type of page and 2 its encoding."""
    encodings = {each.get(2) for each in page_counts if each.get(1) != DICTIONARY_PAGE}
    return bool(encodings) and encodings.issubset(DICTIONARY_ENCODINGS)
