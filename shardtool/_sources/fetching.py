"""A job's first requests for its remote inputs, which are made many at a time."""

from dataclasses import replace

from shardtool._core.memory import DOWNLOAD_PART, DOWNLOADS_AT_ONCE
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import REQUESTS_AT_ONCE
from shardtool._core.storage.inside import host_of
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request

_MOST_CACHED = 2000 * MB
# A smaller file costs less as one request than its head and its footer would as two.
_SMALL = MB // 4
_MEDIUM = 8 * MB


def with_cache(files: list[InputFile], request: Request, scratch: Scratch) -> list[InputFile]:
    """Small files are fetched whole here, as far as the cache has room."""
    if scratch.is_shared or not any(map(_is_remote, files)):
        return files
    from shardtool._core.storage.downloads import Cache

    cache = Cache((scratch.folder / "downloads").path, min(_MOST_CACHED, scratch.free // 8))
    is_partial = request.columns.keep or request.columns.drop or request.reading.hdf5_group
    is_whole = not is_partial and request.limit is None
    files = [replace(f, cache=cache, is_read_whole=is_whole) if _is_remote(f) else f for f in files]
    early, room = [], cache.capacity * 3 // 4 if request.limit is None else 0
    for file in filter(_is_remote, files):
        if file.stat.size <= (_MEDIUM if is_whole else _SMALL):
            if (room := room - cache.size_of(file.stat.size)) < 0:
                break
            early.append(file)

    def fetch(file: InputFile) -> None:
        file.read_range(0, file.stat.size)

    threads, in_flight = min(len(early), REQUESTS_AT_ONCE), DOWNLOAD_PART * DOWNLOADS_AT_ONCE
    for _ in ordered_map(fetch, early, threads, lambda file: file.stat.size, in_flight):
        pass
    return files


def _is_remote(file: InputFile) -> bool:
    return not (host_of(file.place).is_local or file.spool or file.listing)
