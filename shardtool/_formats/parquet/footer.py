"""A file's footer. pyarrow turns the schema into Parquet's, and the kernel writes each row group's
entry. Here they are put together.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.version import __version__
from shardtool._formats.parquet import thrift
from shardtool._formats.varints import with_length

MAGIC = b"PAR1"

# The fields of FileMetaData in parquet.thrift.
_SCHEMA, _ROWS, _GROUPS, _KEYS, _WRITER = 2, 3, 4, 5, 6


class Template:
    """The footer of a file with this schema and no rows, whose other fields can be replaced."""

    def __init__(self, schema: pa.Schema) -> None:
        file = pa.BufferOutputStream()
        pq.ParquetWriter(file, schema).close()
        reader = thrift.Reader(file.getvalue().to_pybytes()[len(MAGIC) :])
        self._fields: dict[int, tuple[int, bytes]] = {}  # Each field has its kind and its bytes.
        for number, kind in reader.fields():
            start = reader.at
            reader.skip(kind)
            self._fields[number] = kind, reader.data[start : reader.at]
        self._keys = [(pair[1], pair[2]) for pair in self._structs(_KEYS)]

    def _structs(self, number: int) -> Iterator[dict[int, Any]]:
        reader = thrift.Reader(self._fields[number][1])
        return (reader.struct() for _ in range(reader.list_length()))

    def schema_elements(self) -> Iterator[dict[int, Any]]:
        """Parquet's schema in preorder, from its root."""
        return self._structs(_SCHEMA)

    def filled(self, rows: int, entries: list[Any], keys: dict[bytes, bytes]) -> list[Any]:
        """The end of a file, in parts: its footer, the footer's length and the closing mark."""
        pairs = [thrift.struct_of_texts(key, value) for key, value in (*self._keys, *keys.items())]
        replaced = {
            _ROWS: [thrift.integer(rows)],
            _GROUPS: [thrift.list_head(len(entries), thrift.STRUCT), *entries],
            _KEYS: [thrift.list_head(len(pairs), thrift.STRUCT), *pairs],
            _WRITER: [with_length(f"shardtool version {__version__}".encode())],
        }
        parts, last = [], 0
        for number, (kind, value) in self._fields.items():
            parts += [thrift.field_head(number - last, kind), *replaced.get(number, [value])]
            last = number
        parts.append(thrift.STOP)
        return [*parts, sum(map(len, parts)).to_bytes(4, "little") + MAGIC]
