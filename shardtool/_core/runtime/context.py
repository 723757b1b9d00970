"""What a task may use while it runs, and how it tells of its progress."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from shardtool._core.errors import DataError
from shardtool._core.memory import PROCESS_MEMORY, THREAD_MEMORY, Budget, least_budget
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, format_size

MAX_ROW_BYTES = 1000 * MB  # half of what protobuf and Arrow's 32-bit offsets can address
ROW_COPIES = 6  # of one row, alive at once between the reader and the sink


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


@dataclass(frozen=True)
class Context:
    threads: int
    memory: int
    scratch: Scratch
    advance: Callable[[int, int], None] = Log().advance
    overhead: int = PROCESS_MEMORY
    whole_memory: int = 0  # before it was shared out among tasks

    @classmethod
    def of(cls, budget: Budget, scratch: Scratch, processes: int = 1) -> "Context":
        memory = budget.working(processes)
        threads = max(1, min(-(-budget.workers // processes), memory // THREAD_MEMORY))
        overhead = budget.overhead + budget.lists
        return cls(threads, memory, scratch, overhead=overhead, whole_memory=budget.working())

    def shared(self, ways: int) -> "Context":
        """The context of one of several tasks that run side by side."""
        return replace(self, threads=-(-self.threads // ways), memory=self.memory // ways)

    @property
    def read_threads(self) -> int:
        """For a reader that decodes in parallel, at many times the size of its batches."""
        return max(1, min(self.threads, 4, self.memory // (160 * MB)))

    @property
    def batch_bytes(self) -> int:
        return max(MB // 2, min(4 * MB, self.memory // 40))

    def check_row(self, size: int, where: str, hint: str = "") -> None:
        """Refuse a row that would break the budget, or that no budget can hold."""
        if size > MAX_ROW_BYTES:
            advice = f"The limit for a row is {format_size(MAX_ROW_BYTES)}."
        elif size * ROW_COPIES > self.whole_memory:
            least = least_budget(size * ROW_COPIES, self.overhead) // MB
            advice = f"A row of that size needs --max-memory {least}MB or more."
        else:
            return
        raise DataError(f"{where} takes {format_size(size)} or more. {hint}{advice}")
