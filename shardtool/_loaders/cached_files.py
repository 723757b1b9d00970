"""Remote input files whose bytes come through the disk cache."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.downloads import Cache, Download, Span
from shardtool._loaders.cache import DiskCache, Part
from shardtool._sources.files import InputFile


def with_disk_cache(
    files: list[InputFile], capacity: int, folder: str | None, tidy: bool
) -> list[InputFile]:
    keys = list(map(_key_of, files))
    if not any(keys):
        return files
    cache = DiskCache.opened(capacity, folder, frozenset(keys))
    if tidy:
        cache.tidy()
    return [
        _cached(file, key, cache) if key else file for file, key in zip(files, keys, strict=True)
    ]


def _key_of(file: InputFile) -> str:
    """It changes with the file's hash in the manifest, and with its stamp in the store.

    A file that has neither could change unseen, so it has no key and is not kept.
    """
    version = file.shard.sha256 if file.shard else "", file.stat.stamp
    if file.is_local or file.spool or file.listing or not any(version):
        return ""
    facts = file.place.address, file.stat.size, version
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _cached(file: InputFile, key: str, cache: DiskCache) -> InputFile:
    place = file.place
    store = _CachedStore(place, file.stat, key, cache, place.backend.has_content_stamps)
    return replace(file, place=_CachedPlace(place.path, place.url, place.options, store))


@frozen
class _CachedStore:
    """The back end of one file. It connects only for what the cache lacks."""

    place: Place
    stat: Stat
    key: str
    cache: DiskCache
    has_content_stamps: bool

    def __getattr__(self, name: str) -> Any:
        return getattr(self.place.backend, name)

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        size = self.stat.size
        return self.cache.read(self.key, size, start, min(stop, size), self._fetch)

    def _fetch(self, start: int, stop: int) -> bytes:
        place, stat = self.place, self.stat
        data = place.backend.read_range(place.path, start, stop, stat.stamp)
        if len(data) != stop - start:
            raise DataError(f"{place} has changed since it was opened.")
        return data


class _CachedDownload(Download):
    """What is on disk is read directly. Fetching it ahead would only add copies."""

    def __init__(self, store: _CachedStore, *settings: Any) -> None:
        backend: Any = store
        super().__init__(backend, store.place.path, *settings)
        self._disk, self._file = store.cache, (store.key, store.stat.size)
        self._latest: Part | None = None  # The next read usually starts in this part.
        store.cache.note_use(store.key)

    def expect(self, spans: Iterable[Span]) -> None:
        super().expect(span for span in spans if not self._seems_kept(*span))

    def _seems_kept(self, start: int, stop: int) -> bool:
        return all(os.path.exists(part.path) for part in self._disk.parts(*self._file, start, stop))

    def read(self, size: int = -1) -> bytes:
        start, end = self.tell(), self._file[1]
        stop, found = end if size < 0 else min(start + size, end), []
        for part in self._disk.parts(*self._file, start, stop):
            if not (self._latest and self._latest.start == part.start):
                if not part.load():
                    return super().read(size)
                self._latest = part
            found.append(self._latest.between(start, stop))
        self.seek(max(start, stop))
        return b"".join(found)


@frozen(slots=True)
class _CachedPlace(Place):
    store: Any = field(default=None, repr=False, compare=False)

    @property
    def backend(self) -> Any:
        return self.store

    @property
    def parent(self) -> Place:
        return self.store.place.parent

    def download(
        self, stat: Stat, cache: Cache | None, least: int = 0, lead: float = 0
    ) -> Download:
        return _CachedDownload(self.store, stat, cache, least, lead)
