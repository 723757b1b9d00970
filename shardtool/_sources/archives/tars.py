"""Tar archives as folders, and how they are told from WebDataset shards."""

import posixpath
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import BinaryIO

from shardtool._core.errors import DataError, Malformed
from shardtool._core.memory import MAX_ROW
from shardtool._core.risks import refuse_unless
from shardtool._core.storage import Sink
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB, format_size
from shardtool._formats.stream import read_exactly, skip
from shardtool._formats.webdataset import tar
from shardtool._formats.webdataset.members import INTEGER_EXTENSIONS
from shardtool._sources.archives.index import LINK, STORED, Entry, inner_path
from shardtool._sources.discovery.names import ARCHIVE_ENDING, ending_of, is_clutter, is_media
from shardtool._sources.registry import format_by_name

# The members that tell what a tar is. Past its first megabyte, the fewest are enough.
_FEWEST_MEMBERS, _MOST_MEMBERS = 12, 200
_NUMBERED_SHARD = re.compile(r".*\d{3}")


def doubt_about(name: str, allow: Container[str]) -> tar.Doubt:
    def doubt(reason: str) -> None:
        refuse_unless(allow, "cut", f"{name} may have lost members: {reason}")

    return doubt


def members(
    stream: BinaryIO, name: str, allow: Container[str], copy: Sink | None, scratch: Scratch
) -> Iterator[tuple[str, Entry]]:
    """With `copy`, the contents are written there end to end, and the entries point into it."""
    copied = 0
    for raw_path, kind, size, start, raw_target in tar.entries(stream, doubt_about(name, allow)):
        path = inner_path(raw_path.decode(errors="backslashreplace"))
        if size > MAX_ROW and is_media(posixpath.basename(path)):
            raise DataError(
                f"{name}/{path} takes {format_size(size)}. "
                f"The limit for a row is {format_size(MAX_ROW)}."
            )
        if copy and size > 16 * MB:
            scratch.require(size, f"inflating {name}/{path}")
        crc = 0
        for left in range(size, 0, -MB):
            data = read_exactly(stream, min(left, MB), "a member")
            crc = zlib.crc32(data, crc)
            if copy:
                copy.write(data)
        read_exactly(stream, -size % tar.BLOCK, "a member")
        if kind == tar.FOLDER or raw_path.endswith(b"/") or not path:
            pass
        elif kind in tar.FILES:
            yield path, Entry(STORED, copied if copy else start, size, size, crc)
        elif kind in (tar.HARD_LINK, tar.SYMBOLIC_LINK):
            folder = posixpath.dirname(path) if kind == tar.SYMBOLIC_LINK else ""
            target = posixpath.join(folder, raw_target.decode(errors="backslashreplace"))
            yield path, Entry(LINK, target=posixpath.normpath(target))
        else:
            raise Malformed(f"the member {path!r} is a special or sparse file")
        copied += size


def first_paths(stream: BinaryIO) -> list[str]:
    """Damage only ends the list, as whoever reads the archive will report it."""
    paths = []
    with suppress(Exception):
        for raw_path, kind, size, start, _ in tar.entries(stream, lambda reason: None):
            path = inner_path(raw_path.decode(errors="backslashreplace"))
            if kind != tar.FOLDER and not is_clutter(path):
                paths.append(path)
            has_enough = len(paths) >= _FEWEST_MEMBERS or _is_table(path) or size > MAX_ROW
            if len(paths) == _MOST_MEMBERS or (has_enough and start + size > MB):
                break
            skip(stream, size + -size % tar.BLOCK, "a member")
    return paths


def merged_by_dots(counts: Mapping[str, int], is_glimpse: bool = False) -> list[str]:
    """Fields that look like the rest of a file's name, from how many samples have each.

    A view such as left.png comes again in other samples, though a glimpse may not show that.
    """
    by_extension = defaultdict(list)
    for field in sorted(counts):
        by_extension[field.rpartition(".")[2]].append(field)
    for fields in by_extension.values():
        has_numbers = any(re.match(r"\d+\.", field) for field in fields)
        lone = [field for field in fields if "." in field and counts[field] == 1]
        if (has_numbers and len(fields) > 1) or (len(lone) > 1 and not is_glimpse):
            return fields
    return []


def _key_and_field(path: str) -> tuple[str, str]:
    folder, name = posixpath.split(path)
    stem, _, field = name.partition(".")
    return posixpath.join(folder, stem), field.lower()


def _is_table(path: str) -> bool:
    """Samples often have members of JSON, text and NumPy, so those are no sign."""
    is_plain_json = ".json" in path.lower() and ".jsonl" not in path.lower()
    is_table = format_by_name(path) not in (None, "text", "numpy") and not is_plain_json
    return is_table or bool(ARCHIVE_ENDING.search(path))


def holds_samples(name: str, paths: list[str]) -> bool:
    """Whether a tar that starts with these members is a WebDataset, and not a packed folder."""
    pairs = list(map(_key_and_field, paths))
    runs = [len(list(run)) for _, run in groupby(key for key, _ in pairs)]
    fields = Counter(field for _, field in pairs)
    endings = set(map(ending_of, paths))
    is_merged = bool(merged_by_dots(fields))
    is_grouped = 2 * sum(length > 1 for length in runs) > len(runs) and not is_merged
    keys = Counter(key for key, _ in pairs)
    if any(_is_table(path) and keys[_key_and_field(path)[0]] == 1 for path in paths):
        return False
    if all(map(_is_table, paths)) and paths:
        return False
    if not endings.isdisjoint(INTEGER_EXTENSIONS):
        return True
    folders = {posixpath.dirname(path) for path in paths}
    is_nested = len(folders) > 1 or any("/" in folder for folder in folders)
    media = [path for path in paths if is_media(posixpath.basename(path))]
    if not media:
        return not (endings == {"npy"} and is_nested and not is_grouped)
    if is_grouped:
        return not is_nested or bool(_NUMBERED_SHARD.fullmatch(ARCHIVE_ENDING.sub("", name)))
    has_partners = any(length > 1 for length in runs)
    return folders == {""} and not is_merged and (len(media) == len(paths) or has_partners)
