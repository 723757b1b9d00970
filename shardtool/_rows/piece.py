"""What each reader gives: pieces of rows, and what it learned of the file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from shardtool._core.memory import COLUMN_MEMORY
from shardtool._core.names import match_any
from shardtool._core.notices import Located, Notice
from shardtool._core.runtime.context import Context
from shardtool._options.spec import Columns, Reading
from shardtool._sources.files import InputFile


@dataclass(slots=True, kw_only=True)
class Piece(ABC):
    """A small picklable reference to a known number of rows."""

    column_memory: ClassVar[int] = COLUMN_MEMORY

    rows: int = 0
    size: int = 0  # decoded bytes, roughly
    memory: int = 0  # held while it is read in place, beside its batches
    staging_memory: int = 0  # the least with which it can be staged
    seek_cost: int = 0  # the most bytes that are decoded and dropped to reach a row

    @abstractmethod
    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        """The wanted columns, which it has. Their wanted types are a hint that it may ignore."""

    def seek_points(self) -> Sequence[int]:
        """Rows at which a read starts without waste."""
        return [0]

    def staged(self, context: Context) -> "Piece":
        """The same rows, copied to scratch so that they seek freely and need little memory."""
        return self


@dataclass(frozen=True)
class Request:
    """What a scan is asked for."""

    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    keys: tuple[str, ...] = ()  # needed for ordering, even if they are dropped
    limit: int | None = None
    sample: int | None = None  # stop after about so many bytes of what must be read to be counted
    keep_rows: bool = True  # or else only count them and find their types
    trust_manifest: bool = False  # and do not open each shard

    def chosen(self, names: Sequence[str]) -> set[str]:
        kept = match_any(self.columns.keep, names) if self.columns.keep else set(names)
        return kept - match_any(self.columns.drop, names) | match_any(self.keys, names)


@dataclass(slots=True)
class Scanned:
    file: InputFile
    schema: pa.Schema
    pieces: list[Piece]
    notices: list[Notice] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # by column, the reason
    skipped_rows: int = 0
    details: tuple[tuple[str, Any], ...] = ()  # for `inspect`
    findings: Any = None  # what its reader needs to settle types across files

    @property
    def located_notices(self) -> list[Located]:
        return [(self.file.name, notice) for notice in self.notices]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


def trimmed(batches: Iterable[pa.RecordBatch], skip: int, count: int) -> Iterator[pa.RecordBatch]:
    """`count` rows after the first `skip`. Asks for no batch beyond them."""
    for batch in batches if count else ():
        if skip < batch.num_rows:
            yield batch.slice(skip, count)
            count -= batch.num_rows - skip
            if count <= 0:
                return
        skip = max(0, skip - batch.num_rows)


def side_by_side(streams: Sequence[Iterator[Any]]) -> Iterator[list[Any]]:
    """Equally long slices of streams whose batches, or NumPy arrays, end at different rows."""
    heads: list[Any] = [()] * len(streams)
    while True:
        for position, stream in enumerate(streams):
            while not len(heads[position]):
                heads[position] = None  # let go of it before the next one is read
                heads[position] = next(stream, None)
                if heads[position] is None:
                    return
        rows = min(map(len, heads))
        yield [head[:rows] for head in heads]
        heads = [head[rows:] if len(head) > rows else () for head in heads]
