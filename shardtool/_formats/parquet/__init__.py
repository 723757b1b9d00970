"""Parquet: a block is a row group."""

from functools import lru_cache
from typing import Any, BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow import arrays, coded
from shardtool._core.arrow.blocks import CHUNK_BYTES, Block, Scale
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.meanings import Meanings, with_meanings
from shardtool._core.arrow.releases import RELEASE, refusing_null_tensors
from shardtool._core.arrow.schema import is_bytes, is_nested
from shardtool._core.errors import BadValue
from shardtool._core.words import MB, brief
from shardtool._formats.base import Encoded, Format, ShardWriter, Write
from shardtool._formats.header import Header
from shardtool._formats.parquet import footer
from shardtool._formats.parquet.dictionaries import SAMPLE, worth_a_dictionary
from shardtool._options.output import Encoding

HEADER_KEY = "shardtool"
DEFAULT_GROUP_BYTES = 32 * MB
_LARGEST_GROUP = 1500 * MB  # Arrow's offsets have 32 bits
_BATCH_ROWS, _BATCH_BYTES = 1024, MB // 4
_MOST_SLICED_COLUMNS = 600  # past which the many short arrays cost more than a copy
_PAGE_LIMIT = {"max_rows_per_page": 200_000} if RELEASE > 22 else {}  # pyarrow 22 has none


