"""Reading a remote file so that each byte is fetched once, and before it is needed.

A file is fetched in *parts*, each with one request. A job keeps its latest parts in scratch, where
its later stages and its other processes find them. Any other reader keeps a few in memory.
"""

import hashlib
import io
import os
import threading
import uuid
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError
from shardtool._core.memory import DOWNLOAD_PART, DOWNLOADS_AT_ONCE
from shardtool._core.storage.backend import Backend, Stat
from shardtool._core.storage.disk import disk_errors

Span = tuple[int, int]
_GLIMPSE = 4096  # A shorter read is not kept, as it would cut a later request in two.
_MOST_WASTE = 0.15  # The gaps between joined spans may be this share of a request.
_PARTS_AHEAD_IN_MEMORY = 4


@frozen
class Cache:
    folder: str  # It lies on a local disk.
    capacity: int  # Each process may keep so many bytes.

    @staticmethod
    def size_of(size: int) -> int:
        """A tiny part counts for more, so that there are never very many."""
        return max(size, DOWNLOAD_PART // 64)

    def keep(self, path: str, data: bytes) -> None:
        with disk_errors("write", path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(unfinished := f"{self.folder}/{uuid.uuid4().hex}", "wb") as file:
                file.write(data)
            os.replace(unfinished, path)
        for old in _kept_in(self, os.getpid()).add(path, self.size_of(len(data))):
            with suppress(OSError):
                os.remove(old)
                os.rmdir(os.path.dirname(old))


class _Latest:
    """The latest things, up to a total size."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._size = capacity, 0
        self._things: deque[tuple[Any, int]] = deque()
        self._lock = threading.Lock()

    def add(self, thing: Any, size: int) -> list[Any]:
        """Returns those that make room for it."""
        gone = []
        with self._lock:
            while self._things and self._size + size > self.capacity:
                old, old_size = self._things.popleft()
                self._size -= old_size
                gone.append(old)
            self._things.append((thing, size))
            self._size += size
        return gone


@cache
def _kept_in(cache: Cache, process: int) -> _Latest:
    return _Latest(cache.capacity)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork."""
    return ThreadPoolExecutor(DOWNLOADS_AT_ONCE)


@mutable
class _Part:
    start: int
    stop: int
    fetching: Future | None = None
    data: bytes | None = None  # Without it, the part is in the cache.


class Download(io.RawIOBase):
    def __init__(
        self, backend: Backend, path: str, stat: Stat, cache: Cache | None, least: int, lead: float
    ) -> None:
        """`least` is the shortest request. A run of reads is led by `lead` times its length."""
        self._backend, self._path, self._stat, self._cache = backend, path, stat, cache
        self._least, self._lead, self._position = least, lead, 0
        self._parts: dict[int, _Part] = {}
        self._starts: list[int] = []
        # By the place of a part that was read, this counts how many were read in a row.
        self._runs: dict[int, int] = {}
        self._held = _Latest(2 * _PARTS_AHEAD_IN_MEMORY * DOWNLOAD_PART)
        if cache:
            name = hashlib.sha256(repr((backend.show(path), path, stat)).encode()).hexdigest()[:32]
            self._folder = f"{cache.folder}/{name}"
            self._held.capacity = cache.capacity
            self._find_parts()

    def _find_parts(self) -> None:
        """Two processes may have cut the same bytes in two ways, and only one way is taken."""
        end = 0
        with suppress(FileNotFoundError):
            spans = (tuple(map(int, name.split("-"))) for name in os.listdir(self._folder))
            for start, stop in sorted(spans):
                if start >= end:
                    self._add(_Part(start, end := stop))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._stat.size)[whence]
        return self._position

    def close(self) -> None:
        """Parts that are on their way are awaited, or the next reader would ask for them again."""
        running = [
            p.fetching for p in self._parts.values() if p.fetching and not p.fetching.cancel()
        ]
        self._parts, self._starts = {}, []
        if self._cache:
            wait(running, timeout=3)
        super().close()

    def expect(self, spans: Iterable[Span]) -> None:
        """Start to fetch these. Those of the call before are still kept."""
        joined = list(_joined(sorted(spans)))
        size = sum(stop - start for start, stop in joined)
        self._held.capacity = max(self._held.capacity, 2 * size + DOWNLOAD_PART)
        for start, stop in joined:
            self._cover(start, stop)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._stat.size
        stop = end if size < 0 else min(start + size, end)
        if stop <= start:
            return b""
        self._position = stop
        if next(self._gaps(start, stop), None):
            if max(stop - start, self._least) < min(_GLIMPSE, end):
                return self._fetched(start, stop)
            parts = [
                p for p in self._cover(start, max(stop, start + self._least)) if p.start < stop
            ]
        else:
            parts = self._cover(start, stop)
        self._lead_on(start, stop)
        return b"".join([self._taken(p, max(start, p.start), min(stop, p.stop)) for p in parts])

    def _lead_on(self, start: int, stop: int) -> None:
        for at in range(start // DOWNLOAD_PART, (stop - 1) // DOWNLOAD_PART + 1):
            if self._lead and at not in self._runs:
                self._runs[at] = run = self._runs.pop(at - 1, -1) + 1
                most = DOWNLOADS_AT_ONCE if self._cache else _PARTS_AHEAD_IN_MEMORY
                if ahead := min(most, int(run * self._lead)):
                    self._cover(stop, (at + 1 + ahead) * DOWNLOAD_PART)

    def _add(self, part: _Part) -> None:
        insort(self._starts, part.start)
        self._parts[part.start] = part

    def _overlapping(self, start: int, stop: int) -> Iterator[_Part]:
        for at in range(max(0, bisect_right(self._starts, start) - 1), len(self._starts)):
            part = self._parts[self._starts[at]]
            if part.start >= stop:
                return
            if part.stop > start:
                yield part

    def _gaps(self, start: int, stop: int) -> Iterator[Span]:
        for part in self._overlapping(start, stop):
            if part.start > start:
                yield start, part.start
            start = part.stop
        if start < stop:
            yield start, stop

    def _cover(self, start: int, stop: int) -> list[_Part]:
        stop, gone = min(stop, self._stat.size), []
        for low, high in list(self._gaps(start, stop)):
            count = -(-(high - low) // DOWNLOAD_PART)
            for span in pairwise(low + (high - low) * n // count for n in range(count + 1)):
                self._add(part := _Part(*span))
                part.fetching = _pool(os.getpid()).submit(self._fetch, part)
                gone += self._held.add(part.start, part.stop - part.start)
        parts = list(self._overlapping(start, stop))
        for old in gone:
            self._starts.remove(old)
            del self._parts[old]
        return parts

    def _fetched(self, start: int, stop: int) -> bytes:
        data = self._backend.read_range(self._path, start, stop, self._stat.stamp)
        if len(data) != stop - start:
            raise DataError(f"{self._backend.show(self._path)} has changed since it was opened.")
        return data

    def _file_of(self, part: _Part) -> str:
        return f"{self._folder}/{part.start}-{part.stop}"

    def _fetch(self, part: _Part) -> None:
        data = self._fetched(part.start, part.stop)
        if self._cache:
            self._cache.keep(self._file_of(part), data)
        else:
            part.data = data

    def _taken(self, part: _Part, start: int, stop: int) -> Any:
        if part.fetching:
            # One that still waits for a thread is fetched by this one.
            self._fetch(part) if part.fetching.cancel() else part.fetching.result()
            part.fetching = None
        if part.data is None:
            with suppress(FileNotFoundError), open(self._file_of(part), "rb", buffering=0) as file:
                return os.pread(file.fileno(), stop - start, start - part.start)
            self._fetch(part)  # It was dropped to make room for later ones.
            return self._taken(part, start, stop)
        return memoryview(part.data)[start - part.start : stop - part.start]


def _joined(spans: list[Span]) -> Iterator[Span]:
    """A request costs more than a small gap does."""
    if not spans:
        return
    (low, high), wasted = spans[0], 0
    for start, stop in spans[1:]:
        gap = max(0, start - high)
        if wasted + gap <= _MOST_WASTE * (stop - low) and gap < DOWNLOAD_PART:
            high, wasted = max(high, stop), wasted + gap
        else:
            yield low, high
            low, high, wasted = start, stop, 0
    yield low, high
