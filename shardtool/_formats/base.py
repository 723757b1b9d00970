"""What a format must do. It knows nothing of paths or sharding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import Any, BinaryIO, ClassVar

import pyarrow as pa

from shardtool._core.arrow.blocks import CHUNK_BYTES, Block, Scale
from shardtool._core.arrow.meanings import Meanings
from shardtool._core.arrow.schema import plain_schema, walk
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._core.memory import READING_COPIES, Terms, heavy
from shardtool._core.notices import Notice
from shardtool._formats.header import Header
from shardtool._options.output import Encoding

Write = Callable[[Any], object]


@mutable
class Encoded:
    """A block as bytes, which do not depend on where in the shard it will lie."""

    parts: list[Any]
    rows: int
    notices: list[Notice] = field(default_factory=list)
    # For each member of a tar, this is the first row that has it.
    members: dict[str, int] = field(default_factory=dict)
    detail: Any = None  # Only the format's own writer reads this.


class ShardWriter(ABC):
    size: int  # The shard would be this large if it ended now, or very nearly.

    @abstractmethod
    def add(self, encoded: Encoded) -> None: ...

    @abstractmethod
    def finish(self) -> str:
        """Returns the shard's block index, if the format needs one."""


class Format(ABC):
    """A format, set up for one schema. Creating it refuses what the format cannot hold."""

    codecs: ClassVar[dict[str, range]]  # Each has its levels, and the first is the default.
    options: ClassVar[set[str]]  # These fields of Encoding are its own.

    layout: dict[str, Any]  # This says how each column is encoded.
    scale: Scale
    block_bytes: int
    block_rows = 2**62
    row_copies: ClassVar[int]  # A heavy row is held so often while it is encoded.
    rows_before = 0  # A format that numbers its rows goes on from here.
    is_compact = False  # If so, its bytes are seldom more than the weight of their rows.
    takes_slices = False  # If so, its bytes are the same wherever the chunks of a block end.

    def __init__(self, schema: pa.Schema, encoding: Encoding, meanings: Meanings) -> None:
        self.schema, self.encoding, self.meanings = schema, encoding, meanings
        self.plain = plain_schema(schema)
        self.notices: list[str] = []
        for name, kind in zip(self.plain.names, self.plain.types, strict=True):
            if kind.num_fields or pa.types.is_struct(kind):
                _check_structs(name, kind)

    @staticmethod
    @abstractmethod
    def extension_for(encoding: Encoding) -> str: ...

    @property
    def usual_block(self) -> int:
        """The weight of a block that memory is planned for."""
        return CHUNK_BYTES

    def writing_memory(self, row: int) -> Terms:
        """The least with which rows up to this weight are written."""
        return {
            "a block that is gathered": max(self.usual_block, READING_COPIES * heavy(row)),
            "a block that is encoded": max(
                self.memory(self.usual_block), self.row_copies * heavy(row)
            ),
        }

    def header(self, rows: int) -> Header:
        return Header(self.encoding.format, rows, self.schema, self.layout)

    @abstractmethod
    def memory(self, weight: int) -> int:
        """The most that a block of this weight holds, until it is written."""

    @abstractmethod
    def encode(self, block: Block, first_row: int) -> Encoded:
        """Safe to call from many threads. Raises BadValue."""

    @abstractmethod
    def writer(self, write: Write, rows: int) -> ShardWriter: ...

    @staticmethod
    @abstractmethod
    def read_header(raw: BinaryIO, inflated: BinaryIO) -> Header | None:
        """From a file's bytes or its decompressed content. None if another tool wrote it."""


def _check_structs(column: str, kind: pa.DataType) -> None:
    if any(inner == pa.struct([]) for inner in walk(kind)):
        raise cannot_hold(column, "a struct with no fields")


def cannot_hold(column: str, what: str) -> DataError:
    return DataError(
        f"Column {column!r} holds {what}, which this format cannot. "
        f"Use --cast {column}=json to keep it as text, or --drop it."
    )
