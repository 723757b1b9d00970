"""What each reader is asked for, and what it gives: pieces of rows, and what it learned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardtool._core.names import match_any
from shardtool._core.notices import Located, Notice
from shardtool._options.columns import Columns
from shardtool._options.reading import Reading
from shardtool._rows.piece import Piece
from shardtool._sources.files import InputFile


@dataclass(frozen=True)
class Request:
    """What a scan is asked for."""

    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    keys: tuple[str, ...] = ()  # needed for ordering, even if they are dropped
    limit: int | None = None
    sample: int | None = None  # stop after about so many bytes of what must be read to be counted
    keep_rows: bool = True  # or else only count them and find their types
    may_lack_rows: bool = False  # that are too heavy, since the caller will refuse the job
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
    too_heavy: tuple[int, str] | None = None  # the heaviest row that was left out, and where

    @property
    def located_notices(self) -> list[Located]:
        return [(self.file.name, notice) for notice in self.notices]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)
