"""The `shardtool convert` command that mends what was found in some files."""

import glob
import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import filter as matching
from itertools import count

import pyarrow as pa

from shardtool._core.arrow.schema import is_nested, is_tensor
from shardtool._core.arrow.unify import unify
from shardtool._core.classes import frozen
from shardtool._core.names import distinct
from shardtool._core.storage import Place
from shardtool._core.words import MB
from shardtool._diagnose.files import Described
from shardtool._formats import FORMATS
from shardtool._formats.parquet import DEFAULT_GROUP_BYTES
from shardtool._options.output import DEFAULT_SHARD_SIZE, Encoding
from shardtool._sources.files import InputFile
from shardtool._sources.text.numbers import EXACT_IN_FLOAT
from shardtool._sources.webdataset import KEY
from shardtool._targets import target_named
from shardtool._targets.base import Target


@frozen
class Limits:
    largest_group: int  # This is in decoded bytes.
    readers: int | None
    reader: str | None = None  # --for names it.

    @property
    def smallest_group(self) -> int:
        return min(MB, self.largest_group // 8)


@frozen
class Family:
    """Files that make one table: a dataset's shards, or loose files with columns in common."""

    files: list[Described]
    inputs: list[str]  # They name just these files.
    beside: Place  # The user named this, so the output must stay out of it.
    flags: list[str]  # They say how to read the inputs.
    reader: str | None = None  # The dataset was made for this reader.

    @property
    def rows(self) -> int:
        return sum(each.rows or 0 for each in self.files)

    def by_split(self) -> list["Family"]:
        splits: dict[str | None, list[Described]] = {}
        for each in self.files:
            splits.setdefault(each.split, []).append(each)
        if len(splits) < 2:
            return [self]
        folder, stem = self.beside.parent, self.beside.name.partition(".")[0]
        return [
            replace(self, files=files, inputs=_arguments(files), beside=folder / f"{stem}-{split}")
            for split, files in splits.items()
        ]


def _arguments(files: list[Described]) -> list[str]:
    """Patterns for the shards of a split, if they match no more and no fewer. Else each file."""
    folder, split = files[0].file.place.parent, files[0].split
    if all(each.file.shard and each.file.place.parent == folder for each in files):
        names = list(folder.children())
        # The second pattern matches appended shards.
        endings = (f"{split}-[0-9]*-of-*", f"{split}-a[0-9]*-of-*")
        matches = {ending: found for ending in endings if (found := matching(names, ending))}
        if set().union(*matches.values()) == {each.file.place.name for each in files}:
            return [pattern(folder, ending) for ending in matches]
    return [file_argument(each.file) for each in files]


def argument(place: Place) -> str:
    return place.path if place.is_local else str(place)


def file_argument(file: InputFile) -> str:
    """Hive folders count only below a glob's root, so those are spelled as a pattern."""
    path = argument(file.place)
    if not file.partition:
        return path
    head, *tail = glob.escape(path).rsplit("=", len(file.partition) + file.place.name.count("="))
    return "[=]".join([head, *tail])


def pattern(folder: Place, ending: str) -> str:
    return posixpath.join(glob.escape(argument(folder)), ending)


def _before_equals(column: str) -> str:
    """A column's name, or a pattern for it if it has an equals sign of its own."""
    return re.sub(r"[,=]", "?", glob.escape(column)) if "=" in column else column


def new_output(beside: Place, suffix: str = "mended") -> str:
    while re.search(r"[*?\[]", beside.parent.path) and beside.parent.stat() is None:
        beside = beside.parent
    stem = re.sub(r"[^\w-]+", "_", beside.name.partition(".")[0]).strip("_") or "data"
    can_write = (
        os.access(beside.parent.path, os.W_OK)
        if beside.is_local
        else beside.url.startswith("s3") and "/" in beside.path
    )
    folder = beside.parent if can_write else Place(os.getcwd())
    if re.search(r"[*?\[]", beside.name) and beside.stat() is None and folder.name:
        folder, stem = folder.parent, folder.name  # A pattern might match the output too.
    names = (f"{stem}-{suffix}{number if number > 1 else ''}" for number in count(1))
    return argument(next(folder / name for name in names if (folder / name).stat() is None))


def mending_command(
    family: Family, limits: Limits, extra: Sequence[str] = (), suffix: str = "mended"
) -> list[str]:
    """One command for all of a family's findings, so that its output has none."""
    first = family.files[0]
    format = first.file.format if first.file.format in FORMATS else "parquet"
    words = ["shardtool", "convert", *family.inputs, "-o", new_output(family.beside, suffix)]
    words += [*family.flags, *extra]
    if limits.reader:
        target = target_named(limits.reader)
        format = next(iter(target.codecs))
        words += ["--for", limits.reader, *_flags_for(target, family)]
    elif family.reader:
        words += ["--for", family.reader, "-f", format]
    elif format != "parquet":
        words += ["-f", format]
    if format == "parquet":
        size = min(DEFAULT_GROUP_BYTES, limits.largest_group // 3)
        words += [
            "--row-group-size",
            f"{size // MB}MB" if size >= 4 * MB else f"{size // 1000 or 1}kB",
        ]
    if limits.readers and family.rows >= limits.readers:
        stored = sum(each.file.stat.size for each in family.files)
        rounds = math.ceil(stored / DEFAULT_SHARD_SIZE / limits.readers)
        words += ["--num-shards", str(min(family.rows, limits.readers * max(1, rounds)))]
    words += _column_flags(family)
    if format == "tfrecord" and first.header and first.header.layout.get("lossless"):
        words.append("--lossless")  # Its readers expect raw bytes for float64.
    if not family.rows:
        words.append("--allow-empty")
    if format == first.file.format == "webdataset":
        words += _member_flags(first)
    return words


def _flags_for(target: Target, family: Family) -> Iterator[str]:
    fields = {field.name: field for each in family.files for field in each.schema or ()}
    twins, lowered = target.twins(list(fields)), [name.lower() for name in fields]
    for name, new in zip(fields, distinct(lowered), strict=True):
        if name in twins:
            yield f"--rename={name}={new}"
    changed = target.changes(pa.schema(fields.values()), Encoding(next(iter(target.codecs))))
    times = [name for name in changed if pa.types.is_timestamp(fields[name].type)]
    # Integers keep the digits that the reader's times would lose.
    fine = {name for each in family.files for name, value in _extremes(each, times) if value % 1000}
    yield from (f"--cast={_before_equals(name)}=int64" for name in sorted(fine))


def _column_flags(family: Family) -> Iterator[str]:
    unreadable = {name for each in family.files for name in each.unreadable}
    for name in sorted(unreadable):
        yield f"--drop={name}"
    united: dict[str, pa.DataType] = {}
    casts: dict[str, str] = {}
    for field in (field for each in family.files for field in each.schema or ()):
        old = united.setdefault(field.name, field.type)
        try:
            united[field.name] = unify(old, field.type)
        except ValueError:
            is_json = is_nested(old) or is_nested(field.type) or pa.binary() in (old, field.type)
            casts[field.name] = "json" if is_json else casts.get(field.name, "string")
    floats = {name for name, kind in united.items() if kind == pa.float64()} - casts.keys()
    for each in family.files:
        casts |= dict.fromkeys(_too_large_for_floats(each, floats), "string")
    # Text formats settle such a clash by themselves.
    for name, kind in casts.items() if family.files[0].file.format not in ("csv", "jsonl") else ():
        yield f"--cast={_before_equals(name)}={kind}"


def _too_large_for_floats(described: Described, names: set[str]) -> Iterator[str]:
    """Those of these columns whose Parquet statistics show an integer that a float would round."""
    types = {field.name: field.type for field in described.schema or () if field.name in names}
    wide = [name for name, kind in types.items() if kind in (pa.int64(), pa.uint64())]
    for name, value in _extremes(described, wide):
        if abs(value % 2**64 if types[name] == pa.uint64() else value) > EXACT_IN_FLOAT:
            yield name


def _extremes(described: Described, names: list[str]) -> Iterator[tuple[str, int]]:
    """The least and the greatest value in each row group, for columns of eight-byte integers."""
    if not names or described.file.format != "parquet":
        return
    from shardtool._sources.parquet.reader import Reader

    with Reader(described.file) as reader:
        for name in reader.leaves.keys() & set(names):
            for group in range(len(reader.groups.rows)):
                chunk = reader.groups.chunk(group, reader.leaves[name][0])
                yield from ((name, chunk.lowest), (name, chunk.highest))


def _member_flags(described: Described) -> Iterator[str]:
    """Keep the samples' keys and the members' names."""
    if described.header:
        layout = described.header.layout
        key, names = layout["key"], {c: m["name"] for c, m in layout["members"].items()}
    else:
        key = KEY
        names = {
            field.name: field.name
            for field in described.schema or ()
            if field.type in (pa.binary(), pa.int64())
            or is_tensor(field.type)
            or field.name == "txt"
        }
    yield from ("--key", key) if key else ()
    for column, name in names.items():
        if re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", name) and name != "json" and "=" not in column:
            yield from ("--member", f"{column}={name}")
