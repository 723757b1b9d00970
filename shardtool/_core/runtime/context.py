"""What a task may use while it runs, and how it tells of its progress."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, TooHeavy
from shardtool._core.memory import MAX_ROW, PARSING_COPIES, THREAD, Budget, Share, heavy
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, format_size


class Reporter(Protocol):
    """Hears of a job's progress."""

    def step(self, name: str, *, rows: int | None = None, size: int | None = None) -> None:
        """A step begins, that will advance by so many rows or bytes where that is known."""

    def advance(self, rows: int, size: int) -> None:
        """Rows and bytes are done. May be called from any thread."""

    def notice(self, text: str) -> None: ...


class Log(Reporter):
    """For Python callers: notices go to the logger, and progress nowhere."""

    def step(self, name: str, *, rows: int | None = None, size: int | None = None) -> None:
        return

    def advance(self, rows: int, size: int) -> None:
        return

    def notice(self, text: str) -> None:
        logging.getLogger("shardtool").warning("%s", text)


@frozen
class Context(Share):
    scratch: Scratch
    advance: Callable[[int, int], None] = Log().advance
    # Where this is set, rows that are too heavy are measured here and passed over. The job is then
    # refused once, for the heaviest of all.
    too_heavy: dict[str, int] | None = None

    @classmethod
    def of(cls, budget: Budget, scratch: Scratch, processes: int = 1) -> "Context":
        memory = budget.working(processes)
        threads = max(1, min(-(-budget.workers // processes), memory // THREAD))
        return cls(threads, memory, budget, scratch)

    def shared(self, ways: int) -> "Context":
        """The context of one of several tasks that run side by side."""
        return replace(self, threads=-(-self.threads // ways), memory=self.memory // ways)

    def has_room_to_parse(self, size: int) -> bool:
        return heavy(size) * PARSING_COPIES <= self.memory

    def can_parse(self, size: int, where: str) -> bool:
        """Whether a row that takes this much, or more, may be read."""
        if self.too_heavy is None or size > MAX_ROW:
            self.check_row(size, where, size * PARSING_COPIES)
        elif not self.has_room_to_parse(size):
            self.too_heavy[where] = size
            return False
        return True

    def check_row(self, size: int, where: str, working: int) -> None:
        """Refuse a row that takes so much working memory, or that no budget can hold."""
        problem = f"{where} takes {format_size(size)} or more."
        if size > MAX_ROW:
            raise DataError(f"{problem} The limit for a row is {format_size(MAX_ROW)}.")
        if heavy(size) and working > self.whole_memory:
            least = self.budget.least_for(working) // MB
            raise TooHeavy(f"{problem} Use --max-memory {least}MB or more.", problem, size)
