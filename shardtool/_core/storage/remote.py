"""Any fsspec store, with retries for passing faults."""

import io
import os
import posixpath
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import cache
from http.client import responses
from itertools import chain, repeat
from typing import Any, BinaryIO, TypeVar

import fsspec

from shardtool._core.errors import ShardtoolError, StorageError, UsageError
from shardtool._core.storage.backend import Backend, Sink, Stat
from shardtool._core.storage.disk import Disk
from shardtool._core.storage.secrets import public_url, scrub
from shardtool._core.words import MB

T = TypeVar("T")

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 4.0)
_GIVE_UP = 25.0  # No attempt starts later than so many seconds after the first failure.
_SAFE_FOR_THREADS = {"memory", "hf", "hdfs", "webhdfs", "dbfs", "github", "lakefs"}
_STAMPS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "CRC")
_TIMES = ("mtime", "Last-Modified", "LastModified", "last_modified", "modify", "modificationTime")
_COPY_RATE = 10 * MB  # We wait for a copy that moves at least so much in a second.


class Missing(StorageError):
    """The file or folder is not there."""


class Denied(StorageError):
    """The credentials give no right to it."""


@cache
def _turns(file_system: str, process: int) -> threading.RLock:
    """fsspec may hand one file system to several of our stores, so they share this lock."""
    return threading.RLock()


