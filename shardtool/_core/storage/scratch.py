"""Temporary space for staged rows: made on first use, and swept even after a kill."""

import fcntl
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardtool._core.errors import StorageError
from shardtool._core.storage import Place
from shardtool._core.storage.disk import disk_errors
from shardtool._core.words import format_size

# Release 0.2 sweeps "shardtool-scratch-*" by another lock, so no folder of ours may match that.
_PREFIX = "shardtool-tmp-"
_LOCK = ".lock"


class Scratch:
    """A folder of our own. A copy in another process uses it and does not own it."""

    def __init__(self, parent: Place | None = None, folder: Place | None = None) -> None:
        """A private folder will be made in the local `parent`, unless `folder` is given."""
        self._parent, self._folder = parent, folder
        self.is_shared = folder is not None
        self._making = threading.Lock()
        self._release: weakref.finalize | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (None, self.folder)

    @property
    def parent(self) -> Place:
        return self._parent or (self._folder.parent if self._folder else default_parent())

    @property
    def folder(self) -> Place:
        with self._making:
            if self._folder is None:
                self.sweep()
                self._folder = self._make()
            return self._folder

    def _make(self) -> Place:
        parent = self.parent
        with disk_errors("use the --scratch folder", parent.path):
            os.makedirs(parent.path, exist_ok=True)
            while True:
                path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent.path)
                # Another job may sweep the folder away before it is locked.
                with suppress(FileNotFoundError):
                    lock = _open_lock(path)
                    with suppress(OSError):
                        fcntl.flock(lock, fcntl.LOCK_EX)
                    if _is_current(lock, path):
                        break
                    os.close(lock)
        self._release = weakref.finalize(self, _remove, path, lock, os.getpid())
        return Place(path)

    def sweep(self) -> None:
        """Remove the folders of killed jobs: nobody holds their lock."""
        for path in Path(self.parent.path).glob(f"{_PREFIX}*") if self.parent.is_local else ():
            if path.is_symlink():
                continue
            with suppress(OSError):
                lock = _open_lock(str(path))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    os.close(lock)
                else:
                    _remove(str(path), lock, os.getpid())

    def local_folder(self) -> str:
        """For unnamed files, which no other machine needs to see."""
        folder = (self.parent if self.parent.is_local else default_parent()).path
        with disk_errors("use the --scratch folder", folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    def new_file(self) -> Place:
        return self.folder / uuid.uuid4().hex

    @property
    def free(self) -> int:
        return _free_space(self.folder.path)

    def require(self, size: int, purpose: str) -> None:
        if size and self.folder.is_local and size > (free := self.free):
            raise StorageError(
                f"Not enough scratch space: {purpose} needs about {format_size(size)}, and "
                f"{self.parent} has {format_size(free)} free. Choose a larger disk with --scratch."
            )

    def close(self) -> None:
        if self._release:
            self._release()


def _free_space(path: str) -> int:
    return shutil.disk_usage(path).free


def _open_lock(folder: str) -> int:
    """On NFS, other machines see the lock of a file that is open to write, but not a folder's."""
    return os.open(f"{folder}/{_LOCK}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _is_current(lock: int, folder: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(lock), os.stat(f"{folder}/{_LOCK}"))
    return False


def _remove(path: str, lock: int, owner: int) -> None:
    if os.getpid() != owner:  # A forked loader worker must leave its parent's files alone.
        return
    shutil.rmtree(path, ignore_errors=True)
    os.close(lock)
    with suppress(OSError):  # NFS keeps an open file in its folder until it is closed.
        os.rmdir(path)


def default_parent() -> Place:
    """The usual temporary folder, unless that is a tmpfs, which would spend memory."""
    usual = tempfile.gettempdir()
    for path in (usual, "/var/tmp"):
        if os.access(path, os.W_OK) and not _is_memory(os.path.realpath(path)):
            return Place(path)
    return Place(usual)


def _is_memory(path: str) -> bool:
    kind = ""
    with suppress(OSError):
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
        for point, point_kind in sorted(mounts, key=lambda mount: len(mount[0])):
            if Place(point).holds(Place(path)):
                kind = point_kind
    return kind in ("tmpfs", "ramfs")
