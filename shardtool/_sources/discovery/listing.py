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
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place, Stat
from shardtool._rows.references import NO_STAMP, hashed_stamps, threads_for
from shardtool._sources.registry import format_by_name

_EXTENSIONS = {
    "image": "jpg jpeg jpe jfif png gif bmp webp tif tiff ppm pgm pbm avif heic heif jp2 jxl",
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff au wma",
    "video": "mp4 m4v mov avi mkv webm mpg mpeg ogv wmv flv",
}
_KINDS = {ending: kind for kind, endings in _EXTENSIONS.items() for ending in endings.split()}
ANY_KIND = "data"
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_NUMBER = re.compile(r"0*([0-9]+)")
_BATCH = 10_000
Entry = tuple[str, Stat]  # with its path from the root


def _ending(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_media(name: str) -> bool:
    return _ending(name) in _KINDS and not name.startswith(".")


@mutable
class Listing:
    root: Place
    kind: str  # the name of the column of bytes
    files: pa.Table  # path, folder, size and stamp, in natural order
    folders: list[str]  # that the column `folder` counts
    metadata: list[Entry] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)  # files of other kinds, by ending
    is_held: np.ndarray | None = None  # for each file: the dataset that is appended to has it

    @property
    def stat(self) -> Stat:
        """Of all its files together."""
        digest = hashlib.sha256(repr(self.metadata).encode())
        for batch in self.files.to_batches():
            digest.update(arrays.content(batch["path"]).data)
            digest.update(arrays.numbers(batch["size"]).data)
            digest.update(arrays.numbers(batch["stamp"]).data)
        has_stamps = NO_STAMP not in self.files["stamp"].to_numpy()
        return Stat(False, pc.sum(self.files["size"]).as_py() or 0, digest.hexdigest() * has_stamps)


def list_media(root: Place, tops: Iterable[Entry], takes_any: bool) -> Listing | None:
    """All that these files and folders hold. None if it is mostly not media, unless `takes_any`."""
    metadata: list[Entry] = []
    folders: dict[str, int] = {}
    endings: dict[str, int] = {}
    batches, found = [], _walk(root, tops, metadata)
    while entries := list(islice(found, _BATCH)):
        batches.append(_batch(entries, root, folders, endings))
    if not batches:
        return None
    table = pa.Table.from_batches(batches)
    del batches
    counts = Counter(dict(zip(endings, np.bincount(table["ending"]).tolist(), strict=True)))
    kind = _kind_of(counts) or (ANY_KIND if takes_any else None)
    if kind is None:
        return None
    is_own = np.array([kind in (ANY_KIND, _KINDS.get(ending)) for ending in endings])
    order = arrays.numbers(pc.sort_indices(table["key"]))
    order = order[is_own[table["ending"].to_numpy()[order]]]
    files = table.drop_columns(["key", "ending"]).take(order).combine_chunks()
    others = Counter({e: n for (e, n), own in zip(counts.items(), is_own, strict=True) if not own})
    return Listing(root, kind, files, list(folders), sorted(metadata, key=lambda e: e[0]), others)


def _kind_of(endings: Counter[str]) -> str | None:
    """Media may have a caption or a record each. Fewer of them than that only illustrate."""
    kinds = {kind: sum(endings[e] for e in own.split()) for kind, own in _EXTENSIONS.items()}
    kind = max(kinds, key=kinds.__getitem__)
    rivals = (
        count + (format_by_name(f"x.{ending}") not in (None, "text", "jsonl"))
        for ending, count in endings.items()
        if ending not in _KINDS
    )
    return kind if kinds[kind] >= max([1, *rivals]) else None


def _walk(root: Place, tops: Iterable[Entry], metadata: list[Entry]) -> Iterator[Entry]:
    """A level at a time, so that a remote store lists many folders at once."""
    threads = threads_for([root])

    def entries(folder: str) -> Iterable[Entry]:
        start = folder + "/" * bool(folder)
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
                below += [path] * (not _leads_back(root, path))
            elif name.lower() in _METADATA:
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
    entries: list[Entry], root: Place, folders: dict[str, int], endings: dict[str, int]
) -> pa.RecordBatch:
    paths = [path for path, _ in entries]
    try:
        texts = pa.array(paths, pa.string())
    except UnicodeError as error:
        name = ascii(getattr(error, "object", ""))
        raise DataError(f"In {root}, the name {name} is not UTF-8. Rename that file.") from None
    places = [path.rpartition("/") for path in paths]
    columns = {
        "path": texts,
        "key": pa.array(map(_natural_key, paths), pa.string()),
        "folder": pa.array([folders.setdefault(p[0], len(folders)) for p in places], pa.int32()),
        "ending": pa.array(
            [endings.setdefault(_ending(p[2]), len(endings)) for p in places], pa.int32()
        ),
        "size": pa.array([stat.size for _, stat in entries], pa.int64()),
        "stamp": hashed_stamps([stat.stamp for _, stat in entries]),
    }
    return pa.record_batch(columns)
