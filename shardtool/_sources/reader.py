"""What each reader is asked for, and what it gives: pieces of rows, and what it learned."""

from collections.abc import Callable, Sequence, Set
from dataclasses import field
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.meanings import Meaning
from shardtool._core.classes import frozen, mutable
from shardtool._core.notices import Located, Notice
from shardtool._core.storage import Place, Stat
from shardtool._options.columns import Columns
from shardtool._options.reading import Reading
from shardtool._rows.piece import Piece
from shardtool._sources.files import InputFile


@frozen
class Request:
    """What a scan is asked for."""

    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    # Of some columns, this gives those that the job needs. Without it, all are needed.
    needed: Callable[[Sequence[str]], Set[str]] | None = None
    limit: int | None = None
    types_from_all_rows: bool = False  # Rows past the limit are then read for their types alone.
    sample: int | None = None  # What must be read to be counted stops after about so many bytes.
    keep_rows: bool = True  # Otherwise they are only counted, and their types found.
    may_read_twice: bool = False  # The rows will be read in order, and before the files change.
    may_lack_rows: bool = False  # The caller will refuse the job if a row is too heavy to read.
    trust_manifest: bool = False  # A dataset's shards then need not be opened.
    keeps_splits: bool = False  # The splits that the inputs have, if any, are told apart.
    requires_splits: bool = False  # An input that is in no split is then refused.
    notes_splits: bool = False  # Splits are told where that is plain, and nothing is refused.
    lists_rejects: bool = False
    postpones_files: bool = False  # Their bytes are read later, once the rows have moved.
    # This has no rows. It has the columns that a dataset was made from, whose types new rows take.
    earlier: "Scanned | None" = None
    is_appending: bool = False  # The new rows will then join those of `earlier`.

    def chosen(self, names: Sequence[str]) -> set[str]:
        return set(self.needed(names) if self.needed else names)


@mutable(slots=True)
class Scanned:
    file: InputFile
    schema: pa.Schema
    pieces: list[Piece]
    notices: list[Notice] = field(default_factory=list)
    # This gives the reason for each column.
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped_rows: int = 0
    details: tuple[tuple[str, Any], ...] = ()  # Only `inspect` reads these.
    findings: Any = None  # Its reader needs these to settle types across files.
    # This is the size of the heaviest row that was left out, and its place.
    too_heavy: tuple[int, str] | None = None
    rejects: Sequence[Place] = ()  # These hold its bad rows, as JSON lines in scratch.
    # Where parts of a file differ in their columns or splits, these stand in for it.
    sections: Sequence["Scanned"] = ()
    split: str | None = None  # The place of its rows inside the file tells this split.
    has_sources: bool = False  # If so, the reader gives --source-column itself.
    meanings: tuple[tuple[str, Meaning], ...] = ()  # Each is a column, and what its values mean.
    # What its reader found out about how values are spelled. The dataset keeps this as JSON, so
    # that later files are read the same way.
    conventions: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_dataset(cls, folder: Place, schema: pa.Schema, **more: Any) -> "Scanned":
        """No rows, but columns that those of other files are united with."""
        return cls(InputFile(str(folder), folder, Stat(True)), schema, [], has_sources=True, **more)

    @property
    def flat(self) -> Sequence["Scanned"]:
        return self.sections or [self]

    @property
    def located_notices(self) -> list[Located]:
        return [(self.file.name, notice) for notice in self.notices]

    @property
    def rows(self) -> int:
        return sum(piece.rows for section in self.flat for piece in section.pieces)
