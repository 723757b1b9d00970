"""What steps work with, and what they leave for later steps and for the manifest."""

from collections import Counter
from dataclasses import field
from typing import Any

import pyarrow as pa

from shardtool._core.classes import mutable
from shardtool._core.storage import Place
from shardtool._dataset.side_tables import write_table
from shardtool._rows.materialise import Workers
from shardtool._rows.rows import Rows
from shardtool._rows.views import masked

MASK = pa.schema([("is_kept", pa.bool_())])
BAD = "bad"


@mutable
class Embedded:
    """The files whose bytes go into the rows."""

    stores: list[Place] = field(default_factory=list)
    digest: str = ""  # of those that --embed names
    usual_bytes: float = 0  # in a row
    most_bytes: int = 0


@mutable
class Ledger:
    workers: Workers
    is_dry: bool = False
    expects_appends: bool = False
    splits: dict[str, float] = field(default_factory=dict)  # with their expected shares
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by step
    rejects: list[Place] | None = None  # JSON lines in scratch; None where nobody asks
    embedded: Embedded = field(default_factory=Embedded)
    fitted: dict[str, dict[str, Any]] = field(default_factory=dict)
    side_files: dict[str, Place] = field(default_factory=dict)  # in scratch, by their final names

    def kept(self, rows: Rows, mask: Rows, step: str) -> Rows:
        left = masked(rows, mask)
        self.dropped[step] += len(rows) - len(left)
        return left

    def keep_table(self, kind: str, rows: Rows) -> str:
        """As a side file, whose name it returns."""
        context = self.workers.context
        place = context.scratch.new_file()
        name = write_table(place, kind, rows.selection.plain, rows.read(context))
        self.side_files[name] = place
        return name

    def tell(self, notice: str) -> None:
        self.workers.reporter.notice(notice)