class Remote(Backend):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._options, self._url = options, url
        self._down_until = 0.0
        self._connect()
        protocols = {self.fs.protocol} if isinstance(self.fs.protocol, str) else {*self.fs.protocol}
        # Archives, FTP and others read all files through one handle, so threads take turns.
        is_safe = "::" not in url and (self.fs.async_impl or protocols & _SAFE_FOR_THREADS)
        self.turn: AbstractContextManager = (
            nullcontext() if is_safe else _turns(self.fs._fs_token, os.getpid())
        )

    def _connect(self) -> None:
        self._archive = self._stat_of_archive()
        try:
            self.fs, self.root = fsspec.core.url_to_fs(self._url, **self._options)
        except Exception as error:  # fsspec's own message names the package to install.
            message = f"Cannot open {public_url(self._url)}: {error}"
            raise UsageError(self.scrubbed(message)) from None

    def _stat_of_archive(self) -> Stat | None:
        """Of the local file that a URL such as tar://a.csv::data.tar looks into."""
        _, chain, outer = self._url.rpartition("::")
        return Disk().stat(outer.removeprefix("file://")) if chain else None

    def _refresh(self) -> None:
        """An archive's index is read once, and would point into the wrong bytes of a new one."""
        with self.turn:
            self.fs.invalidate_cache()
            if self._stat_of_archive() not in (None, self._archive):
                self._connect()

    def scrubbed(self, message: str) -> str:
        return scrub(message, self._options, self._url)

    def attempt(self, verb: str, path: str, call: Callable[[], T]) -> T:
        """Run a call that is safe to repeat. Errors lose their cause, which may hold secrets."""
        # After a store has gone away, clean-up must not wait through the retries again.
        pauses = iter(() if time.monotonic() < self._down_until else _PAUSES)
        deadline = 0.0
        while True:
            try:
                with self.turn:
                    return call()
            except ShardtoolError:
                raise
            except Exception as raised:
                error = self.true_cause(raised)
                if self.is_passing(error):
                    pause = next(pauses, None)
                    deadline = deadline or time.monotonic() + _GIVE_UP
                    if pause is not None and time.monotonic() < deadline:
                        time.sleep(pause)
                        continue
                    self._down_until = time.monotonic() + 5
                kind = Denied if self.is_denied(error) else StorageError
                kind = Missing if self.is_missing(error) else kind
                message = f"Cannot {verb} {self.show(path)}: {self.explain(error)}"
                raise kind(self.scrubbed(message)) from None

    def once(self, verb: str, path: str, call: Callable[[], T]) -> T:
        """Run a call that may fail halfway, and so cannot be repeated."""
        try:
            with self.turn:
                return call()
        except Exception as error:
            raise StorageError(self.scrubbed(f"Cannot {verb} {self.show(path)}: {error}")) from None

    def true_cause(self, error: Exception) -> Exception:
        """fsspec's HTTP says that a file is missing, whatever went wrong."""
        cause = error.__cause__
        is_hidden = isinstance(error, FileNotFoundError) and "http" in self.fs.protocol
        if is_hidden and isinstance(cause, Exception) and _status(cause) not in (404, 410):
            return cause
        return error

    def is_passing(self, error: Exception) -> bool:
        if status := _status(error):
            return status >= 500 or status in (408, 429)
        return isinstance(error, ConnectionError | TimeoutError) or any(
            kind.__name__ in ("ClientConnectionError", "ClientPayloadError")
            for kind in type(error).__mro__
        )

    def is_missing(self, error: Exception) -> bool:
        return isinstance(error, FileNotFoundError)

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, PermissionError)

    def explain(self, error: Exception) -> str:
        # The error's own text has the whole URL, which may hold a secret.
        if status := _status(error):
            is_refusal = status in (401, 403)
            why = " Check the credentials, or whether the link has expired." if is_refusal else ""
            return f"the server answers {status} {responses.get(status, '')}.{why}"
        if isinstance(error, NotImplementedError):
            return "this kind of store cannot do that. Use a disk or an object store."
        return "no such file." if self.is_missing(error) else f"{error or type(error).__name__}"

    def show(self, path: str) -> str:
        return public_url(self.fs.unstrip_protocol(path))

    def stat(self, path: str) -> Stat | None:
        self._refresh()
        with suppress(Missing):
            return self._stat_of(self.attempt("read", path, lambda: self.fs.info(path)))
        return None

    def _stat_of(self, info: Mapping[str, Any]) -> Stat:
        if info["type"] == "directory":
            return Stat(is_folder=True)
        # "created" stays when a file changes, except in memory://, which makes the file anew.
        names = [*_STAMPS, *_TIMES, *(["created"] if "memory" in self.fs.protocol else [])]
        mark = next((info[name] for name in names if info.get(name)), "")
        # A store may spell the same mark one way in a listing, and another way for one file.
        stamp = str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
        # Only some web servers can seek, and none says so reliably.
        is_stream = info.get("size") is None or "http" in self.fs.protocol
        return Stat(False, info.get("size") or 0, stamp, is_stream=is_stream)

    def children(self, path: str) -> dict[str, Stat]:
        self._refresh()
        with suppress(Missing):
            found = self.attempt("list", path, lambda: self.fs.ls(path, detail=True))
            return {
                posixpath.basename(info["name"].rstrip("/")): self._stat_of(info)
                for info in found
                if info["name"].strip("/") != path.strip("/")
            }
        return {}

    def open(self, path: str) -> BinaryIO:
        file = self.attempt("read", path, lambda: self.fs.open(path, "rb", block_size=0))
        return io.BufferedReader(_RemoteStream(self, path, file))

    def read(self, path: str) -> bytes | None:
        with suppress(Missing):
            return self.attempt("read", path, lambda: self.fs.cat_file(path))
        return None

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        return self.attempt("read", path, lambda: self.fs.cat_file(path, start=start, end=stop))

    def create(self, path: str, durable: bool, expected_size: int) -> Sink:
        return _RemoteSink(self, path)

    def create_new(self, path: str, data: bytes) -> None:
        """Write a file unless it exists. Where the store can, the test and the write are one."""

        def create() -> None:
            with suppress(FileExistsError):
                if self.fs.async_impl:
                    self.fs.pipe_file(path, data, mode="create")
                else:  # There, fsspec's own mode "create" looks first, and then overwrites.
                    with self.fs.open(path, "xb") as file:
                        file.write(data)

        if self.stat(path) is not None:  # Some stores take either mode for a plain write.
            return
        try:
            self.attempt("write", path, create)
        except StorageError:  # Either it knows no such mode, or it has its own error for a clash.
            if not self.read(path):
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
            self.remove(target)  # Some stores rename only to a free name.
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

        if has_arrived():  # An older file there could not be told from the copy.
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
        with suppress(Exception), self.turn:  # Object stores have no folders.
            self.fs.rmdir(path)

    def make_folder(self, path: str) -> None:
        self.attempt("create", path, lambda: self.fs.makedirs(path, exist_ok=True))

    def sync_folder(self, path: str) -> None:
        """A remote write is durable once it is acknowledged."""


def _status(error: Exception) -> int:
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else 0


class _RemoteStream(io.RawIOBase):
    def __init__(self, remote: Remote, path: str, file: BinaryIO) -> None:
        self._remote, self._path, self._file = remote, path, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._remote.once("read", self._path, lambda: self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        with suppress(StorageError):
            self._remote.once("read", self._path, self._file.close)
        super().close()


class _RemoteSink(Sink):
    def __init__(self, remote: Remote, path: str) -> None:
        self._remote, self._path = remote, path
        self._file = remote.attempt("write", path, lambda: remote.fs.open(path, "wb"))

    def write(self, data: Any) -> None:
        self._remote.once("write", self._path, lambda: self._file.write(bytes(data)))

    def keep(self) -> None:
        self._remote.once("write", self._path, self._file.close)

    def drop(self) -> None:
        with suppress(StorageError):
            self.keep()
        with suppress(StorageError):
            self._remote.remove(self._path)
