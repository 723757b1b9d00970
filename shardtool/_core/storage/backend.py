"""What a store must offer. Every failure leaves a back end as a StorageError."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import TracebackType
from typing import Any, BinaryIO, Self

from shardtool._core.classes import frozen

# This limits the requests that carry no data, and mostly wait for a remote store.
REQUESTS_AT_ONCE = 64


@frozen(slots=True)
class Stat:
    is_folder: bool
    size: int = 0
    stamp: str = ""  # It changes whenever the content may have.
    modified: float = 0.0
    is_stream: bool = False  # A stream can be read only once, from its start.


class Sink(ABC):
    """A file being written. It is kept if its `with` block ends well, and dropped if not."""

    @abstractmethod
    def write(self, data: Any) -> None: ...

    @abstractmethod
    def keep(self) -> None: ...

    @abstractmethod
    def drop(self) -> None:
        """Never raises: it runs while another error is on its way to the user."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None:
            self.drop()
            return
        try:
            self.keep()
        except BaseException:
            self.drop()
            raise


class Backend(ABC):
    has_content_stamps = False  # If so, two files with one stamp have the same bytes.

    @abstractmethod
    def show(self, path: str) -> str:
        """The path for messages, without credentials."""

    @abstractmethod
    def stat(self, path: str) -> Stat | None: ...

    @abstractmethod
    def children(self, path: str) -> dict[str, Stat]:
        """By name. Empty where the folder is missing."""

    def wildcard_in(self, pattern: str) -> int:
        """Where the first one is, or -1."""
        return found.start() if (found := re.search(r"[*?\[]", pattern)) else -1

    def entries_like(self, path: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        """`entries`, less any that the store can cheaply tell do not match."""
        return self.entries(path)

    def descendants(self, path: str, with_hidden: bool) -> Iterator[tuple[str, Stat]]:
        """All that lies below a folder, by its path from there. Hidden folders may be left out."""
        for name, found in self.children(path).items():
            if with_hidden or not name.startswith("."):
                yield name, found
                if found.is_folder and not self.leads_back(inner := posixpath.join(path, name)):
                    below = self.descendants(inner, with_hidden)
                    yield from ((f"{name}/{rest}", stat) for rest, stat in below)

    def leads_back(self, path: str) -> bool:
        """Whether it is a link to a folder that its own path goes through."""
        return False

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A remote file comes as a stream. downloads.py has one that can seek."""

    @abstractmethod
    def read(self, path: str) -> bytes | None: ...

    def read_whole(self, path: str, size: int) -> tuple[bytes, str]:
        """A file that had this size, and its stamp afterwards. Both are empty if it is gone."""
        data, found = self.read(path), self.stat(path)
        return data or b"", found.stamp if found else ""

    def entries(self, path: str) -> Iterator[tuple[str, Stat]]:
        """`children` one at a time, for a folder that may have millions."""
        return iter(self.children(path).items())

    @abstractmethod
    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        """With `has_content_stamps`, it raises DataError if the file no longer has this stamp."""

    @abstractmethod
    def create(self, path: str, durable: bool, expected_size: int) -> Sink: ...

    @abstractmethod
    def move(self, source: str, target: str, size: int) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def remove_tree(self, path: str) -> None: ...

    @abstractmethod
    def remove_if_empty(self, path: str) -> None:
        """Never raises."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def sync_folder(self, path: str) -> None:
        """Make the moves and removals in a folder survive a power cut."""
