"""What a costly step computes, as its worker processes see it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, MutableSequence, Sequence
from dataclasses import field
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue
from shardtool._core.words import MB

NO_ROW = -1
SKIP = "--skip-bad-rows drops such rows."
_MOST_MADE = 8 * MB


class Turns:
    """The rows of a batch, one at a time, or the first row of each run of `step` rows.

    It ends early when the results are old or large enough to be stored. `marker` is shared with
    the job, which so learns the row at which a worker hangs or dies.
    """

    def __init__(
        self,
        count: int,
        step: int = 1,
        seconds: float = math.inf,
        marker: MutableSequence[int] | None = None,
    ) -> None:
        self.step, self.taken = step, count
        self._seconds, self._marker = seconds, marker or [NO_ROW]
        self._room = _MOST_MADE if marker else math.inf

    def __iter__(self) -> Iterator[int]:
        marker, now = self._marker, time.monotonic
        deadline = now() + self._seconds
        for row in range(0, self.taken, self.step):
            if row and (self._room < 0 or now() > deadline):
                self.taken = row
                break
            marker[0] = row
            yield row
        marker[0] = NO_ROW

    def at_most(self, count: int) -> int:
        """Before the first turn: leave the rows after so many for another call, if one can come."""
        if self._room < math.inf:
            self.taken = min(self.taken, max(self.step, count - count % self.step))
        return self.taken

    def singly(self, first: int, count: int) -> Iterator[int]:
        """The rows of the present turn again, each with a timeout of its own."""
        for row in range(first, first + count):
            self._marker[0] = row
            yield row

    def made(self, size: int) -> None:
        """Count so many more bytes of results."""
        self._room -= size

    def stop_at(self, row: int) -> None:
        """For a loop that breaks off: only the rows before this one are done."""
        self.taken, self._marker[0] = row, NO_ROW


@frozen
class Outcome:
    made: pa.RecordBatch  # Without `counts`, it has a row for each that was taken, bad or not.
    bad: Sequence[BadValue] = ()
    counts: np.ndarray | None = None  # Each row that was taken made so many. A bad one made none.
    notes: Mapping[str, Any] = field(default_factory=dict)  # They are kept with it, as JSON.

    def without_bad_rows(self, taken: int) -> "Outcome":
        if self.counts is not None or not self.bad:
            return self
        is_good = np.ones(taken, bool)
        is_good[[each.row for each in self.bad]] = False
        made = self.made.filter(pa.array(is_good)) if self.made.num_columns else self.made
        return Outcome(made, self.bad, is_good.astype(np.int64), self.notes)


@frozen
class Costly:
    title: str  # The progress bar shows it.
    # It must pickle. Each worker unpickles it once, and then calls its `load`, if it has one.
    compute: Callable[[pa.RecordBatch, Turns], Outcome]
    memory: int = 0  # Each worker needs this much, beside Python, Arrow and its batch.
    batch: int = 1  # A turn has so many rows, counted from the start of their split.
    timeout: float | None = None  # A turn may take so many seconds.
    # If a setting gives `memory`, this is its name, and a worker far above it ends the job.
    memory_setting: str = ""
    # Otherwise pandas is hidden from Arrow, which would spend 0.3 s and 50 MB on importing it.
    may_use_pandas: bool = False
    subject: str = "the step"  # Messages call what computes by this name.
