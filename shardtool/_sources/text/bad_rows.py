"""Malformed lines: an error by default, and a count with --skip-bad-rows."""

import json
import threading

from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._core.storage import Place
from shardtool._rows.rejects import Rejects, check_bad_rows
from shardtool._sources.reader import Request

_SHOWN = 5


class Lines:
    """How many lines of some kind there were, and the first few. Threads may add to it."""

    def __init__(self, unit: str = "line") -> None:
        self.count, self._unit = 0, unit
        self._first: list[tuple[int, str]] = []
        self._adding = threading.Lock()

    def add(self, line: int, note: str) -> None:
        with self._adding:
            self.count += 1
            if len(self._first) < _SHOWN or line < self._first[-1][0]:
                self._first = sorted([*self._first, (line, note)])[:_SHOWN]

    @property
    def examples(self) -> str:
        shown = "; ".join(f"{self._unit} {line:,}: {note}" for line, note in self._first)
        return shown + ("; and more" if self.count > _SHOWN else "")

    def as_notices(self, text: str) -> list[Notice]:
        return [Notice(text, count=self.count, example=self.examples)] if self.count else []


class BadRows(Lines):
    def __init__(
        self, name: str, request: Request, context: Context, unit: str = "line", quiet: bool = False
    ) -> None:
        """`quiet` is for rows that will not be written. They are only counted."""
        super().__init__(unit)
        self._name, self._how, self._is_quiet = name, request.reading, quiet
        self._rejects = Rejects(context.scratch) if request.lists_rejects and not quiet else None

    def found(self, line: int, problem: str, content: object, hint: str = "") -> None:
        unit = self._unit
        if self._is_quiet:
            self.add(line, problem)
            return
        if not self._how.skip_bad_rows:
            raise DataError(
                f"{self._name}, {unit} {line:,}: {problem}. {hint}--skip-bad-rows drops "
                f"such {unit}s."
            )
        self.add(line, problem)
        if self._rejects is None:
            check_bad_rows(self.count, self._how.max_bad_rows, f"{self._name}, {self.examples}")
            return
        if isinstance(content, bytes):
            content = content.decode(errors="replace").rstrip("\r\n")
        places = {"row": line, unit: line}
        self._rejects.add(line, json.dumps(content), file=self._name, **places, reason=problem)

    @property
    def rejects(self) -> list[Place]:
        return self._rejects.files() if self._rejects else []

    @property
    def notices(self) -> list[Notice]:
        return self.as_notices("skipped {bad_rows} ({examples})")
