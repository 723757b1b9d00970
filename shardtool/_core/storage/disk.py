"""The local disk, used directly: fsspec has no fsync, and costs start-up time."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from shardtool._core.errors import StorageError
from shardtool._core.storage.backend import Backend, Sink, Stat
from shardtool._core.words import MB

if TYPE_CHECKING:
    from concurrent.futures import Future

_WRITE_BEHIND, _SYNC_BEHIND = 8 * MB, 24 * MB
_MOUNTS = "/proc/self/mountinfo"
_NO_RENAME = (errno.ENOSYS, errno.ENOTSUP, errno.EXDEV)
_ABSENT = (FileNotFoundError, NotADirectoryError)


@contextmanager
def disk_errors(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot {verb} {show(path)}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += (
                " The disk is full: free some space, or move -o or --scratch, and run the same "
                "command again. Finished shards are kept."
            )
        raise StorageError(message) from error


def show(path: str) -> str:
    with suppress(OSError):
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    return path


def _stamp_of(found: os.stat_result) -> str:
    # ctime catches an edit that restored the old mtime, and the inode a twin of the file.
    inode = "" if found.st_dev in _fuse_devices() else found.st_ino
    return f"{found.st_mtime_ns}-{found.st_ctime_ns}-{inode}"


@cache
def _fuse_devices() -> set[int]:
    """A bucket that is mounted through FUSE has other inodes after each mount."""
    with suppress(OSError):
        mounts = [line.partition(b" - ") for line in Path(_MOUNTS).read_bytes().splitlines()]
        numbers = [where.split()[2] for where, _, kind in mounts if kind.startswith(b"fuse")]
        return {os.makedev(*map(int, each.split(b":"))) for each in numbers}
    return set()


def _stat_of(found: os.stat_result) -> Stat:
    if stat.S_ISDIR(found.st_mode):
        return Stat(is_folder=True)
    is_stream = not stat.S_ISREG(found.st_mode)
    return Stat(False, found.st_size, _stamp_of(found), found.st_mtime, is_stream)


class Disk(Backend):
    def show(self, path: str) -> str:
        return show(path)

    def stat(self, path: str) -> Stat | None:
        with disk_errors("read", path), suppress(*_ABSENT):
            return _stat_of(os.stat(path))
        return None

    def children(self, path: str) -> dict[str, Stat]:
        return dict(self.entries(path))

    def entries(self, path: str) -> Iterator[tuple[str, Stat]]:
        return self.entries_like(path, "*")

    def entries_like(self, path: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        with disk_errors("list", path), suppress(*_ABSENT), os.scandir(path or ".") as found:
            for entry in found:
                if pattern != "*" and not fnmatchcase(entry.name, pattern):
                    continue
                try:
                    yield entry.name, _stat_of(entry.stat())
                except OSError:  # A broken link stays in the list, so that it fails by name.
                    yield entry.name, self.stat(entry.path) or Stat(False, size=1)

    def leads_back(self, path: str) -> bool:
        if not os.path.islink(path):
            return False
        return any(os.path.samefile(path, above) for above in Path(path).absolute().parents)

    def open(self, path: str) -> BinaryIO:
        with disk_errors("read", path):
            return open(path, "rb")

    def read(self, path: str) -> bytes | None:
        with disk_errors("read", path), suppress(*_ABSENT), open(path, "rb") as file:
            return file.read()
        return None

    def read_whole(self, path: str, size: int) -> tuple[bytes, str]:
        # Few calls and no objects, as there may be millions of small files.
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                data = os.read(descriptor, size)
                while len(data) < size and (more := os.read(descriptor, size - len(data))):
                    data += more
                return data, _stamp_of(os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError:
            with disk_errors("read", path):
                raise

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        with disk_errors("read", path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                return os.pread(descriptor, stop - start, start)
            finally:
                os.close(descriptor)

    def create(self, path: str, durable: bool, expected_size: int) -> Sink:
        return _DiskSink(path, durable)

    def move(self, source: str, target: str, size: int) -> None:
        with disk_errors("write", target):
            try:
                os.replace(source, target)
            except OSError as error:
                if error.errno not in _NO_RENAME:
                    raise
                raise StorageError(
                    f"The file system of {show(target)} cannot rename a file, which a commit "
                    "needs. If it is a mounted bucket, give -o the bucket's own URL."
                ) from error

    def remove(self, path: str) -> None:
        with disk_errors("remove", path), suppress(*_ABSENT):
            os.remove(path)

    def remove_tree(self, path: str) -> None:
        with disk_errors("remove", path), suppress(*_ABSENT):
            shutil.rmtree(path)

    def remove_if_empty(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(path)

    def make_folder(self, path: str) -> None:
        with disk_errors("create the folder", path):
            os.makedirs(path, exist_ok=True)

    def sync_folder(self, path: str) -> None:
        with disk_errors("write", path):
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            except OSError as error:
                # Some mounts cannot sync a folder.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
            finally:
                os.close(folder)


def drop_cache(descriptor: int, offset: int = 0, size: int = 0) -> None:
    """Start writing out dirty pages, and give back clean ones."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


class _DiskSink(Sink):
    def __init__(self, path: str, durable: bool) -> None:
        self._path, self._durable = path, durable
        self._cached = self._unsynced = 0  # Both count bytes.
        self._syncing: Future | None = None
        with disk_errors("write", path):
            self._file = open(path, "wb")  # noqa: SIM115 - keep() or drop() closes it

    def write(self, data: Any) -> None:
        with disk_errors("write", self._path):
            size = self._file.write(data)
            if not self._durable:
                return
            self._cached, self._unsynced = self._cached + size, self._unsynced + size
            # This reuses a few pages of cache, where a large output would push the inputs out.
            if self._cached >= _WRITE_BEHIND:
                drop_cache(self._file.fileno())
                self._cached = 0
            if self._unsynced >= _SYNC_BEHIND and (not self._syncing or self._syncing.done()):
                self._sync_behind()

    def _sync_behind(self) -> None:
        """So that the last fsync need not wait for the disk's own cache."""
        # It is imported late, since it brings in logging.
        from concurrent.futures import ThreadPoolExecutor

        self._await_sync()
        self._unsynced, descriptor = 0, self._file.fileno()
        # A mounted bucket would upload the whole file again.
        if os.fstat(descriptor).st_dev in _fuse_devices():
            return
        thread = ThreadPoolExecutor(1)
        self._syncing = thread.submit(os.fsync, descriptor)
        thread.shutdown(wait=False)

    def _await_sync(self) -> None:
        """A lost write is reported once, so a later fsync would pass."""
        if self._syncing:
            self._syncing.result()

    def keep(self) -> None:
        with disk_errors("write", self._path):
            self._file.flush()
            self._await_sync()
            if self._durable:
                os.fsync(self._file.fileno())
            self._file.close()

    def drop(self) -> None:
        with suppress(OSError):
            self._await_sync()
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.remove(self._path)
