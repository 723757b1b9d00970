"""Any fsspec store, with retries for passing faults."""

import posixpath
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from http.client import responses
from itertools import chain, repeat
from typing import Any, BinaryIO, TypeVar

import fsspec

from shardtool._core.errors import ShardtoolError, StorageError, UsageError
from shardtool._core.storage.backend import Backend, Sink, Stat
from shardtool._core.storage.secrets import public_url, scrub
from shardtool._core.words import MB

T = TypeVar("T")

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 4.0)
_GIVE_UP = 25.0  # seconds of failure after which no new attempt starts
# "created" is none, as it stays when a file changes; but memory:// makes a file anew.
_STAMPS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "CRC")
_TIMES = ("mtime", "Last-Modified", "LastModified", "last_modified", "modify", "modificationTime")
_COPY_RATE = 10 * MB  # the least in a second, with which a copy is waited for


class Missing(StorageError):
    """The file or folder is not there."""


class Denied(StorageError):
    """The credentials give no right to it."""


class Remote(Backend):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._options, self._url = options, url
        self._down_until = 0.0
        try:
            self.fs, self.root = fsspec.core.url_to_fs(url, **options)
        except Exception as error:  # fsspec's own message names the package to install
            raise UsageError(self.scrubbed(f"Cannot open {public_url(url)}: {error}")) from None

    def scrubbed(self, message: str) -> str:
        return scrub(message, self._options, self._url)

    def attempt(self, verb: str, path: str, call: Callable[[], T]) -> T:
        """Run a call that is safe to repeat. Errors lose their cause, which may hold secrets."""
        start = time.monotonic()
        # After a store has gone away, clean-up must not wait through the retries again.
        pauses = iter(() if start < self._down_until else _PAUSES)
        while True:
            try:
                return call()
            except ShardtoolError:
                raise
            except Exception as raised:
                error = self.true_cause(raised)
                if self.is_passing(error):
                    pause = next(pauses, None)
                    if pause is not None and time.monotonic() - start < _GIVE_UP:
                        time.sleep(pause)
                        continue
                    self._down_until = time.monotonic() + 5
                kind = Denied if self.is_denied(error) else StorageError
                kind = Missing if self.is_missing(error) else kind
                message = f"Cannot {verb} {self.show(path)}: {self.explain(error)}"
                raise kind(self.scrubbed(message)) from None

    def true_cause(self, error: Exception) -> Exception:
        """fsspec's HTTP says that a file is missing, whatever went wrong."""
        cause = error.__cause__
        is_hidden = isinstance(error, FileNotFoundError) and "http" in self.fs.protocol
        if is_hidden and isinstance(cause, Exception) and _status(cause) not in (404, 410):
            return cause
        return error

    def is_passing(self, error: Exception) -> bool:
        if status := _status(error):
            return status >= 500 or status == 429
        return isinstance(error, ConnectionError | TimeoutError) or any(
            kind.__name__ in ("ClientConnectionError", "ClientPayloadError")
            for kind in type(error).__mro__
        )

    def is_missing(self, error: Exception) -> bool:
        return isinstance(error, FileNotFoundError)

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, PermissionError)

    def explain(self, error: Exception) -> str:
        if status := _status(error):  # its own text has the whole URL
            why = " Check the credentials, or whether the link has expired." * (
                status in (401, 403)
            )
            return f"the server answers {status} {responses.get(status, '')}.{why}"
        if isinstance(error, NotImplementedError):
            return "this kind of store cannot do that. Use a disk or an object store."
        return "no such file." if self.is_missing(error) else f"{error or type(error).__name__}"

    def show(self, path: str) -> str:
        return public_url(self.fs.unstrip_protocol(path))

    def stat(self, path: str) -> Stat | None:
        self.fs.invalidate_cache()
        with suppress(Missing):
            return self._stat_of(self.attempt("read", path, lambda: self.fs.info(path)))
        return None

    def _stat_of(self, info: Mapping[str, Any]) -> Stat:
        if info["type"] == "directory":
            return Stat(is_folder=True)
        names = (*_STAMPS, *_TIMES, "created" * ("memory" in self.fs.protocol))
        mark = next((info[name] for name in names if info.get(name)), "")
        # A store may spell the same mark one way in a listing, and another way for one file.
        stamp = str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
        # Only some web servers can seek, and none says so reliably.
        is_stream = info.get("size") is None or "http" in self.fs.protocol
        return Stat(False, info.get("size") or 0, stamp, is_stream=is_stream)

    def children(self, path: str) -> dict[str, Stat]:
        self.fs.invalidate_cache()
        with suppress(Missing):
            found = self.attempt("list", path, lambda: self.fs.ls(path, detail=True))
            return {
                posixpath.basename(info["name"].rstrip("/")): self._stat_of(info)
                for info in found
                if info["name"].strip("/") != path.strip("/")
            }
        return {}

    def glob(self, pattern: str) -> dict[str, Stat]:
        with suppress(Missing):
            found = self.attempt("list", pattern, lambda: self.fs.glob(pattern, detail=True))
            return {path: self._stat_of(info) for path, info in found.items()}
        return {}

    def open(self, path: str) -> BinaryIO:
        return self.attempt("read", path, lambda: self.fs.open(path, "rb", block_size=0))

    def read(self, path: str) -> bytes | None:
        with suppress(Missing):
            return self.attempt("read", path, lambda: self.fs.cat_file(path))
        return None

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        return self.attempt("read", path, lambda: self.fs.cat_file(path, start=start, end=stop))

    def create(self, path: str, durable: bool, expected_size: int) -> Sink:
        return _RemoteSink(self, path)

    def create_new(self, path: str, data: bytes) -> None:
        """Write a file unless it exists; atomically, where the store can."""
        if self.stat(path) is None:
            self.attempt("write", path, lambda: self.fs.pipe_file(path, data))

    def move(self, source: str, target: str, size: int) -> None:
        if not self._renamed(source, target):
            if not self._copied(source, target, size):
                self._pass_through(source, target, size)
            self.remove(source)

    def _renamed(self, source: str, target: str) -> bool:
        """fsspec's own `mv` is a copy, of paths that it reads as patterns."""
        kind, plain = type(self.fs), fsspec.AbstractFileSystem
        if self.fs.async_impl or kind.mv is plain.mv:
            return False
        try:
            self.attempt("write", target, lambda: self.fs.mv(source, target))
        except StorageError:
            if not (self.stat(source) and self.stat(target)):
                raise
            self.remove(target)  # some stores rename only to a free name
            self.attempt("write", target, lambda: self.fs.mv(source, target))
        return True

    def _copied(self, source: str, target: str, size: int) -> bool:
        """Some stores only begin a copy. Its size shows when it is done."""

        def has_arrived() -> bool:
            found = self.stat(target)
            return found is not None and found.size == size

        def copy() -> bool:
            with suppress(NotImplementedError):
                self.fs.cp_file(source, target)
                return True
            return False

        if has_arrived():  # an older file, which could not be told from the copy
            self.remove(target)
        if not self.attempt("write", target, copy):
            return False
        deadline = time.monotonic() + _GIVE_UP + size / _COPY_RATE
        for pause in chain(_PAUSES, repeat(1.0)):
            if has_arrived():
                break
            if time.monotonic() > deadline:
                raise StorageError(
                    f"The store did not finish its copy to {self.show(target)}. Run again."
                )
            time.sleep(pause)
        return True

    def _pass_through(self, source: str, target: str, size: int) -> None:
        with self.create(target, True, size) as sink:
            for start in range(0, size, 8 * MB):
                sink.write(self.read_range(source, start, min(size, start + 8 * MB)))

    def remove(self, path: str) -> None:
        with suppress(Missing):
            self.attempt("remove", path, lambda: self.fs.rm_file(path))

    def remove_tree(self, path: str) -> None:
        # Not fs.rm(recursive=True), which reads brackets and stars in a path as a pattern.
        for name, found in self.children(path).items():
            (self.remove_tree if found.is_folder else self.remove)(f"{path}/{name}")
        self.remove_if_empty(path)

    def remove_if_empty(self, path: str) -> None:
        with suppress(Exception):  # object stores have no folders
            self.fs.rmdir(path)

    def make_folder(self, path: str) -> None:
        self.attempt("create", path, lambda: self.fs.makedirs(path, exist_ok=True))

    def sync_folder(self, path: str) -> None:
        """A remote write is durable once it is acknowledged."""


def _status(error: Exception) -> int:
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else 0


class _RemoteSink(Sink):
    def __init__(self, remote: Remote, path: str) -> None:
        self._remote, self._path = remote, path
        self._file = remote.attempt("write", path, lambda: remote.fs.open(path, "wb"))

    def _once(self, call: Callable[[], object]) -> None:
        """A write that failed halfway cannot be repeated; resume takes over from here."""
        try:
            call()
        except Exception as error:
            message = f"Cannot write {self._remote.show(self._path)}: {error}"
            raise StorageError(self._remote.scrubbed(message)) from None

    def write(self, data: Any) -> None:
        self._once(lambda: self._file.write(bytes(data)))

    def keep(self) -> None:
        self._once(self._file.close)

    def drop(self) -> None:
        with suppress(Exception):
            self._file.close()
        with suppress(StorageError):
            self._remote.remove(self._path)
