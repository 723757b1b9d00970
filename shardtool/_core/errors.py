"""The failures that users can expect, each with a message that stands alone."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class ShardtoolError(Exception):
    """An expected failure: bad data, a storage fault or a wrong call."""


class UsageError(ShardtoolError):
    """The call is wrong, whatever the data holds."""


class DataError(ShardtoolError):
    """An input is damaged or ambiguous, or holds what the output cannot."""


class TooHeavy(DataError):
    """A row does not fit in memory. A conversion words this again, with all that it knows."""

    def __init__(self, message: str, problem: str, size: int) -> None:
        super().__init__(message, problem, size)
        self.problem, self.size = problem, size

    def __str__(self) -> str:
        return self.args[0]


class StorageError(ShardtoolError):
    """A disk or a remote store failed."""


class Malformed(ValueError):
    """Bytes that break their format, found by code that does not know their file."""


class BadValue(ValueError):
    """One value of a batch, found by code that does not know where the batch starts."""

    def __init__(self, row: int, column: str, problem: str, hint: str = "") -> None:
        """`hint` is for the error, and is left out where the row is dropped instead."""
        super().__init__(row, column, problem, hint)
        self.row, self.column, self.problem, self.hint = row, column, problem, hint

    def at(self, where: str, row: int) -> DataError:
        column = f", column {self.column!r}" if self.column else ""
        hint = f". {self.hint}" if self.hint else ""
        return DataError(f"{where}, row {row + 1:,}{column}: {self.problem}{hint}")


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Blame a file for whatever its parser raises: libraries raise anything on damaged bytes."""
    try:
        yield
    except (ShardtoolError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise DataError(
            f"{name} is damaged, cut short or not readable as {kind}: {reason}"
        ) from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs {module}, which is not installed. "
            f"Install the extra: pip install 'shardtool[{extra}]'"
        ) from error
