"""A path on any store, small enough to travel in a task."""

import io
import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.storage.backend import Backend, Sink, Stat
from shardtool._core.storage.disk import Disk
from shardtool._core.storage.patterns import matches
from shardtool._core.storage.secrets import S3_VERSION, login_in, public_url
from shardtool._core.words import MB

if TYPE_CHECKING:
    from shardtool._core.storage.downloads import Cache, Download

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]*://")
_DISK = Disk()


@lru_cache(maxsize=64)
def _connect(url: str, options: str, process: int) -> Any:
    """Keyed by process too, because a connection does not survive a fork."""
    from shardtool._core.storage.remote import Remote
    from shardtool._core.storage.s3 import S3
    from shardtool._core.storage.web import Web

    kind = {"s3": S3, "http": Web, "https": Web}.get(url.partition("://")[0], Remote)
    return kind(url, json.loads(options))


@frozen(slots=True)
class Place:
    path: str
    # The store was opened with this URL. For a disk it is empty.
    url: str = field(default="", repr=False)
    options: str = field(default="{}", repr=False)

    @classmethod
    def parse(cls, text: str | os.PathLike, options: Mapping[str, Any] | None = None) -> "Place":
        text = re.sub(r"^(file|local)://", "", os.fspath(text))
        if not text:
            raise UsageError("A path is empty. Is a variable unset?")
        if not _URL.match(text):
            return cls(os.path.abspath(os.path.expanduser(text)))
        try:
            encoded = json.dumps(dict(options or {}), sort_keys=True)
        except TypeError as error:
            raise UsageError(f"Storage options must be plain JSON values: {error}") from None
        # Each bucket has a connection of its own.
        if bucket := re.match(r"s3a?://([^/]*)/?(.*)", text):
            if login_in(text):
                raise UsageError("An s3:// URL takes no keys. Use AWS_* or --storage-option.")
            return cls(f"{bucket[1]}/{bucket[2]}".rstrip("/"), f"s3://{bucket[1]}", encoded)
        # A URL parser would take a part of such a password for the host.
        if re.search(r":(?!\d+/).*[/?#]", login_in(text)):
            raise UsageError(f"In the password of {public_url(text)}, write / ? # as %2F %3F %23.")
        return cls(_connect(text, encoded, os.getpid()).root, text, encoded)

    @property
    def backend(self) -> Backend:
        return _connect(self.url, self.options, os.getpid()) if self.url else _DISK

    @property
    def is_local(self) -> bool:
        return not self.url

    @property
    def name(self) -> str:
        if self.url.startswith("http"):
            return posixpath.basename(re.split("[?#]", self.path)[0])
        if self.url.startswith("s3:"):
            return posixpath.basename(self.path.partition(S3_VERSION)[0])
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Place":
        return replace(self, path=posixpath.dirname(self.path))

    def __truediv__(self, name: str) -> "Place":
        return replace(self, path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.backend.show(self.path)

    @property
    def address(self) -> str:
        """The same from any working folder, and without credentials."""
        return self.path if self.is_local else str(self)

    def resolved(self) -> "Place":
        return Place(os.path.realpath(self.path)) if self.is_local else self

    def holds(self, other: "Place") -> bool:
        """Whether `other` is this place or lies within it. Links are not followed."""
        same_store = self.url.partition(":")[0] == other.url.partition(":")[0]
        return same_store and f"{other.path}/".startswith(self.path.rstrip("/") + "/")

    def stat(self) -> Stat | None:
        return self.backend.stat(self.path)

    def children(self) -> dict[str, Stat]:
        return self.backend.children(self.path)

    def entries(self) -> Iterator[tuple[str, Stat]]:
        return self.backend.entries(self.path)

    def glob(self) -> dict["Place", Stat]:
        found = matches(self.backend, self.path).items()
        return {replace(self, path=os.path.abspath(p) if self.is_local else p): s for p, s in found}

    def open(self, size: int | None, read_ahead: int = 2 * MB) -> BinaryIO:
        """A file of known size can seek; any other is a stream."""
        if self.is_local or size is None:
            return self.backend.open(self.path)
        return io.BufferedReader(self.download(Stat(False, size), None, read_ahead, 1))

    def download(
        self, stat: Stat, cache: "Cache | None", least: int = 0, lead: float = 0
    ) -> "Download":
        from shardtool._core.storage.downloads import Download

        return Download(self.backend, self.path, stat, cache, least, lead)

    def read(self) -> bytes | None:
        return self.backend.read(self.path)

    def read_range(self, start: int, stop: int) -> bytes:
        return self.backend.read_range(self.path, start, stop)

    def create(self, durable: bool = True, expected_size: int = 0) -> Sink:
        return self.backend.create(self.path, durable, expected_size)

    def write(self, data: bytes, durable: bool = True) -> None:
        with self.create(durable) as sink:
            sink.write(data)

    def move_to(self, target: "Place", size: int) -> None:
        self.backend.move(self.path, target.path, size)

    def remove(self) -> None:
        self.backend.remove(self.path)

    def remove_tree(self) -> None:
        self.backend.remove_tree(self.path)

    def remove_if_empty(self) -> None:
        self.backend.remove_if_empty(self.path)

    def make_folder(self) -> None:
        self.backend.make_folder(self.path)

    def sync_folder(self) -> None:
        self.backend.sync_folder(self.path)
