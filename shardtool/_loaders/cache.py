"""A cache on local disk for the parts of remote files, which all processes of a user share.

A remote file has a folder here, and each of its parts a file that ends with a checksum. Nothing is
believed without that checksum, so a kill or a full disk can only cost another download.

A full cache keeps what it has, and drops only files that nobody has used since the dataset was
opened. Dropping the oldest parts would, in each epoch of a large dataset, drop those needed next.
"""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby

from isal import isal_zlib

from shardtool._core.classes import mutable
from shardtool._core.errors import StorageError, UsageError
from shardtool._core.storage.disk import disk_errors
from shardtool._core.words import parse_size

Fetch = Callable[[int, int], bytes]
PART = 1 << 20
_CHECKSUM = 4
_DISK_BLOCK = 4096
_TOTAL = "total"  # This file holds the bytes in use. Its lock guards every change to them.
_RETRY_SECONDS = 60  # A full cache is searched for files to drop only this often.


def cache_settings(
    size: int | str | None, folder: str | os.PathLike | None
) -> tuple[int, str | None] | None:
    if size is None and folder is not None:
        raise UsageError('cache_dir needs the size of the cache too, such as cache="50GB".')
    if isinstance(size, bool):
        raise UsageError(f'cache takes a size, such as "50GB", not {size}.')
    if size is None:
        return None
    parent = None if folder is None else os.path.abspath(os.path.expanduser(folder))
    return parse_size(size, "cache"), parent


@mutable
class DiskCache:
    folder: str
    capacity: int
    wanted: frozenset[str]  # These are the keys of the files that are being read.
    opened_at: float
    full_until: float = 0

    @classmethod
    def opened(cls, capacity: int, parent: str | None, wanted: frozenset[str]) -> "DiskCache":
        """It has a folder of its own, so that it never removes a file that it did not write."""
        parent = parent or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.path.join(parent, f"shardtool-{os.getuid()}")
        with disk_errors("write", folder):
            for each in (parent, folder):
                os.makedirs(each, 0o700, exist_ok=True)
            found = os.lstat(folder)
            if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
                raise StorageError(f"{folder} is not a folder of yours. Choose another cache_dir.")
            os.chmod(folder, 0o700)
        return cls(folder, capacity, wanted, time.time())

    def tidy(self) -> None:
        """Count what it holds, which a kill may have left wrong, and shrink it to its size."""
        with suppress(OSError), _locked(f"{self.folder}/{_TOTAL}") as total:
            used = self._counted()
            for _, key in sorted(self._last_uses(), key=lambda use: (use[1] in self.wanted, use)):
                if used > self.capacity:
                    used -= self._drop(key)
            _write_number(total, used)

    def parts(self, key: str, size: int, start: int, stop: int) -> list["Part"]:
        """Those that cover some bytes of the file with this key and size. None is loaded yet."""
        starts = range(start - start % PART, stop, PART)
        return [Part(f"{self.folder}/{key}", at, min(at + PART, size)) for at in starts]

    def note_use(self, key: str) -> None:
        with suppress(OSError):
            os.utime(f"{self.folder}/{key}")

    def read(self, key: str, size: int, start: int, stop: int, fetch: Fetch) -> bytes:
        parts = self.parts(key, size, start, stop)
        if missing := [part for part in parts if not part.load()]:
            self._download(missing, start, stop, fetch)
        return b"".join(part.between(start, stop) for part in parts)

    def _download(self, parts: list["Part"], start: int, stop: int, fetch: Fetch) -> None:
        with ExitStack() as locks:
            files = {}
            for part in parts:  # All readers lock in this order, so none can block another.
                with suppress(OSError):
                    os.makedirs(part.folder, 0o700, exist_ok=True)
                    file = locks.enter_context(_locked(part.path))
                    if not part.load() and self._reserve(file, part):
                        files[part.start] = file
            for is_missing, run in groupby(parts, lambda part: part.data is None):
                if is_missing:
                    _fetch_run(list(run), files, start, stop, fetch)

    def _reserve(self, file: int, part: "Part") -> bool:
        """Give the file its full size, if there is room. A file counts from then on."""
        size = part.stop - part.start + _CHECKSUM
        with _locked(f"{self.folder}/{_TOTAL}") as total:
            found = os.fstat(file)
            if not found.st_nlink:  # It was removed while this reader waited for it.
                return False
            more = _on_disk(size) - _on_disk(found.st_size)
            used = self._with_room_for(more, _read_number(total) or self._counted())
            if used + more > self.capacity:
                os.remove(part.path)
                _write_number(total, used - _on_disk(found.st_size))
                return False
            _write_number(total, used + more)
            os.ftruncate(file, size)
            return True

    def _with_room_for(self, size: int, used: int) -> int:
        """Drops the files of other datasets, the longest unused first. Returns the bytes left."""
        if used + size <= self.capacity or time.time() < self.full_until:
            return used
        for last_use, key in sorted(self._last_uses()):
            if last_use < self.opened_at and key not in self.wanted:
                used -= self._drop(key)
                if used + size <= self.capacity:
                    return used
        self.full_until = time.time() + _RETRY_SECONDS
        return used

    def _last_uses(self) -> list[tuple[float, str]]:
        with os.scandir(self.folder) as entries:
            return [(entry.stat().st_mtime, entry.name) for entry in entries if entry.is_dir()]

    def _size_of(self, key: str) -> int:
        with os.scandir(f"{self.folder}/{key}") as entries:
            return sum(_on_disk(entry.stat().st_size) for entry in entries)

    def _counted(self) -> int:
        return _DISK_BLOCK + sum(self._size_of(key) for _, key in self._last_uses())

    def _drop(self, key: str) -> int:
        size = self._size_of(key)
        shutil.rmtree(f"{self.folder}/{key}", ignore_errors=True)
        return size