class Parquet(Format):
    codecs: ClassVar = {
        "zstd": range(1, 23),
        "snappy": range(0),
        "gzip": range(1, 10),
        "lz4": range(0),
        "brotli": range(12),
        "none": range(0),
    }
    options: ClassVar = {"row_group_rows", "row_group_bytes", "lossless"}
    row_copies = 5
    is_compact = True

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        super().__init__(schema, encoding, meanings)
        self.layout = {}
        self.scale = Scale(self.plain)
        self.block_rows = encoding.row_group_rows or self.block_rows
        default = _LARGEST_GROUP if encoding.row_group_rows else DEFAULT_GROUP_BYTES
        self.block_bytes = min(encoding.row_group_bytes or default, _LARGEST_GROUP)
        nested = tuple(f"{field.name}." for field in self.plain if is_nested(field.type))
        # Settings go by dotted path, which a flat name such as "a.b" may share with a field.
        self._flat = [
            (position, field)
            for position, field in enumerate(self.plain)
            if not is_nested(field.type) and not field.name.startswith(nested)
        ]
        self._texts = [at for at, field in self._flat if field.type in (pa.string(), pa.binary())]
        self._changed = [i for i, field in enumerate(schema) if field.type != self.plain[i].type]
        self._template = lru_cache(4)(self._make_template)
        self.takes_slices = self._has_one_page_a_column() and len(schema) <= _MOST_SLICED_COLUMNS

    def _has_one_page_a_column(self) -> bool:
        """Only where pyarrow fills a page or a dictionary do its bytes depend on the chunks."""
        if len(self._flat) < len(self.plain) or not self.scale.is_even:
            return False
        widest = max([8, *(t.bit_width // 8 for t in self.plain.types if t != pa.null())])
        return widest * min(self.block_rows, self.block_bytes // self.scale.constant) <= MB // 2

    @staticmethod
    def extension_for(encoding: Encoding) -> str:
        return ".parquet"

    @property
    def usual_block(self) -> int:
        return min(self.encoding.row_group_bytes or DEFAULT_GROUP_BYTES, _LARGEST_GROUP)

    def memory(self, weight: int) -> int:
        return 2 * weight + 2 * CHUNK_BYTES

    def encode(self, block: Block, first_row: int) -> Encoded:
        table = pa.Table.from_batches(block.chunks)
        settings = self._settings(table)
        table = self._with_dictionaries(self._true_table(table), set(settings["use_dictionary"]))
        file = _Parts()
        output = pa.BufferedOutputStream(pa.PythonFile(file, "w"), MB)
        with (
            output,
            self._open(output, table.schema, **settings) as writer,
            refusing_null_tensors("write this table as Parquet"),
        ):
            writer.write_table(table, row_group_size=block.rows)
        pages, ending = footer.split_file(file.parts)
        return Encoded(pages, block.rows, detail=footer.group_entry(ending))

    def _open(self, output: Any, schema: pa.Schema, **settings: Any) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            output,
            schema,
            compression=self.encoding.compression,
            data_page_version="1.0",  # what every reader knows
            write_page_checksum=True,
            **settings,
        )

    def _true_table(self, table: pa.Table) -> pa.Table:
        if not self._changed and table.schema.equals(self.schema):
            return table
        columns = table.columns
        for position in self._changed:
            field, plain = self.schema.field(position), columns[position].combine_chunks()
            try:
                columns[position] = conform(plain, field.type)
            except FAILURES as error:
                row = first_failure(plain, lambda part, kind=field.type: conform(part, kind))  # type: ignore[misc]
                problem = f"{brief(plain[row].as_py())} does not fit {field.type} ({error})."
                raise BadValue(row, field.name, f"{problem} Widen it with --cast.") from error
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _with_dictionaries(self, table: pa.Table, names: set[str]) -> pa.Table:
        """The pages are the same as pyarrow would make of the texts."""
        if not self._texts or len(table) < coded.LEAST_ROWS:
            return table
        columns, fields = table.columns, list(self.schema)
        for at in self._texts:
            if fields[at].name in names and at not in self._changed:
                columns[at] = coded.encoded(columns[at])
                fields[at] = fields[at].with_type(columns[at].type)
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _settings(self, table: pa.Table) -> dict[str, Any]:
        """Dictionaries only where values repeat. fastparquet misreads the delta encodings."""
        # The sample must not depend on how the rows were read, and heavy rows are not copied.
        sample = SAMPLE if self.takes_slices else min(SAMPLE, len(table.column(0).chunk(0)))
        flat = table.select([position for position, _ in self._flat])
        sizes = {
            position: [len(arrays.content(chunk)) for chunk in table.column(position).chunks]
            for position in self._texts
        }
        largest = max(map(sum, sizes.values()), default=0)
        batch_rows = min(_BATCH_ROWS, _BATCH_BYTES * len(table) // (largest + 1) + 1)
        # pyarrow keeps several copies of the least and the greatest text, however long they are.
        heavy = {position for position, own in sizes.items() if max(own) > CHUNK_BYTES}
        with_dictionary = worth_a_dictionary(flat, sample)
        return {
            "use_dictionary": with_dictionary,
            "compression_level": self._levels(set(with_dictionary)),
            "write_statistics": [
                f.name for at, f in self._flat if not (is_bytes(f.type) or at in heavy)
            ],
            # Readers hold a page of each column, and a full page ends only after a batch.
            "write_batch_size": batch_rows,
            "store_schema": False,
            **_PAGE_LIMIT,
        }

    def _levels(self, with_dictionary: set[str]) -> int | dict[str, int] | None:
        """Rounded decimals share runs of bytes that are too short for zstd's level 1 to find."""
        if self.encoding.compression != "zstd" or self.encoding.compression_level is not None:
            return self.encoding.compression_level
        doubles = (field.name for _, field in self._flat if field.type == pa.float64())
        return {name: 2 for name in doubles if name not in with_dictionary}

    def _make_template(self, rows: int) -> footer.Template:
        output = pa.BufferOutputStream()
        with self._open(output, with_meanings(self.schema, self.meanings)) as writer:
            writer.add_key_value_metadata({HEADER_KEY: self.header(rows).to_json()})
        return footer.Template(footer.split_file([output.getvalue().to_pybytes()])[1])

    def writer(self, write: Write, rows: int) -> ShardWriter:
        return _Writer(write, rows, self._template(rows))

    @staticmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        return header_in(pq.read_metadata(raw))


def header_in(metadata: pq.FileMetaData) -> Header | None:
    text = (metadata.metadata or {}).get(HEADER_KEY.encode())
    return Header.from_json(text) if text else None


class _Parts:
    """Takes a writer's output as it comes. A growing buffer would hold twice as much."""

    closed = False

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.write = self.parts.append

    def close(self) -> None:
        self.closed = True

    def flush(self) -> None:
        """Nothing is held back."""


class _Writer(ShardWriter):
    def __init__(self, write: Write, rows: int, template: footer.Template) -> None:
        self._write, self._rows, self._template = write, rows, template
        self._entries: list[bytes] = []
        self._pages = 0
        self.size = template.size
        write(footer.MAGIC)

    def add(self, encoded: Encoded) -> None:
        self._entries.append(encoded.detail.placed(self._pages, len(self._entries)))
        for part in encoded.parts:
            self._write(part)
        stored = sum(map(len, encoded.parts))
        self._pages += stored
        self.size += stored + len(self._entries[-1])

    def finish(self) -> str:
        for part in self._template.filled(self._rows, self._entries):
            self._write(part)
        return ""
