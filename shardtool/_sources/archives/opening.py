"""Which files are archives to be read as folders, and listing them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice

from shardtool._core.errors import DataError, reading
from shardtool._core.risks import refuse_unless
from shardtool._core.storage import Place
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, listed
from shardtool._dataset.file_names import WORK_FOLDER
from shardtool._formats.header import MARK
from shardtool._formats.webdataset.tar import BLOCK, starts_an_archive
from shardtool._options.reading import Reading
from shardtool._sources import compression
from shardtool._sources.archives import tars, zips
from shardtool._sources.archives.index import Entry, write_index
from shardtool._sources.archives.store import COPY, INDEX, Archive, Member
from shardtool._sources.discovery.names import ARCHIVE_ENDING, is_clutter, is_media
from shardtool._sources.files import InputFile
from shardtool._sources.registry import INPUT_FORMATS, format_by_name

_DEEPEST = 3  # Archives may nest only so deep, since a zip can hold itself.


class Archives:
    """The archives of one job."""

    def __init__(self, scratch: Scratch, how: Reading) -> None:
        self._scratch, self._how = scratch, how
        self._opened: dict[Place, Archive] = {}
        # In each of these series of tars, the first one held samples.
        self._series: set[tuple[Place, str]] = set()

    @cached_property
    def _own_scratch(self) -> Scratch:
        """A shared scratch folder is cleared when the job starts, which is after the listing.

        So is the output's work folder, which holds it unless --scratch names another.
        """
        if not self._scratch.is_shared:
            return self._scratch
        parent = self._scratch.parent
        return Scratch(parent if parent.is_local and parent.name != WORK_FOLDER else None)

    def as_folder(self, file: InputFile, is_asked: bool = False) -> Member | None:
        """None for any other file, such as a WebDataset shard or a zip that is one CSV."""
        series = file.place.parent, re.sub(r"\d+", "0", file.place.name)
        if file.place not in self._opened:
            if series in self._series and not is_asked:
                return None
            with reading(file.name, "an archive"):
                with file.open(1 << 16) as raw:
                    head = raw.read(BLOCK)
                    codec = None if starts_an_archive(head) else compression.detect(head, raw)
                file = replace(file, compression=codec)
                if codec == "zip":
                    if not (is_asked or self._is_zipped_folder(file)):
                        return None
                elif not self._is_tarred_folder(file, is_asked):
                    self._series.add(series)
                    return None
                self._opened[file.place] = self._listed(file)
        return Member.top_of(self._opened[file.place])

    def _is_zipped_folder(self, file: InputFile) -> bool:
        with file.open() as raw:
            found = islice(zips.members(raw, _ranges_of(file)), 1000)
            paths = [path for path, _ in found if not path.startswith("__MACOSX")]
        if all(path.endswith(".npy") and "/" not in path for path in paths):
            return False
        if len(paths) > 1:
            return "[Content_Types].xml" not in paths and "mimetype" not in paths
        kind = INPUT_FORMATS.get(format_by_name(paths[0]) or "")
        return is_media(paths[0]) or bool(
            ARCHIVE_ENDING.search(paths[0]) or (kind and kind.in_place)
        )

    def _is_tarred_folder(self, file: InputFile, is_asked: bool) -> bool:
        forced = self._how.input_format
        if forced == "webdataset" and not is_asked:
            return False
        with file.stream(1 << 16) as stream:
            head = stream.read(2 * BLOCK)
        is_ours = b" comment=" + MARK in head
        if is_ours or not starts_an_archive(head):
            return False
        if is_asked or forced:
            return True
        with file.stream(1 << 18) as stream:
            return not tars.holds_samples(file.place.name, tars.first_paths(stream))

    def _listed(self, file: InputFile) -> Archive:
        if _depth(file.place) >= _DEEPEST:
            raise DataError(
                f"{file.name} lies inside {_DEEPEST} other archives. Unpack them first."
            )
        is_zip = file.compression == "zip"
        is_copied = file.spool is not None or not (is_zip or file.is_plain)
        own = self._own_scratch.new_file().path
        with ExitStack() as stack:
            copy = stack.enter_context(Place(own + COPY).create(False)) if is_copied else None
            members: Iterator[tuple[str, Entry]]
            if is_zip:
                if copy:
                    shutil.copyfileobj(stack.enter_context(file.open()), copy, MB)
                members = zips.members(stack.enter_context(file.open()), _ranges_of(file))
            else:
                stream = stack.enter_context(file.stream())
                members = tars.members(stream, file.name, self._how.allow, copy, self._own_scratch)
            lost = [path for path in write_index(own + INDEX, members) if not is_clutter(path)]
        if lost:
            problem = (
                f"In {file.name}, some members come twice with other content, or are links to no "
                f"file in the archive: {listed(lost, 3)}. Only the last of a name would be read, "
                "and no such link."
            )
            refuse_unless(self._how.allow, "skipped-data", problem)
        shared = self._scratch.new_file() if self._scratch.is_shared else None
        return Archive(file.place, file.stat, is_zip, is_copied, own, shared)

    def share(self) -> None:
        """Put what other machines need in the shared scratch folder, once the job has made that."""
        for archive in self._opened.values():
            for name in (INDEX, COPY) if archive.is_copied else (INDEX,):
                if archive.shared:
                    target = archive.shared.parent / (archive.shared.name + name)
                    own = Place(archive.own + name)
                    found = own.stat()
                    size = found.size if found else 0
                    with own.open(None) as source, target.create(False, size) as sink:
                        shutil.copyfileobj(source, sink, 4 * MB)


def _ranges_of(file: InputFile) -> zips.ReadRange:
    def read_range(start: int, stop: int) -> bytes:
        with file.open(stop - start) as raw:
            raw.seek(start)
            return raw.read(stop - start)

    return read_range


def _depth(place: Place) -> int:
    archive = place.archive if isinstance(place, Member) else None
    return 1 + _depth(archive.place) if archive else 0
