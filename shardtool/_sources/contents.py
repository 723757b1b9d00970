"""What tells an input by its content, and whether it starts with all of an earlier one."""

import hashlib
import re
from collections.abc import Iterator

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.errors import reading
from shardtool._core.memory import Budget
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB
from shardtool._dataset.digests import digest_of
from shardtool._options.reading import Reading
from shardtool._rows.references import hashed_stamps, threads_for
from shardtool._sources.discovery.listing import Listing
from shardtool._sources.files import InputFile, identified
from shardtool._sources.reader import Request

# The columns of a table of extents, which has a row for each content that a file may grow from.
DIGEST, LENGTH, LAST_BYTE = range(3)
MAY_GROW = ("csv", "jsonl", "text", "tfrecord")
_LINE = re.compile(rb"[^\r\n]*(\r\n|\r|\n)")
_HEADER_BYTES = 9 * MB


def hashed(texts: list[str]) -> np.ndarray:
    return hashed_stamps([ascii(text) for text in texts])


@frozen
class Content:
    """Its digests take in the file's partition, as the same bytes give other rows in another."""

    file: InputFile  # Its format is known, unless it is a stream.
    digest: int  # This covers the decompressed bytes.
    # This covers the bytes as they are stored, or the store's own mark for them.
    stored_digest: int
    length: int
    last_byte: int = 0
    start: tuple[int, int] | None = None  # The digest and length of the longest known start.

    @property
    def may_grow(self) -> bool:
        return self.file.format in MAY_GROW and self.file.spool is None


def content_of(file: InputFile, extents: np.ndarray, forced: str | None) -> Content:
    """`extents` must be sorted by length."""

    def marks(digests: list[str]) -> list[int]:
        return hashed([repr((digest, file.partition)) for digest in digests]).tolist()

    if file.spool:
        size, own = file.spool.drain()
        (mark,) = marks([own])
        return Content(file, mark, mark, size)
    file = identified(file, forced)
    lengths = extents[:, LENGTH].astype(np.int64)
    digest, length, last = hashlib.sha256(), 0, 0
    starts = {0: digest.hexdigest()}
    with reading(file.name, file.kind.label), file.stream() as stream:
        while data := stream.read(MB):
            # Few of the known lengths end in the right byte here, and only those need a digest.
            low, high = lengths.searchsorted([length, length + len(data)], "right")
            stops = lengths[low:high] - length
            stops = stops[np.frombuffer(data, np.uint8)[stops - 1] == extents[low:high, LAST_BYTE]]
            view, at = memoryview(data), 0
            for stop in np.unique(stops).tolist():
                digest.update(view[at:stop])
                starts[length + stop], at = digest.hexdigest(), stop
            digest.update(view[at:])
            length, last = length + len(data), data[-1]
    stored = own = digest.hexdigest()
    if file.place.backend.has_content_stamps:
        stored = file.stat.stamp
    elif file.compression and file.place.is_local:
        stored = digest_of(file.place, file.stat.size)
    known = np.array(marks(list(starts.values())), np.uint64)
    found = [
        (int(mark), at)
        for mark, at, is_known in zip(
            known, starts, np.isin(known, extents[:, DIGEST]), strict=True
        )
        if is_known and at < length
    ]
    whole, as_stored = marks([own, stored])
    return Content(file, whole, as_stored, length, last, found[-1] if found else None)


def digests_of_media(listing: Listing, rows: np.ndarray) -> np.ndarray:
    """One for each of these rows, from the bytes of all its files."""

    def files() -> Iterator[tuple[Place, int] | None]:
        for column in listing.columns:
            for batch in np.array_split(rows, len(rows) // 10_000 + 1):
                for each in column.files.select(["path", "size"]).take(batch).to_pylist():
                    yield (listing.root / each["path"], each["size"]) if each["path"] else None

    def digest(file: tuple[Place, int] | None) -> int:
        if file is None:
            return 0
        place, size = file
        if size > MB:
            return int(digest_of(place, size)[:16], 16)
        return int(
            hashlib.sha256(place.backend.read_whole(place.path, size)[0]).hexdigest()[:16], 16
        )

    def cost(file: tuple[Place, int] | None) -> int:
        return min(file[1], 16 * MB) if file else 0

    found = ordered_map(digest, files(), threads_for([listing.root]), cost, 32 * MB)
    return np.fromiter(found, np.uint64).reshape(len(listing.columns), -1).sum(axis=0)


def rows_within(file: InputFile, length: int, how: Reading) -> tuple[int, int] | None:
    """The span of the first `length` bytes that holds rows, which is empty if they hold none.

    None if the rest cannot be read without them, as when they end in the middle of a line.
    """
    if file.format not in MAY_GROW:
        return None if length else (0, 0)
    if file.format == "tfrecord":
        return 0, length
    with reading(file.name, file.kind.label), file.stream() as stream:
        head = stream.read(min(length, _HEADER_BYTES))
        last = head
        for left in range(length - len(head), 0, -MB):
            last = stream.read(min(left, MB))
        after = stream.read(2)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):  # A line of UTF-16 has no plain end.
        return None
    start = 0
    for _ in range(_lines_above_rows(file, how)):
        start = line.end() if (line := _LINE.match(head, start)) else len(head)
    if len(head) == length and not head[start:].strip():
        return 0, 0
    if last.endswith(b"\n") or not after:
        return start, length
    line = _LINE.match(after)
    return (start, length + line.end()) if line and line.start(1) == 0 else None


def _lines_above_rows(file: InputFile, how: Reading) -> int:
    if file.format != "csv":
        return 0
    context = Context.of(Budget(256 * MB, 1), Scratch())
    scanned = file.kind.reader.scan(file, Request(how, limit=1, keep_rows=False), context)
    return dict(scanned.details).get("first_data_line", 1) - 1
