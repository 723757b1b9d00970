"""Scanning files, each with its reader, and uniting what they hold."""

import importlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from types import ModuleType
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import DataError, reading
from shardtool._core.names import check_column_count, match_any
from shardtool._core.notices import Notice, summarised
from shardtool._core.runtime.context import Context
from shardtool._core.runtime.sharing import shared
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._options.spec import Reading
from shardtool._rows.piece import Request, Scanned
from shardtool._rows.rows import Origin, Part, Rows
from shardtool._rows.selection import Selection, select
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.files import LABELS, InputFile, format_by_name, identified
from shardtool._sources.shards import ShardPiece, embedded_header

# Each has `scan`, and `settle` if its types depend on all files. They are imported when used.
_READERS = {
    "csv": "csv",
    "parquet": "parquet",
    "hdf5": "hdf5",
    "jsonl": "jsonl",
    "text": "text",
    "tfrecord": "examples",
    "webdataset": "archives",
}
_LACKING = "columns that only other files have are read as null: {names}"
Map = Callable[[Callable[..., Any], list[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Source:
    rows: Rows  # the output's columns, and then any that only keys need
    schema: pa.Schema
    notices: list[str]
    skipped_rows: int
    is_sample: bool


def is_read_in_place(file: InputFile) -> bool:
    return file.format in ("parquet", "hdf5") or file.header is not None


def _reader(format: str) -> ModuleType:
    return importlib.import_module(f"shardtool._sources.{_READERS[format]}")


def companions(files: list[InputFile], how: Reading) -> list[InputFile]:
    """The other files that these refer to, and that reading them may open."""
    paths: list[str] = []
    for file in files:
        may_be_hdf5 = (how.input_format or format_by_name(file.place.name)) in (None, "hdf5")
        if may_be_hdf5 and file.place.is_local and file.spool is None:
            with suppress(DataError), reading(file.name, "HDF5"):  # the scan will say what is wrong
                if identified(file, how.input_format).format == "hdf5":
                    paths += _reader("hdf5").other_files(file, how.hdf5_group or "/")
    places = map(Place, dict.fromkeys(paths))
    return [InputFile(str(place), place, stat) for place in places if (stat := place.stat())]


def scan_file(file: InputFile, context: Context, request: Request) -> Scanned:
    with reading(file.name, LABELS[file.format]):
        if not file.stat.size and file.spool is None and file.format in ("parquet", "hdf5"):
            raise DataError(f"{file.name} is empty (0 bytes), so it is not {LABELS[file.format]}.")
        if file.format != "parquet" and (header := file.header or embedded_header(file)):
            return Scanned(file, header.schema, [ShardPiece(file, header)])
        scanned = _reader(file.format).scan(file, request, context)
    if not scanned.rows and not scanned.schema.names and not scanned.findings:
        scanned.notices.append(Notice("the file is empty"))
    scanned.schema = shared(scanned.schema)
    return scanned


def settle(scans: list[Scanned], request: Request) -> None:
    by_format = defaultdict(list)
    for scanned in scans:
        if scanned.findings is not None:
            by_format[scanned.file.format].append(scanned)
    for format, group in by_format.items():
        _reader(format).settle(group, request.reading)


def scan(
    inputs: Inputs, request: Request, context: Context, map_tasks: Map | None = None
) -> Source:
    """`map_tasks` spreads the files over workers. Without it, or with a limit, they go in turn."""
    scans: list[Scanned] = []
    seen: list[int] = []

    def advance(rows: int, size: int) -> None:
        seen.append(size)
        context.advance(rows, size)

    def is_sample() -> bool:
        return bool(request.sample and sum(seen) >= request.sample)

    if map_tasks and request.limit is None:
        for scanned in map_tasks(partial(scan_file, request=request), inputs.files):
            inputs.files[len(scans)] = scanned.file  # or we keep both it and a worker's copy
            scans.append(scanned)
    else:
        left = request.limit
        for file in inputs.files:
            # Even for no rows, one is read to find the columns.
            own = replace(request, limit=1 if left == 0 else left)
            scans.append(scan_file(file, replace(context, advance=advance), own))
            left = None if left is None else max(0, left - scans[-1].rows)
            if is_sample() or (left == 0 and scans[-1].rows):
                break
    settle(scans, request)
    return replace(_unite(scans, inputs, request), is_sample=is_sample())


def _unite(scans: list[Scanned], inputs: Inputs, request: Request) -> Source:
    fields, clashing = _united_fields(scans)
    notices = [*inputs.notices, *(each for scanned in scans for each in scanned.located_notices)]
    for scanned, lacking in _lacking(scans, request.chosen(list(fields))):
        fields |= {name: fields[name].with_nullable(True) for name in lacking}
        notices.append((scanned.file.name, Notice(_LACKING, lacking)))
    if not scans:  # an empty split
        fields = {f.name: f for manifest in inputs.datasets.values() for f in manifest.schema}
    if len(scans) > 1 and not all(scanned.file.header for scanned in scans):
        fields = {name: _with_room_for_categories(field) for name, field in fields.items()}
    partitions = _partition_types(scans)
    for name, kind in partitions.items():
        fields.setdefault(name, pa.field(name, kind))
    check_column_count(len(fields), "The input")
    unreadable = {name: why for scanned in scans for name, why in scanned.unreadable.items()}
    schema = pa.schema(fields.values())
    selection = select(schema, request.columns, unreadable, clashing)
    rows = Rows(list(_parts(scans, partitions)), _with_keys(selection, schema, request))
    if request.limit is not None:
        rows = rows.between(0, request.limit)
    skipped = sum(scanned.skipped_rows for scanned in scans)
    return Source(rows, selection.schema, summarised(notices), skipped, False)


def _with_room_for_categories(field: pa.Field) -> pa.Field:
    """pandas picks the narrowest index for each file, and files may have different categories."""
    if not pa.types.is_dictionary(field.type) or field.type.index_type.bit_width >= 32:
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type))


def _with_keys(selection: Selection, schema: pa.Schema, request: Request) -> Selection:
    """A key may be a column that is not written, such as the id that decides the split."""
    taken = {*selection.sources, *selection.schema.names}
    extra = sorted(match_any(request.keys, schema.names) - taken)
    return replace(
        selection,
        schema=pa.schema([*selection.schema, *map(schema.field, extra)]),
        sources=(*selection.sources, *extra),
    )


def _united_fields(scans: list[Scanned]) -> tuple[dict[str, pa.Field], dict[str, str]]:
    fields: dict[str, pa.Field] = {}
    first_seen: dict[str, str] = {}
    clashing: dict[str, str] = {}
    distinct = _distinct_schemas(scans)
    for scanned in distinct:
        name = scanned.file.name
        if fields and fields.keys().isdisjoint(scanned.schema.names):
            raise DataError(
                f"{name} has no column in common with {distinct[0].file.name}: it has "
                f"{listed(scanned.schema.names)}. Use a glob that leaves one of them out"
                + (", or --no-header if they have none." if scanned.file.format == "csv" else ".")
            )
        for field in scanned.schema:
            old = fields.setdefault(field.name, field)
            first_seen.setdefault(field.name, name)
            try:
                kind = unify(old.type, field.type)
            except ValueError:
                clashing[field.name] = (
                    f"Column {field.name!r} is {format_type(old.type)} in "
                    f"{first_seen[field.name]} and {format_type(field.type)} in {name}. "
                    f"Choose one type with --cast, or --drop it."
                )
            else:
                fields[field.name] = old if old.equals(field) else pa.field(field.name, kind)
    return fields, clashing


def _lacking(scans: list[Scanned], chosen: set[str]) -> Iterator[tuple[Scanned, tuple[str, ...]]]:
    for schema, run in groupby(scans, lambda scanned: scanned.schema):
        if len(schema) and (lacking := tuple(sorted(chosen - set(schema.names)))):
            yield from ((scanned, lacking) for scanned in run)


def _distinct_schemas(scans: list[Scanned]) -> list[Scanned]:
    """The first file with each schema."""
    first: dict[pa.Schema, Scanned] = {}
    for schema, run in groupby(scans, lambda scanned: scanned.schema):
        first.setdefault(schema, next(run))
    return [scanned for schema, scanned in first.items() if len(schema)]


def _partition_types(scans: list[Scanned]) -> dict[str, pa.DataType]:
    """Integers only where every folder spells one plainly, so that 007 and 7 stay apart."""
    types: dict[str, pa.DataType] = {}
    for scanned in scans:
        for name, value in scanned.file.partition:
            is_integer = value is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)
            types[name] = types.get(name, pa.int64()) if is_integer else pa.string()
    return types


def _parts(scans: list[Scanned], partitions: dict[str, pa.DataType]) -> Iterator[Part]:
    @cache
    def constant(name: str, value: str | None) -> tuple[str, pa.Scalar]:
        return name, pa.scalar(value, pa.string()).cast(partitions[name])

    for scanned in scans:
        file, columns, first_row = scanned.file, shared(frozenset(scanned.schema.names)), 0
        # Some writers keep a folder's column in the file too.
        constants = tuple(constant(*pair) for pair in file.partition if pair[0] not in columns)
        origin = Origin(file.name, LABELS[file.format], columns, constants)
        for piece in scanned.pieces:
            if piece.rows:
                yield Part.whole(piece, origin, first_row)
            first_row += piece.rows
