"""Parquet: a block is a row group, whose pages the kernel writes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow.blocks import CHUNK_BYTES, Block, Scale
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.meanings import Meanings, with_meanings
from shardtool._core.arrow.schema import is_nested, rebuild, walk
from shardtool._core.arrow.windows import Window, exported
from shardtool._core.errors import BadValue, DataError
from shardtool._core.words import MB, brief
from shardtool._formats.base import Encoded, Format, ShardWriter, Write
from shardtool._formats.header import Header
from shardtool._formats.parquet import footer
from shardtool._formats.parquet.codecs import CODECS, Compressor
from shardtool._formats.parquet.labels import labels_for
from shardtool._kernel import native
from shardtool._options.output import Encoding

HEADER_KEY = b"shardtool"
DEFAULT_GROUP_BYTES = 32 * MB
_LARGEST_GROUP = 1500 * MB  # Arrow's offsets have 32 bits


class Parquet(Format):
    codecs: ClassVar = {name: codec.levels for name, codec in CODECS.items()}
    options: ClassVar = {"row_group_rows", "row_group_bytes", "lossless"}
    row_copies = 5
    is_compact = True
    takes_slices = True

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        super().__init__(schema, encoding, meanings)
        self.layout = {}
        self.scale = Scale(self.plain)
        self.block_rows = encoding.row_group_rows or self.block_rows
        default = _LARGEST_GROUP if encoding.row_group_rows else DEFAULT_GROUP_BYTES
        self.block_bytes = min(encoding.row_group_bytes or default, _LARGEST_GROUP)

    @staticmethod
    def extension_for(encoding: Encoding) -> str:
        return ".parquet"

    @property
    def usual_block(self) -> int:
        return min(self.encoding.row_group_bytes or DEFAULT_GROUP_BYTES, _LARGEST_GROUP)

    def memory(self, weight: int) -> int:
        return 2 * weight + 2 * CHUNK_BYTES

    @cached_property
    def _template(self) -> footer.Template:
        return footer.Template(with_meanings(self.schema, self.meanings))

    @cached_property
    def _labels(self) -> tuple[bytes, ...]:
        return labels_for(self.plain, self._template.schema_elements())

    @cached_property
    def _narrow_categories(self) -> list[int]:
        """The columns whose indices may be too narrow for all the categories of a row group."""
        is_narrow = {kind: any(map(_has_narrow_index, walk(kind))) for kind in {*self.schema.types}}
        return [at for at, kind in enumerate(self.schema.types) if is_narrow[kind]]

    @cached_property
    def _in_other_units(self) -> dict[int, pa.DataType]:
        """The types in which some columns are stored, by position."""
        stored = {kind: _stored_type(kind) for kind in {*self.plain.types}}
        return {
            at: stored[kind] for at, kind in enumerate(self.plain.types) if stored[kind] != kind
        }

    def encode(self, block: Block, first_row: int) -> Encoded:
        for at in self._narrow_categories:
            column = pa.concat_arrays([chunk.column(at) for chunk in block.chunks])
            _conformed(column, self.schema.field(at), 0, "Widen it with --cast.")
        codec = CODECS[self.encoding.compression or "zstd"]
        compress = Compressor(codec, self.encoding.compression_level)
        windows = exported(self._in_stored_units(block) if self._in_other_units else block.windows)
        try:
            parts, *entry = native.parquet_encode(windows, self._labels, codec.number, compress)
        except native.Fault as fault:
            name, row, position = fault.args
            column = self.schema.field(position).name
            if name == "null":
                raise BadValue(row, column, "a value is null, and its type forbids that.") from None
            if name == "too large":
                raise DataError(f"A value of column {column!r} is too large for Parquet.") from None
            raise
        return Encoded(list(parts), block.rows, detail=entry)

    def _in_stored_units(self, block: Block) -> list[Window]:
        windows, first_row = [], 0
        for chunk in block.chunks:
            columns = chunk.columns
            for at, kind in self._in_other_units.items():
                field, hint = self.plain.field(at).with_type(kind), "Change its type with --cast."
                columns[at] = _conformed(columns[at], field, first_row, hint)
            windows.append(Window.whole(pa.record_batch(columns, self.plain.names)))
            first_row += len(chunk)
        return windows

    def writer(self, write: Write, rows: int) -> ShardWriter:
        keys = {HEADER_KEY: self.header(rows).to_json().encode()}
        return _Writer(write, partial(self._template.filled, rows, keys=keys))

    @staticmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        return header_in(pq.read_metadata(raw))


def header_in(metadata: pq.FileMetaData) -> Header | None:
    text = (metadata.metadata or {}).get(HEADER_KEY)
    return Header.from_json(text) if text else None


def _has_narrow_index(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32


def _stored_type(kind: pa.DataType) -> pa.DataType:
    """Parquet counts dates in days, and has no times in seconds."""
    if is_nested(kind):
        return rebuild(kind, _stored_type)
    if pa.types.is_date64(kind):
        return pa.date32()
    if pa.types.is_time32(kind):
        return pa.time32("ms")
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    return kind


def _conformed(column: pa.Array, field: pa.Field, first_row: int, advice: str) -> pa.Array:
    try:
        return conform(column, field.type)
    except FAILURES as error:
        row = first_failure(column, lambda part: conform(part, field.type))
        problem = f"{brief(column[row].as_py())} does not fit {field.type} ({error})."
        raise BadValue(first_row + row, field.name, f"{problem} {advice}") from error


class _Writer(ShardWriter):
    def __init__(self, write: Write, ending: Callable[[list[Any]], list[Any]]) -> None:
        self._write, self._ending = write, ending
        self._entries: list[memoryview] = []
        self._written = len(footer.MAGIC)
        self.size = self._written + sum(map(len, ending([])))
        write(footer.MAGIC)

    def add(self, encoded: Encoded) -> None:
        entry, gaps = encoded.detail
        self._entries.append(native.parquet_place(entry, gaps, self._written))
        for part in encoded.parts:
            self._write(part)
        stored = sum(map(len, encoded.parts))
        self._written += stored
        self.size += stored + len(self._entries[-1])

    def finish(self) -> str:
        for part in self._ending(self._entries):
            self._write(part)
        return ""
