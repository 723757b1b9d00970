"""An archive as a store that can only be read. Each path in it starts with the archive's own."""

import os
import posixpath
import shutil
import threading
import uuid
import zlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, BinaryIO, NoReturn

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, Malformed, StorageError, reading
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.backend import Backend
from shardtool._core.storage.disk import disk_errors
from shardtool._core.storage.inside import Inside
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB
from shardtool._sources.archives import zips
from shardtool._sources.archives.index import FOLDER, Entry, Index

INDEX, COPY = "index", "content"


@frozen
class Archive:
    place: Place
    stat: Stat
    is_zip: bool
    is_copied: bool  # It could not be read in place, so its content is in scratch.
    # The start of the names of its files in scratch: on the machine that listed it, and for others.
    own: str
    shared: Place | None = None


@frozen(slots=True)
class Member(Inside):
    archive: Archive | None = None

    @classmethod
    def top_of(cls, archive: Archive) -> "Member":
        return cls(archive.place.path, "archive://", archive=archive)

    @property
    def backend(self) -> Backend:
        assert self.archive
        return _store_of(self.archive, os.getpid())

    @property
    def container(self) -> Place:
        assert self.archive
        return self.archive.place


@lru_cache(maxsize=32)
def _store_of(archive: Archive, process: int) -> "_Store":
    """Keyed by process too, because a connection to the index does not survive a fork."""
    return _Store(archive)


class _Store(Backend):
    has_content_stamps = True

    def __init__(self, archive: Archive) -> None:
        self._archive, self._unpacking = archive, threading.RLock()

    @cached_property
    def _own(self) -> str:
        """Another machine fetches the index, and unpacks into a scratch folder of its own."""
        archive = self._archive
        if archive.shared is None or os.path.exists(archive.own + INDEX):
            return archive.own
        self._scratch = Scratch()
        own = self._scratch.new_file().path
        with self._shared(INDEX).open(None) as source, Place(own + INDEX).create(False) as sink:
            shutil.copyfileobj(source, sink, MB)
        return own

    @cached_property
    def _index(self) -> Index:
        with self._unpacking:
            return Index(self._own + INDEX)

    def _shared(self, name: str) -> Place:
        shared = self._archive.shared
        assert shared
        return shared.parent / (shared.name + name)

    def _inner(self, path: str) -> str | None:
        top = self._archive.place.path
        return path[len(top) + 1 :] if f"{path}/".startswith(f"{top}/") else None

    def _find(self, path: str) -> Entry | None:
        inner = self._inner(path)
        return None if inner is None else self._index.find(inner.rstrip("/"))

    def _file(self, path: str) -> Entry | None:
        entry = self._find(path)
        return entry if entry and entry.method != FOLDER else None

    def show(self, path: str) -> str:
        inner = self._inner(path)
        return path if inner is None else f"{self._archive.place.address}/{inner}".rstrip("/")

    def stat(self, path: str) -> Stat | None:
        entry = self._find(path)
        return entry.stat if entry else None

    def children(self, path: str) -> dict[str, Stat]:
        return dict(self.entries(path))

    def entries(self, path: str) -> Iterator[tuple[str, Stat]]:
        if (inner := self._inner(path)) is not None:
            yield from ((name, each.stat) for name, each in self._index.inside(inner.rstrip("/")))

    def glob(self, pattern: str) -> dict[str, Stat]:
        parts = (self._inner(pattern) or "").split("/")
        return dict(self._matches(self._archive.place.path, parts))

    def _matches(self, folder: str, parts: list[str]) -> Iterator[tuple[str, Stat]]:
        part, *rest = parts
        if part == "**":
            yield from self._matches(folder, rest or ["*"])
        for name, found in self.entries(folder):
            path = posixpath.join(folder, name)
            if not fnmatchcase(name, part) or name == "__MACOSX":
                continue
            if found.is_folder and (rest or part == "**"):
                yield from self._matches(path, parts if part == "**" else rest)
            elif not rest:
                yield path, found

    def _stored(self, start: int, stop: int) -> bytes:
        """Bytes of the archive, or of its copy."""
        archive = self._archive
        if archive.is_copied:
            is_here = self._own == archive.own
            copy = Place(archive.own + COPY) if is_here else self._shared(COPY)
            return copy.read_range(start, stop)
        place, stop = archive.place, min(stop, archive.stat.size)
        return place.backend.read_range(place.path, start, stop, archive.stat.stamp)

    def _check_unchanged(self) -> None:
        archive = self._archive
        if archive.place.is_local and not archive.is_copied:  # noqa: SIM102
            if archive.place.stat() != archive.stat:
                raise DataError(f"{archive.place} changed while it was being read. Run again.")

    def _content(self, entry: Entry) -> bytes:
        if self._archive.is_zip:
            return b"".join(zips.content(entry, self._stored))
        data = self._stored(entry.start, entry.start + entry.size) if entry.size else b""
        if zlib.crc32(data) != entry.crc:
            raise Malformed("it fails its checksum")
        return data

    def read(self, path: str) -> bytes | None:
        data, stamp = self.read_whole(path, 0)
        return data if stamp else None

    def read_whole(self, path: str, size: int) -> tuple[bytes, str]:
        if (entry := self._file(path)) is None:
            return b"", ""
        try:
            return self._content(entry), entry.stat.stamp
        except Exception:
            self._check_unchanged()
            with reading(self.show(path), "a member of an archive"):
                raise

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        entry = self._file(path)
        if entry is None:
            raise StorageError(f"Cannot read {self.show(path)}: no such file.")
        stop = min(stop, entry.size)
        if stop <= start:
            return b""
        if self._archive.is_zip and entry.size <= MB // 4:
            return self.read_whole(path, entry.size)[0][start:stop]
        if self._archive.is_zip:
            return self._unpacked(path, entry).read_range(start, stop)
        data = self._stored(entry.start + start, entry.start + stop)
        self._check_unchanged()
        return data

    def _unpacked(self, path: str, entry: Entry) -> Place:
        """A zip's member can neither seek nor be checked in part, so it is copied once."""
        place = Place(f"{self._own}{entry.start}")
        with self._unpacking:
            if not os.path.exists(place.path):
                Scratch(folder=place.parent).require(entry.size, f"inflating {self.show(path)}")
                unfinished = place.parent / uuid.uuid4().hex
                with (
                    reading(self.show(path), "a member of an archive"),
                    unfinished.create(durable=False) as sink,
                ):
                    for data in zips.content(entry, self._stored):
                        sink.write(data)
                with disk_errors("write", place.path):
                    os.replace(unfinished.path, place.path)
        return place

    def open(self, path: str) -> BinaryIO:
        found = self.stat(path)
        member = Member(path, "archive://", archive=self._archive)
        return member.open(found.size if found else 1)

    def _refuse_to_write(self, path: str, *_: Any) -> NoReturn:
        raise StorageError(f"Cannot write {self.show(path)}: it is inside an archive.")

    create = move = remove = remove_tree = _refuse_to_write  # type: ignore[assignment]
    remove_if_empty = make_folder = sync_folder = _refuse_to_write
