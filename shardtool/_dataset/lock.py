"""One job at a time in an output folder, where a killed job never blocks the next."""

import errno
import fcntl
import hashlib
import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from shardtool._core.errors import StorageError
from shardtool._core.storage import Place
from shardtool._core.storage.disk import disk_errors

LOCK = "lock"
HEARTBEAT = 3.0
LEASE = 30.0  # After so many seconds without a heartbeat, a job on another machine counts as dead.


class Lock(Protocol):
    def check(self) -> None:
        """Raise if another job has taken over."""

    def release(self) -> None: ...


def acquire(work: Place) -> Lock:
    return _FileLock(work) if work.is_local else _Lease(work / LOCK)


def _busy(work: Place) -> StorageError:
    return StorageError(
        f"Another shardtool job is writing to {work.parent}. Wait for it, or choose another -o."
    )


class _FileLock:
    def __init__(self, work: Place) -> None:
        self._work, self._path = work, (work / LOCK).path
        while not self._try():
            pass

    def _try(self) -> bool:
        """False where the last holder removed the file meanwhile."""
        self._work.make_folder()
        with disk_errors("write", self._path), suppress(FileNotFoundError):
            self._file = open(self._path, "ab")  # noqa: SIM115 - held until release()
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise _busy(self._work) from None
            except OSError as error:  # Some network file systems have no locks.
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                    raise
            return self._is_current()
        return False

    def _is_current(self) -> bool:
        return os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._path))

    def check(self) -> None:
        if not (os.path.exists(self._path) and self._is_current()):
            raise StorageError(f"{self._work} was removed while this job was writing to it.")

    def release(self) -> None:
        with self._file, suppress(OSError):
            if self._is_current():
                os.remove(self._path)


class _Lease:
    """A file that is created only if absent, and rewritten as a sign of life."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._mine = {"token": uuid.uuid4().hex, "machine": _machine(), "process": os.getpid()}
        self._released = threading.Event()
        place.parent.make_folder()
        backend: Any = place.backend
        for _ in range(5):
            backend.create_new(place.path, json.dumps(self._mine).encode())
            holder = self._holder()
            if holder.get("token") == self._mine["token"]:
                self._beating = threading.Thread(target=self._beat, daemon=True)
                self._beating.start()
                return
            if holder and self._has_ended(holder):
                place.remove()
        raise _busy(place.parent)

    def _holder(self) -> dict[str, Any]:
        """Empty if there is none. A job that was killed as it began may leave an empty file."""
        if (content := self._place.read()) is None:
            return {}
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            return {"token": "unreadable"}

    def _has_ended(self, holder: dict[str, Any]) -> bool:
        if holder.get("machine") == self._mine["machine"] and not _is_running(holder["process"]):
            return self._holder() == holder
        deadline = time.monotonic() + LEASE
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT / 6)
            if (now := self._holder()) != holder:
                if now:
                    raise _busy(self._place.parent)
                return False
        return True

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with suppress(StorageError):
                self.check()
                self._place.write(json.dumps(self._mine | {"beat": time.time()}).encode())

    def check(self) -> None:
        if self._holder().get("token") != self._mine["token"]:
            raise _busy(self._place.parent)

    def release(self) -> None:
        self._released.set()
        self._beating.join(5)
        with suppress(StorageError):
            self.check()
            self._place.remove()


def _machine() -> str:
    """Equal for two processes only if they can see each other's process ids."""
    names = [socket.gethostname()]
    with suppress(OSError):
        names += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        names += [os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError):  # A process may have been killed, and not yet reaped.
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return True