@mutable(slots=True)
class Part:
    folder: str
    start: int
    stop: int
    data: memoryview | None = None

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.start}"

    def checksum(self, data: memoryview) -> bytes:
        """It covers the part's name too, so that one part cannot pass for another."""
        name = f"{os.path.basename(self.folder)}/{self.start}".encode()
        return isal_zlib.crc32(data, isal_zlib.crc32(name)).to_bytes(_CHECKSUM, "little")

    def load(self) -> bool:
        """Each call to the system gives up the GIL, so this makes as few as it can."""
        size = self.stop - self.start
        try:
            file = os.open(self.path, os.O_RDONLY)
            try:
                found = memoryview(os.read(file, size + _CHECKSUM))
            finally:
                os.close(file)
        except OSError:
            return False
        if found[size:] == self.checksum(found[:size]):
            self.data = found[:size]
        return self.data is not None

    def between(self, start: int, stop: int) -> memoryview:
        assert self.data is not None
        return self.data[max(0, start - self.start) : stop - self.start]


def _fetch_run(run: list[Part], files: dict[int, int], start: int, stop: int, fetch: Fetch) -> None:
    """Neighbours take one request. Of a part that is not kept, only the wanted bytes come."""
    kept = [files.get(part.start) for part in run]
    for part, file in zip(run, kept, strict=True):
        if file is None:
            part.start, part.stop = max(start, part.start), min(stop, part.stop)
    first = run[0].start
    data = memoryview(fetch(first, run[-1].stop))
    for part, file in zip(run, kept, strict=True):
        part.data = data[part.start - first : part.stop - first]
        if file is not None:
            with suppress(OSError):  # On a full disk, the rows still come.
                os.writev(file, [part.data, part.checksum(part.data)])


@contextmanager
def _locked(path: str) -> Iterator[int]:
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            # Closing would not be enough, since a worker that was forked meanwhile has it open.
            fcntl.flock(file, fcntl.LOCK_UN)
    finally:
        os.close(file)


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


def _read_number(file: int) -> int:
    """Zero where it is missing or damaged."""
    text = os.pread(file, 20, 0)
    return int(text) if len(text) == 20 and text.isdigit() else 0


def _write_number(file: int, number: int) -> None:
    os.pwrite(file, b"%020d" % max(0, number), 0)
