"""The files below a folder of media, as one table: there may be millions."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import field
from itertools import islice
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._rows.references import NO_STAMP, hashed_stamps, threads_for
from shardtool._sources.compression import SUFFIXES
from shardtool._sources.discovery.folder_names import is_numbered_part, says_nothing
from shardtool._sources.discovery.names import MEDIA_KINDS, METADATA, NOT_UTF8, ending_of
from shardtool._sources.discovery.partners import ARRAY, BYTES, Pairing, Partners, stem_columns
from shardtool._sources.registry import format_by_name

_NUMBER = re.compile(r"0*([0-9]+)")
# Folders and files that divide one long array, where others would be classes and samples.
_PARTITION = re.compile(r".*=.*|\d{4}[-_]?\d\d.*")
_PART_OF_ARRAY = r"(?i)(^|/)[^/]*(part|shard|chunk|batch)[^/]*$"
_BATCH = 10_000
Entry = tuple[str, Stat]  # The text is the file's path from the root.


@frozen
class Column:
    name: str
    kind: str  # This is a kind of media, or else TEXT, ARRAY or BYTES.
    files: pa.RecordBatch  # The path, size and stamp for each row. They are null if it has no file.


@mutable
class Listing:
    root: Place
    # For each row in natural order: its first file's path and folder, and a size and a stamp that
    # stand for all its files.
    files: pa.Table
    columns: list[Column]
    folders: list[str]  # The column `folder` holds indexes into these.
    metadata: list[Entry] = field(default_factory=list)
    # This counts the files that are in no row, by their endings.
    others: Counter[str] = field(default_factory=Counter)
    table_bytes: int = 0  # The tables and archives among those files are so large.
    # For each row, this says whether the dataset that is appended to has it.
    is_held: np.ndarray | None = None

    @property
    def kind(self) -> str:
        return self.columns[0].kind

    @property
    def stat(self) -> Stat:
        """Of all its files together."""
        digest = hashlib.sha256(repr(self.metadata).encode())
        for batch in self.files.to_batches():
            digest.update(arrays.content(batch["path"]).data)
            digest.update(arrays.numbers(batch["size"]).data)
            digest.update(arrays.numbers(batch["stamp"]).data)
        stamp = "" if NO_STAMP in self.files["stamp"].to_numpy() else digest.hexdigest()
        return Stat(False, pc.sum(self.files["size"]).as_py() or 0, stamp)


def list_media(root: Place, tops: Iterable[Entry], takes_any: bool) -> Listing | None:
    """All that these files and folders hold. None if it is mostly not media, unless `takes_any`.

    With `takes_any`, each file is a row of its own.
    """
    metadata: list[Entry] = []
    folders: dict[str, int] = {}
    endings: dict[str, int] = {}
    not_utf8 = [root.path] if NOT_UTF8.search(root.path) else []
    batches, found = [], _walk(root, tops, metadata)
    while entries := list(islice(found, _BATCH)):
        batches.append(_batch(entries, folders, endings, not_utf8))
    if not batches:
        return None
    table = pa.Table.from_batches(batches)
    del batches
    order = pc.sort_indices(table["key"])
    table = table.drop_columns("key")
    table = table.take(order).combine_chunks()

    def by_ending(numbers: np.ndarray) -> Counter[str]:
        counts = np.bincount(numbers, minlength=len(endings)).tolist()
        return +Counter(dict(zip(endings, counts, strict=True)))

    counts = by_ending(numbers := table["ending"].to_numpy())
    kind, paths = _commonest_media(counts), list(folders)
    if takes_any:
        kind = kind if kind and _are_most(counts, counts, _count_of(kind, counts)) else BYTES
        is_own = np.array([kind in (BYTES, MEDIA_KINDS.get(ending)) for ending in endings])
        rows = np.flatnonzero(is_own[numbers])
        columns = [Partners(kind, kind, rows)]
    else:
        if _count_of(kind, counts) < counts["npy"] / 2 and _are_samples(table, paths, endings):
            kind = ARRAY
        if kind is None:
            return None
        pairing = Pairing(table, paths, list(endings), kind)
        rows, columns, paths = pairing.rows, pairing.columns, pairing.folders
    is_left = np.ones(len(table), bool)
    for column in columns:
        is_left[column.files[column.files >= 0]] = False
    others = by_ending(numbers[is_left])
    if not (takes_any or _are_most(counts, others, len(rows))):
        return None
    if not_utf8:
        raise DataError(f"In {root}, the name {not_utf8[0]!a} is not UTF-8. Rename it.")
    metadata.sort(key=lambda entry: entry[0])
    is_left &= np.array(list(map(_is_table, endings)))[numbers]
    table_bytes = int(table["size"].to_numpy()[is_left].sum())
    return Listing(root, *_gathered(table, rows, columns), paths, metadata, others, table_bytes)


def _gathered(
    table: pa.Table, rows: np.ndarray, partners: list[Partners]
) -> tuple[pa.Table, list[Column]]:
    (every,) = table.select(["path", "folder", "size", "stamp"]).to_batches()
    files = every if len(rows) == len(every) and len(partners) == 1 else every.take(rows)
    if len(partners) == 1:
        return pa.table(files), [Column(partners[0].name, partners[0].kind, files)]
    columns = [
        Column(each.name, each.kind, every.take(pa.array(each.files, mask=each.files < 0)))
        for each in partners
    ]
    sizes = sum(arrays.numbers(column.files["size"]) for column in columns)
    # A row's stamp must not depend on the columns that it has no file in.
    stamps = sum(arrays.numbers(column.files["stamp"]) for column in columns)
    stamps = np.where(arrays.numbers(files["stamp"]) == NO_STAMP, NO_STAMP, stamps)
    joined = {"path": files["path"], "folder": files["folder"], "size": sizes, "stamp": stamps}
    return pa.table(joined), columns


def _count_of(kind: str | None, endings: Counter[str]) -> int:
    return sum(
        count for ending, count in endings.items() if kind and MEDIA_KINDS.get(ending) == kind
    )


def _commonest_media(endings: Counter[str]) -> str | None:
    kind = max(dict.fromkeys(MEDIA_KINDS.values()), key=lambda kind: _count_of(kind, endings))
    return kind if _count_of(kind, endings) else None


def _is_table(ending: str) -> bool:
    """Or an archive. Text and JSON are as often about the media."""
    return f".{ending}" in SUFFIXES or format_by_name(f"x.{ending}") not in (None, "text", "jsonl")


def _are_most(endings: Counter[str], unpaired: Counter[str], rows: int) -> bool:
    """Media may have a caption or a record each. Fewer of them than that only illustrate."""

    def needed(ending: str) -> int:
        are_partners = ending == "npy" and endings[ending] - unpaired[ending] > 1
        return endings[ending] + 1 if _is_table(ending) and not are_partners else unpaired[ending]

    return rows >= max([1, *(needed(ending) for ending in endings if ending not in MEDIA_KINDS)])


def _are_samples(table: pa.Table, folders: list[str], endings: dict[str, int]) -> bool:
    """Whether the .npy files are samples in class folders, and not the parts of a table."""
    found = table.filter(pc.equal(table["ending"], endings["npy"]))
    paths = [folders[number].split("/") for number in np.unique(found["folder"].to_numpy())]
    classes = {
        tuple(name for name in path if name and not (says_nothing(name) or is_numbered_part(name)))
        for path in paths
    }
    if len(classes - {()}) < 2 or any(_PARTITION.fullmatch(name) for p in paths for name in p):
        return False
    if pc.all(pc.match_substring_regex(found["path"], _PART_OF_ARRAY)).as_py():
        return False
    # The same few words in each folder, such as x.npy and y.npy, are the names of columns.
    has_numbers = pc.any(pc.match_substring_regex(found["path"], r"\d[^/]*$")).as_py()
    return has_numbers or len(pc.unique(found["stem"])) * len(paths) > len(found)


def _walk(root: Place, tops: Iterable[Entry], metadata: list[Entry]) -> Iterator[Entry]:
    """A level at a time, so that a remote store lists many folders at once."""
    threads = threads_for([root])

    def entries(folder: str) -> Iterable[Entry]:
        start = f"{folder}/" if folder else ""
        found = ((start + name, stat) for name, stat in (root / folder).entries())
        return found if root.is_local else list(found)

    level: Iterable[Iterable[Entry]] = [tops]
    while True:
        below = []
        for path, stat in (entry for listed in level for entry in listed):
            name = path.rpartition("/")[2]
            if name.startswith(".") or name == "__MACOSX":
                continue
            if stat.is_folder:
                if not _leads_back(root, path):
                    below.append(path)
            elif name.lower() in METADATA:
                metadata.append((path, stat))
            elif not (stat.is_stream and root.is_local):
                yield path, stat
        if not below:
            return
        level = ordered_map(entries, below, min(threads, len(below)))


def _leads_back(root: Place, path: str) -> bool:
    """Whether it is a link to a folder that the walk came through."""
    if not root.is_local or not os.path.islink((root / path).path):
        return False
    target, above = (root / path).resolved(), map(str, PurePosixPath(path).parents)
    return any(target.holds((root / folder).resolved()) for folder in above)


def _natural_key(path: str) -> str:
    """Sorts as text in natural order, folder by folder: each number follows its length."""
    counted = _NUMBER.sub(lambda number: f"0{chr(len(number[1]))}{number[1]}", path)
    return f"{counted.replace('/', chr(1))}\0{path if '0' in path else ''}"


def _batch(
    entries: list[Entry], folders: dict[str, int], endings: dict[str, int], not_utf8: list[str]
) -> pa.RecordBatch:
    paths = [path for path, _ in entries]
    try:
        texts = pa.array(paths, pa.string())
    except UnicodeError as error:
        not_utf8.append(getattr(error, "object", ""))
        paths = [os.fsencode(path).decode(errors="backslashreplace") for path in paths]
        texts = pa.array(paths, pa.string())
    places = [path.rpartition("/") for path in paths]
    columns = {
        "path": texts,
        "key": pa.array(map(_natural_key, paths), pa.string()),
        "folder": pa.array([folders.setdefault(p[0], len(folders)) for p in places], pa.int32()),
        "ending": pa.array(
            [endings.setdefault(ending_of(p[2]), len(endings)) for p in places], pa.int32()
        ),
        "size": pa.array([stat.size for _, stat in entries], pa.int64()),
        "stamp": hashed_stamps([stat.stamp for _, stat in entries]),
        **stem_columns(pa.array([p[2] for p in places], pa.string())),
    }
    return pa.record_batch(columns)
