"""One input file, and how its format is told."""

import io
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, BinaryIO

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError, reading
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB
from shardtool._dataset.manifest import Shard
from shardtool._formats.header import Header
from shardtool._formats.stream import skip
from shardtool._options.values import check_choice
from shardtool._sources import compression
from shardtool._sources.registry import (
    HEAD,
    INPUT_FORMATS,
    InputFormat,
    format_by_content,
    format_by_name,
    format_of_text,
)
from shardtool._sources.spool import Spool

if TYPE_CHECKING:
    from shardtool._core.storage.downloads import Cache
    from shardtool._sources.discovery.listing import Listing

_SMALL = MB
_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1B)])
_OTHERS = {
    rb"MATLAB 5": "a MATLAB file older than 7.3. Save it with -v7.3",
    rb"CDF[\x01\x02\x05]": "NetCDF-3. Convert it with nccopy -k nc4",
    rb"\x0e\x03\x13\x01": "HDF4. Convert it with h4toh5",
    rb"\xd0\xcf\x11\xe0": "an old Excel file. Save it as CSV",
    rb"\x80[\x02-\x05]": "a pickle, which is never run",
    rb"FEA1": "Feather's first version. Save it again with pyarrow.feather",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with git lfs pull",
    rb"(?i)\s*<(!doctype html|html|\?xml)": "a web page or XML, perhaps from a failed download",
}


@frozen(slots=True)
class InputFile:
    name: str  # Messages call it so.
    place: Place
    stat: Stat
    format: str = ""
    compression: str | None = None
    # These keys and values come from Hive folders.
    partition: tuple[tuple[str, str | None], ...] = ()
    shard: Shard | None = None  # This is its entry, where a manifest lists it.
    header: Header | None = None  # This is what that manifest says of it.
    in_folders: tuple[str, ...] = ()  # Only its folders hold these columns of the header.
    spool: Spool | None = field(default=None, compare=False)
    is_copy: bool = False  # If so, it is a stream's copy in scratch.
    read_ahead: int = 2 * MB  # No request to a remote store is shorter.
    cache: "Cache | None" = None  # A job keeps what it has downloaded there.
    is_read_whole: bool = False  # This is as far as the options tell.
    relative: str = ""  # This is its path from the input that holds it.
    split: str | None = None  # It comes from --split-input, or from the folder's own records.
    # Only a folder of media has one.
    listing: "Listing | None" = field(default=None, compare=False)
    # Of a file that has grown: the bytes of its content whose rows an earlier append took.
    held_span: tuple[int, int] | None = None

    @property
    def kind(self) -> InputFormat:
        return INPUT_FORMATS[self.format]

    @property
    def dataset(self) -> Place:
        """The folder of its manifest, or else its own."""
        folder = self.place.parent
        for _ in range(self.shard.path.count("/") if self.shard else 0):
            folder = folder.parent
        return folder

    @property
    def is_local(self) -> bool:
        return self.place.is_local

    @property
    def is_plain(self) -> bool:
        """Neither compressed nor a stream, so its content can seek and has a known size."""
        return not (self.compression or self.held_span) and self.spool is None

    @property
    def is_worth_reading_twice(self) -> bool:
        """Rather than staging its rows."""
        return self.format == "csv" and self.is_local and self.is_plain and self.stat.size > _SMALL

    def open(self, read_ahead: int | None = None, in_order: bool = False) -> BinaryIO:
        if self.spool:
            return self.spool.open()
        if self.place.is_local:
            return self.place.open(self.stat.size)
        least = self.read_ahead if read_ahead is None else min(read_ahead, self.read_ahead)
        lead = 2 if in_order or self.is_read_whole else 0.25
        return io.BufferedReader(self.place.download(self.stat, self.cache, least, lead))

    @contextmanager
    def stream(self, read_ahead: int | None = None) -> Iterator[BinaryIO]:
        """The content, decompressed, and without what an earlier append took."""
        with self.open(read_ahead, in_order=True) as raw:
            content = compression.inflated(raw, self.compression)
            yield (
                io.BufferedReader(_Without(content, *self.held_span)) if self.held_span else content
            )

    def read_range(self, start: int, stop: int) -> bytes:
        if self.place.is_local:
            return self.place.read_range(start, stop)
        with self.place.download(self.stat, self.cache) as file:
            file.seek(start)
            return file.read(stop - start)

    @property
    def is_tiny(self) -> bool:
        """If so, reading it again takes less time than a thread or a file in scratch would."""
        return self.is_local and self.is_plain and not self.listing and self.stat.size <= 1 << 16

    @property
    def reads_at_once(self) -> int:
        """Of a few megabytes each, so that a remote store's latency is hidden."""
        return 1 if self.place.is_local else 3

    def is_unchanged(self) -> bool:
        def is_same(now: Stat | None) -> bool:
            return now is not None and (now.size, now.stamp) == (self.stat.size, self.stat.stamp)

        # Some stores give one kind of stamp in a listing, and another for one file.
        place = self.place
        return is_same(place.stat()) or (
            not place.is_local and is_same(place.parent.children().get(place.name))
        )

    def check_unchanged(self) -> None:
        """For a job that has read it, and is about to publish."""
        if not self.is_unchanged():
            raise DataError(
                f"{self.name} changed while it was being read, so nothing was published. "
                "Run the command again once it is complete."
            )

    def fingerprint(self, may_read_all: bool) -> list[Any]:
        """What tells this file from any other, or from itself after a change."""
        if self.spool is None:
            # Without a stamp, the file may always have changed.
            stamp = self.stat.stamp or uuid.uuid4().hex
            return [self.place.name, self.stat.size, stamp, self.partition]
        # A stream may have no end, and then it can be like no other.
        return [*self.spool.drain()] if may_read_all else [uuid.uuid4().hex]

    def seekable(self, scratch: Scratch) -> "InputFile":
        """Its content as a plain file, which is a copy in scratch unless it is one already."""
        if not self.compression:
            return self.copied()
        place, size = scratch.new_file(), 0
        with self.stream() as stream, place.create(durable=False) as sink:
            while data := stream.read(MB):
                sink.write(data)
                size += len(data)
        plain = replace(self, place=place, stat=Stat(False, size), compression=None)
        return replace(plain, spool=None, is_copy=True)

    def copied(self) -> "InputFile":
        """A stream as a file in scratch, which can seek and travel in a task."""
        if self.spool is None:
            return self
        stat = Stat(False, *self.spool.drain())
        return replace(self, place=self.spool.to_file(), stat=stat, spool=None, is_copy=True)


