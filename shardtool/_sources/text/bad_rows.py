"""Malformed lines: an error by default, and a count with --skip-bad-rows."""

import threading

from shardtool._core.errors import DataError
from shardtool._core.notices import Notice

_SHOWN = 5


class Lines:
    """How many lines of some kind there were, and the first few. Threads may add to it."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[tuple[int, str]] = []
        self._adding = threading.Lock()

    def add(self, line: int, note: str) -> None:
        with self._adding:
            self.count += 1
            self._first = sorted([*self._first, (line, note)])[:_SHOWN]

    def as_notices(self, text: str) -> list[Notice]:
        shown = "; ".join(f"line {line:,}: {note}" for line, note in self._first)
        example = shown + ("; and more" if self.count > _SHOWN else "")
        return [Notice(text, count=self.count, example=example)] if self.count else []


class BadRows(Lines):
    def __init__(self, name: str, skip: bool) -> None:
        super().__init__()
        self._name, self._skip = name, skip

    def found(self, line: int, problem: str, hint: str = "") -> None:
        if not self._skip:
            raise DataError(
                f"{self._name}, line {line:,}: {problem}. {hint}--skip-bad-rows drops such lines."
            )
        self.add(line, problem)

    @property
    def notices(self) -> list[Notice]:
        return self.as_notices("skipped {bad_rows} ({examples})")
