"""From what users type to a list of files: folders, archives, globs, datasets and streams."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice, zip_longest
from typing import Any

from shardtool._core.errors import DataError, ShardtoolError, StorageError, UsageError, reading
from shardtool._core.names import natural_order, path_order, unknown
from shardtool._core.notices import Located, Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._core.storage.inside import Inside
from shardtool._core.storage.paths import Paths, as_paths
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset import hive
from shardtool._dataset.file_names import MANIFEST, SHARD_NAME, WORK_FOLDER
from shardtool._dataset.manifest import Manifest, read_manifest
from shardtool._options.reading import Reading
from shardtool._rows.references import threads_for
from shardtool._sources.archives.opening import Archives
from shardtool._sources.discovery.copies import without_copies, without_repeats
from shardtool._sources.discovery.datasets import (
    Manifests,
    as_shard,
    first_shard,
    holds_our_shard,
    stray_files,
)
from shardtool._sources.discovery.listing import list_media
from shardtool._sources.discovery.names import (
    ARCHIVE_ENDING,
    BEING_COPIED,
    LEFT_OVER,
    NOT_DATA,
    NOT_UTF8,
    is_media,
)
from shardtool._sources.discovery.paths import (
    common_folder,
    file_below,
    relative_to,
    with_relative_paths,
)
from shardtool._sources.discovery.series import faults_in_series
from shardtool._sources.discovery.table_logs import Table, Tables
from shardtool._sources.files import InputFile, identified
from shardtool._sources.registry import format_by_name
from shardtool._sources.spool import Spool, standard_input

_BESIDE_RECORDS = re.compile(r"(features|\d+_stats)\.json|.*\.labels\.txt")  # TFDS, img2dataset
_DEEPEST = 64
_SAVED_STATE = "state.json"
_GLANCE = 1000  # After so many entries, a folder may already be known as one of media.
_STRAYS = (
    "the manifest does not list {names}. Only its shards are read here, though a glob would match "
    "the others too"
)
_IN_TRANSIT = "Passed over, as a change to their dataset is under way or was cut off: {names}"
_HALF_COPIED = "Passed over as half-copied files or backups: {names}. To read one, name it"
_NOT_LIVE = "passed over {files} that its log does not list as live: {names}"
_PATTERN = re.compile(r"[*?\[]")


class Unfinished(DataError):
    """A folder with the traces of a dataset, and no manifest."""

    folder: Place


class _MetMedia(Exception):
    """The input may be a folder of media, which is listed in another way."""


class Inputs:
    """The files that some paths name, in order, with the manifests that were found on the way."""

    def __init__(
        self,
        paths: Paths | None,
        storage_options: Mapping[str, Any] | None,
        scratch: Scratch,
        split: str | None = None,
        strict: bool = True,
        how: Reading = Reading(),  # noqa: B008 - it is frozen
        splits: Sequence[str] = (),
        as_of: Sequence[int] | None = None,
        may_lack: bool = False,
    ) -> None:
        """Where not `strict`, faults are gathered in `faults` and the search goes on.

        `split` picks one of a dataset's. `splits` has one for each path, from --split-input.
        `as_of` leaves out what was appended later: it has a count of appends for each dataset that
        is met, and 0 for any others. With `may_lack`, a path with no files is only put in `absent`.
        """
        self.files: list[InputFile] = []
        self.companions: list[InputFile] = []  # The files refer to these, which are sought later.
        self.roots: list[Place] = []  # These are the files, folders and patterns that were named.
        self.notices: list[Located] = []
        self.faults: list[ShardtoolError] = []
        self.datasets: dict[Place, Manifest] = {}
        self.absent: dict[Place, ShardtoolError] = {}
        self._as_of, self._may_lack = as_of, may_lack
        self._options, self._scratch, self._split = storage_options, scratch, split
        self._strict, self._takes_any = strict, how.input_format == "files"
        self._seeks_media = self._may_be_media = self._takes_any or not how.input_format
        self.how, self._archives = how, Archives(scratch, how)
        self._passed_over: list[str] = []
        self._tables = Tables()
        self._manifests = Manifests()
        self.paths = [] if paths is None else as_paths(paths)
        if paths is not None and not self.paths:
            raise UsageError("No input was given.")
        self._named_media: dict[str | None, dict[Place, Stat]] = {}  # The keys are the splits.
        places = [Place.parse(path, storage_options) for path in self.paths]
        # Several archives are told apart from the folder that holds them all, as files are.
        packed = [place for place in places if ARCHIVE_ENDING.search(place.name)]
        self._above_archives = common_folder(packed) if len(packed) > 1 else None
        found = ordered_map(Place.stat, places, min(len(places), threads_for(places)))
        for path, place, stat, own in zip_longest(self.paths, places, found, splits):
            before = len(self.files)
            self._add(path, place, stat, own)
            if own:
                self.files[before:] = [replace(file, split=own) for file in self.files[before:]]
        for own, named in self._named_media.items():
            self._add_media(common_folder(list(named)), named, own)
        self.files = with_relative_paths(without_repeats(self.files, self.notices))
        for file in self.files:
            values = [part for pair in file.partition for part in pair if part]
            if NOT_UTF8.search("".join(values) + (file.relative if how.source_column else "")):
                problem = f"The name {file.name!a} is not UTF-8, so no column can hold it."
                self._fail(DataError(f"{problem} Rename it."))
        # One file that is named is often a sample, which was fetched alone.
        if [file.place for file in self.files if not file.shard] != self.roots[:1]:
            # A rewrite leaves gaps in the numbers, and the manifest tells what is missing.
            whole = self._manifests.rewritten.union(self.datasets)
            loose = (f.place for f in self.files if f.dataset not in whole)
            for risk, problem in faults_in_series(loose):
                self._refuse(risk, problem)
        if len(self.files) > 1 and not how.zip:
            self.files = without_copies(self.files, self._refuse, self.notices)
        if self._passed_over:
            self._note("", "Passed over as not data: {names}", self._passed_over)

    def identify(self, forced: str | None) -> None:
        """Tell each file's format. A job's scratch folder must be ready by now."""
        self._archives.share()
        threads = min(len(self.files), threads_for([file.place for file in self.files]))
        found = ordered_map(partial(identified, forced=forced), self.files, threads)
        for number, file in enumerate(found):
            self.files[number] = file

    def _note(self, where: object, text: str, names: Iterable[str]) -> None:
        self.notices.append((str(where), Notice(text, tuple(names))))

    def _fail(self, error: ShardtoolError) -> None:
        if self._strict:
            raise error
        if str(error) not in map(str, self.faults[-1:]):
            self.faults.append(error)

    def _refuse(self, risk: str, problem: str) -> None:
        try:
            refuse_unless(self.how.allow, risk, problem)
        except DataError as error:
            self._fail(error)

    def _add(self, path: str, place: Place, found: Stat | None, split: str | None) -> None:
        if path == "-":
            spool = Spool(standard_input, "standard input", self._scratch)
            self.files.append(InputFile("standard input", Place("-"), Stat(False), spool=spool))
            return
        if place.name == MANIFEST:
            place, found = place.parent, place.parent.stat()
        self.roots.append(place)
        before = len(self.files), len(self.datasets), len(self.faults)
        if found is None:
            place, found = self._inside_archives(place)
        if found and found.is_folder:
            self._add_either(place, {place: found}, partial(self._add_folder, place, place, 0))
        elif found:
            is_pipe = found.is_stream and place.is_local
            is_archive = bool(ARCHIVE_ENDING.search(place.name))
            is_folder = path.endswith("/") or (is_archive and self._takes_any)
            if self._is_media(place.name) and not (is_pipe or is_folder):
                self._named_media.setdefault(split, {})[place] = found
                return
            self._check_named(place, found)
            self._add_entry(place, found, None, is_folder=is_folder)
        elif _PATTERN.search(path):
            self._add_matches(place, path)
        else:
            place.parent.children()  # If the bucket is missing, this raises a better message.
            self._lack(place, StorageError(f"{place}: no such file or folder."))
            return
        if before == (len(self.files), len(self.datasets), len(self.faults)):
            self._lack(place, DataError(f"{place}: found no data files."))

    def _inside_archives(self, place: Place) -> tuple[Place, Stat | None]:
        """For a path such as photos.zip/train, which no store knows."""
        parts = place.path.split("/")
        for count in (n + 1 for n, part in enumerate(parts[:-1]) if ARCHIVE_ENDING.search(part)):
            outer = replace(place, path="/".join(parts[:count]))
            found = outer.stat()
            if found and not found.is_folder:
                top = self._archives.as_folder(self._file(outer, found, None), is_asked=True)
                place = replace(top, path=place.path) if top else place
        return place, place.stat() if isinstance(place, Inside) else None

    def _check_named(self, place: Place, found: Stat) -> None:
        """The shell may have named it, by a pattern that a table's log knows nothing of."""
        if BEING_COPIED.fullmatch(place.name) and len(self.paths) > 1:
            self._refuse("cut", f"{place} is still being copied, by its name. Leave it out.")
        is_part = format_by_name(place.name) == "parquet" or place.name.startswith("part-")
        table = self._tables.around(place.parent) if is_part and not found.is_stream else None
        if table and not table.is_live:
            self._refuse("stale-files", _needs_its_log(table))
        elif table and table.is_live and not table.is_live(place.name):
            problem = (
                f"{table.folder} is {table.kind}, whose log does not list {place.name} as live. "
                "Name the folder, which gives its live files."
            )
            self._refuse("stale-files", problem)

    def _lack(self, place: Place, error: ShardtoolError) -> None:
        if self._may_lack:
            self.absent[place] = error
        else:
            self._fail(error)

    def _add_matches(self, pattern: Place, typed: str) -> None:
        # As typed, so that brackets in the working folder's name are not read as a pattern.
        local = Place(os.path.expanduser(typed.removeprefix("file://")))
        matches = (local if pattern.is_local else pattern).glob()
        root = pattern
        while _PATTERN.search(root.path):
            root = root.parent
        tops = {p: s for p, s in matches.items() if not (s.is_folder and "**" in typed)}
        self._add_either(root, tops, partial(self._add_tables, pattern, root, tops))

    def _is_media(self, name: str) -> bool:
        return self._seeks_media and (self._takes_any or is_media(name))

    def _add_either(
        self, root: Place, tops: dict[Place, Stat], add_tables: Callable[[], None]
    ) -> None:
        """Media are looked for along the way, so that a folder of tables is listed only once."""
        lists: tuple[list, ...] = (self.files, self.notices, self.faults, self._passed_over)
        lengths, datasets = list(map(len, lists)), dict(self.datasets)
        try:
            if self._takes_any:
                raise _MetMedia
            add_tables()
        except _MetMedia:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            self.datasets = datasets
            if not self._add_media(root, tops) and not self._takes_any:
                self._seeks_media = False
                add_tables()
                self._seeks_media = True

    def _add_media(self, root: Place, tops: dict[Place, Stat], split: str | None = None) -> bool:
        entries = ((relative_to(place, root), found) for place, found in tops.items())
        if listing := list_media(root, entries, self._takes_any):
            self.files.append(
                InputFile(str(root), root, listing.stat, "files", split=split, listing=listing)
            )
        return bool(listing)

    def _add_tables(self, pattern: Place, root: Place, matches: dict[Place, Stat]) -> None:
        named = set(pattern.path.split("/"))
        for place in sorted(matches, key=lambda place: path_order(place.path)):
            below = place.path[len(root.path) :].split("/")
            if not matches[place].is_folder and self._may_be_sample(place.name):
                raise _MetMedia
            if any(part.startswith((".", "_")) and part not in named for part in below):
                continue
            if not self._is_passed_over(place, matches[place], pattern.name):
                self._add_entry(place, matches[place], root)
        for folder in {place.parent: None for place in matches if SHARD_NAME.fullmatch(place.name)}:
            for name in self._manifests.listed_in(folder):
                if fnmatchcase(name, pattern.name) and folder / name not in matches:
                    self._fail(_missing(folder / name, "its manifest"))

    def _is_passed_over(self, place: Place, found: Stat, pattern: str = "") -> bool:
        """For a file that was found, not named. A pattern may ask for an ending such as .part."""
        if found.is_folder:
            return False
        if found.is_stream and place.is_local:  # Nothing may ever be written to it.
            if format_by_name(place.name):
                self._refuse(
                    "skipped-data", f"{place} is a pipe, which is read only if it is named."
                )
            self._passed_over.append(place.name)
            return True
        left_over = LEFT_OVER.fullmatch(place.name)
        is_copy = BEING_COPIED.fullmatch(place.name) or (left_over and format_by_name(left_over[1]))
        if is_copy and pattern[-1:] in ("", "*"):
            self._note("", _HALF_COPIED, [place.name])
            return True
        table = self._tables.around(place.parent)
        if table and not table.is_live:
            self._refuse("stale-files", _needs_its_log(table))
        elif table and table.is_live and not table.is_live(place.name):
            self.notices.append((str(table.folder), Notice(_NOT_LIVE, (place.name,), 1)))
            return True
        return False

    def _file(self, place: Place, found: Stat, root: Place | None) -> InputFile:
        file = file_below(root, place, found)
        if found.is_stream:
            return replace(file, spool=Spool(partial(place.open, None), file.name, self._scratch))
        return file

    def _add_entry(
        self, place: Place, found: Stat, root: Place | None, depth: int = 0, is_folder: bool = False
    ) -> None:
        """`is_folder` says that a file is to be read as an archive, whatever it holds."""
        if found.is_folder:
            self._add_folder(place, root or place, depth)
            return
        file = self._file(place, found, root)
        is_shard = SHARD_NAME.fullmatch(place.name) and not found.is_stream
        if is_shard and place.name in self._manifests.listed_in(place.parent):
            file = (
                self._as_shard(file, *self._manifests.listed_in(place.parent)[place.name]) or file
            )
        elif is_shard and self._manifests.is_in_transit(place):
            self._note("", _IN_TRANSIT, [place.name])
            return
        elif is_folder or ARCHIVE_ENDING.search(place.name):
            try:
                top = self._archives.as_folder(file, is_folder)
            except DataError as error:
                self._fail(error)
                return
            if top:
                self._add_archive(top, root or self._above_archives or top)
                return
        self.files.append(file)

    def _add_archive(self, top: Place, root: Place) -> None:
        """It may hold media, though the folder around it does not."""
        seeks_media, before = self._seeks_media, len(self.files)
        self._seeks_media = self._may_be_media
        self._add_either(top, {top: Stat(True)}, partial(self._add_folder, top, root, 0))
        self._seeks_media = seeks_media
        self.files[before:] = [
            replace(file, relative=relative_to(file.place, root)) for file in self.files[before:]
        ]

    def _as_shard(self, file: InputFile, manifest: Manifest, number: int) -> InputFile | None:
        try:
            return as_shard(file, manifest, number)
        except DataError as error:
            self._fail(error)
            return None

    def _add_folder(self, folder: Place, root: Place, depth: int) -> None:
        if depth > _DEEPEST:
            return self._fail(DataError(f"{folder} lies over {_DEEPEST} folders deep."))
        if any(map(folder.resolved().__eq__, _parents(folder, depth))):
            return None  # A link leads back up to this folder.
        entries = folder.entries()
        children = dict(islice(entries, _GLANCE))
        if not self._has_media(children):
            children.update(entries)
        if MANIFEST in children:
            try:
                manifest = read_manifest(folder)
            except DataError as error:
                return self._fail(error)
            if manifest:
                return self._add_dataset(folder, root, manifest, children)
        if self._has_media(children):
            raise _MetMedia
        listed_here = self._manifests.listed_in(folder) if first_shard(children) else {}
        for name in sorted(listed_here.keys() - children.keys()):
            self._fail(_missing(folder / name, "its manifest"))
        if not listed_here and (WORK_FOLDER in children or holds_our_shard(folder, children)):
            unfinished = Unfinished(
                f"{folder} is an unfinished dataset: it has no {MANIFEST}. Run the command that "
                "made it again. To read shards without a manifest, name them or use a glob."
            )
            unfinished.folder = folder
            return self._fail(unfinished)
        table, before = self._tables.around(folder, children), len(self.files)
        if table and not table.is_live:
            self._refuse("stale-files", _needs_its_log(table))
            if "stale-files" not in self.how.allow:
                return None
        if _SAVED_STATE in children and any(name.endswith(".arrow") for name in children):
            return self._add_saved(folder, root, children)
        has_records = any(format_by_name(name) in ("tfrecord", "webdataset") for name in children)
        for name in sorted(children, key=natural_order):
            if name.startswith((".", "_")) and not (children[name].is_folder and "=" in name):
                if name.startswith("_") and format_by_name(name):
                    self._passed_over.append(name)
                continue
            if table and table.folder == folder and name == "metadata":  # This is Iceberg's log.
                continue
            describes = (
                NOT_DATA.fullmatch(name)
                or is_media(name)
                or (has_records and _BESIDE_RECORDS.fullmatch(name))
            )
            if describes and not children[name].is_folder:
                self._passed_over += [] if name.endswith(".crc") else [name]
            elif not self._is_passed_over(folder / name, children[name]):
                self._add_entry(folder / name, children[name], root, depth + 1)
        if "dataset_dict.json" in children:  # Each of its folders is a split, under any name.
            self.files[before:] = [
                replace(file, split=relative_to(file.place, folder).partition("/")[0])
                for file in self.files[before:]
            ]
        if table and table.folder == folder:
            for name in sorted(table.listed - {f.place.name for f in self.files[before:]}):
                self._fail(_missing(folder / name, "the table's log"))
        return None

    def _has_media(self, children: dict[str, Stat]) -> bool:
        files = (name for name, found in children.items() if not found.is_folder)
        return MANIFEST not in children and any(map(self._may_be_sample, files))

    def _may_be_sample(self, name: str) -> bool:
        return self._is_media(name) or (self._seeks_media and name.lower().endswith(".npy"))

    def _add_saved(self, folder: Place, root: Place, children: dict[str, Stat]) -> None:
        """By Hugging Face's save_to_disk. Its caches lie beside the files, with the same rows."""
        with reading(str(folder / _SAVED_STATE), "Hugging Face's list of files"):
            state = json.loads((folder / _SAVED_STATE).read() or b"")
            names = [str(each["filename"]) for each in state["_data_files"]]
        for name in names:
            if name in children:
                self._add_entry(folder / name, children[name], root)
            else:
                self._fail(_missing(folder / name, _SAVED_STATE))

    def _add_dataset(
        self, folder: Place, root: Place, manifest: Manifest, children: dict[str, Stat]
    ) -> None:
        children = hive.with_partitions(folder, children)
        if strays := stray_files(manifest, children):
            self._note(folder, _STRAYS, strays)
        if self._as_of is not None:
            manifest = manifest.as_of([*self._as_of[len(self.datasets) :], 0][0])
        self.datasets[folder] = manifest
        if self._split is not None and self._split not in manifest.splits:
            raise unknown(self._split, list(manifest.splits), str(folder), "split")
        if any(shard.path not in children for shard in manifest.shards):
            # An append may have ended since the folder was listed.
            children = hive.with_partitions(folder)
        for number, shard in enumerate(manifest.shards):
            place = folder / shard.path
            if shard.path not in children:
                self._fail(_missing(place, "its manifest"))
            elif self._split in (None, shard.split):
                file = file_below(root, place, children[shard.path])
                self.files += filter(None, [self._as_shard(file, manifest, number)])


def _missing(place: Place, lister: str) -> DataError:
    return DataError(f"{place} is missing, though {lister} lists it.")


def _needs_its_log(table: Table) -> str:
    return (
        f"{table.folder} is {table.kind}, whose files also hold any rows that were deleted or "
        "replaced. Export it to plain Parquet first, unless rows were only ever added."
    )


def _parents(folder: Place, count: int) -> Iterator[Place]:
    for _ in range(count):
        folder = folder.parent
        yield folder.resolved()