class _Without(io.RawIOBase):
    """A stream with one span left out."""

    def __init__(self, stream: BinaryIO, start: int, stop: int) -> None:
        self._stream, self._before, self._skipped = stream, start, stop - start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._skipped and not self._before:
            skip(self._stream, self._skipped, "the rows that were appended before")
            self._skipped = 0
        data = self._stream.read(min(self._before or len(buffer), len(buffer)))
        buffer[: len(data)] = data
        self._before = max(0, self._before - len(data))
        return len(data)


def identified(file: InputFile, forced: str | None) -> InputFile:
    """Tell the format by the first bytes, then by the name."""
    check_choice(forced, INPUT_FORMATS, "--input-format")
    if file.format:
        return file
    if forced == "files":
        raise UsageError("--input-format files takes folders and files, and not a stream.")
    with reading(file.name, "an input"):
        with file.open(HEAD) as raw:
            head = raw.read(HEAD)
            codec = None if format_by_content(head) else compression.detect(head, raw)
        if codec:
            file = replace(file, compression=codec)
            head = _inflated_head(file)
    found = forced or format_by_content(head) or _text_format(file, head)
    if INPUT_FORMATS[found].in_place:
        if file.compression:
            raise DataError(
                f"{file.name} is {INPUT_FORMATS[found].label} inside {file.compression}. "
                "Decompress it first."
            )
        file = file.copied()
    return replace(file, format=found)


def _inflated_head(file: InputFile) -> bytes:
    head = b""
    with file.stream(1 << 16) as stream:
        head += stream.read(512)
        with suppress(EOFError):  # The reader will find the cut, and will know the format by then.
            head += stream.read(HEAD)
    return head


def _text_format(file: InputFile, head: bytes) -> str:
    named = format_by_name(file.place.name)
    for magic, what in _OTHERS.items():
        if re.match(magic, head) and named != "text":
            raise DataError(f"{file.name} is {what}.")
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if named == "text" and is_utf16 and b"\t" in head:  # Excel's "Unicode text"
        return "csv"
    controls = len(head) - len(head.translate(None, _CONTROL_BYTES))
    is_binary = not is_utf16 and controls > len(head) / 50
    if (
        is_binary
        and not file.compression
        and file.place.name.lower().endswith(compression.SUFFIXES)
    ):
        raise DataError(
            f"{file.name} is named as a compressed file, but does not start like one that "
            "shardtool knows. It is damaged, or must be decompressed first."
        )
    if named:
        return named
    if is_binary:
        known = ", ".join(each.label for each in INPUT_FORMATS.values() if each.extensions)
        raise DataError(
            f"{file.name} is in no format that shardtool knows ({known}). "
            "If it is one of them, name it with --input-format."
        )
    return format_of_text(head)
