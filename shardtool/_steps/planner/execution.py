"""What steps work with while they run, and what they leave for later steps and the manifest."""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import field
from typing import Any

from shardtool._core.classes import frozen, mutable
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._dataset.manifest import BAD
from shardtool._dataset.side_tables import write_table
from shardtool._rows.materialise import Workers
from shardtool._rows.rows import Rows
from shardtool._rows.splits import filtered


@mutable
class EmbeddedFiles:
    """The files whose bytes go into the rows."""

    stores: list[Place] = field(default_factory=list)
    digest: str = ""  # It covers the files that the rows name.
    usual_bytes: float = 0  # They add about this much to a row.
    most_bytes: int = 0


@frozen
class Execution:
    """All steps of a job fill the same containers. Only the last four fields are a step's own."""

    workers: Workers
    is_dry: bool = False
    expects_appends: bool = False
    most_bad_rows: int | None = None
    splits: dict[str, float] = field(default_factory=dict)  # Each has its expected share.
    dropped: Counter[str] = field(default_factory=lambda: Counter({BAD: 0}))
    unmatched: dict[str, int] = field(default_factory=dict)
    step_rows: list[list[int]] = field(default_factory=list)
    rejects: list[Place] | None = None  # These are JSON lines in scratch, if anybody asks for them.
    embedded: EmbeddedFiles = field(default_factory=EmbeddedFiles)
    fitted: dict[str, dict[str, Any]] = field(default_factory=dict)
    kept_keys: dict[str, list[str]] = field(default_factory=dict)
    side_files: dict[str, Place] = field(default_factory=dict)  # The keys are their final names.
    # Costly steps keep their results in this folder, which outlasts a run. Without it, in scratch.
    results: Place | None = None
    # It tells the inputs, and so many of the job's first steps, from any others.
    identity_of: Callable[[int], str] = str

    place: str = ""  # This is the step's name, with a number where it repeats.
    first_row: int = 0  # So many rows reached the step in the runs that this one appends to.
    wanted: frozenset[str] = frozenset()  # Later steps, or the shards, need these columns.
    stored_as_is: frozenset[str] = frozenset()  # No later step drops or changes these values.

    @property
    def context(self) -> Context:
        return self.workers.context

    def kept(self, rows: Rows, mask: Rows, reason: str) -> Rows:
        left = filtered(rows, mask, self.context)
        self.dropped[reason] += len(rows) - len(left)
        return left

    def keep_table(self, kind: str, rows: Rows) -> str:
        """Store the rows beside the shards, and return the file's name."""
        place = self.context.scratch.new_file()
        name = write_table(place, kind, rows.selection.plain, rows.read(self.context))
        self.side_files[name] = place
        return name

    def keep_file(self, name: str, content: bytes) -> None:
        self.side_files[name] = self.context.scratch.new_file()
        self.side_files[name].write(content, durable=False)

    def results_folder(self, layout: Any) -> Place:
        """For the step that is running. `layout` is whatever else its results depend on."""
        if self.results is None:
            return self.context.scratch.folder / uuid.uuid4().hex
        facts = [self.identity_of(len(self.step_rows) + 1), self.embedded.digest, layout]
        return self.results / hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]

    def tell(self, notice: str) -> None:
        self.workers.reporter.notice(notice)
