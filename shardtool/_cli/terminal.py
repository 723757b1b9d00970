"""Messages and progress, on standard error. Users' text never reaches it as markup or escapes."""

import io
import json
import os
import select
import sys
import threading
from contextlib import suppress
from typing import Any, Self

from shardtool._core.words import printable

_COLOURS = {"error": 31, "notice": 33}


class _Forgiving(io.TextIOWrapper):
    """Drops text that nobody reads, so that a command still reaches its verdict.

    Rows and shards are written to `buffer`, which does raise: there a closed pipe ends the work.
    """

    def write(self, text: str) -> int:
        with suppress(BrokenPipeError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            super().flush()


def forgive_closed_pipes() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115 - the caller closed it
        encoding, by_line = old.encoding, old.line_buffering
        setattr(sys, name, _Forgiving(old.detach(), encoding, "backslashreplace", None, by_line))


def is_output_closed() -> bool:
    poll = select.poll()
    poll.register(1, 0)  # Errors are reported even where no event is asked for.
    return bool(poll.poll(0))


def say(kind: str, text: str) -> None:
    has_colour = sys.stderr.isatty() and "NO_COLOR" not in os.environ and kind in _COLOURS
    label = f"{kind}: " if kind else ""
    if has_colour:
        label = f"\x1b[1;{_COLOURS[kind]}m{kind}:\x1b[0m "
    print(label + printable(text, keep="\n"), file=sys.stderr)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


class Display:
    """A Reporter for people: a bar where there is a terminal, and notices anywhere."""

    def __init__(self, quiet: bool = False, has_bar: bool = True) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._counting = threading.Lock()
        self._rows = self._size = 0
        self._counts_rows = False
        if has_bar and not quiet and sys.stderr.isatty():
            from shardtool._cli.progress import make_bar

            self._bar = make_bar()

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def step(self, name: str, *, rows: int | None = None, size: int | None = None) -> None:
        if self._bar is not None:
            with self._counting:
                for task in self._bar.task_ids:
                    self._bar.remove_task(task)
                self._rows, self._size, self._counts_rows = 0, 0, rows is not None
                self._bar.add_task(name, total=size if rows is None else rows, rows=0, size=0)

    def advance(self, rows: int, size: int) -> None:
        if self._bar is not None:
            with self._counting:
                self._rows, self._size = self._rows + rows, self._size + size
                done = self._rows if self._counts_rows else self._size
                for task in self._bar.task_ids:
                    self._bar.update(task, completed=done, rows=self._rows, size=self._size)

    def notice(self, text: str) -> None:
        if not self._quiet:
            say("notice", text)
