"""From what each file holds to one sequence of rows, under one schema."""

import re
from collections.abc import Iterator, Set
from functools import cache
from itertools import groupby

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.meanings import Meaning
from shardtool._core.arrow.typetext import format_type
from shardtool._core.arrow.unify import unify
from shardtool._core.errors import DataError, UsageError
from shardtool._core.notices import Located, Notice
from shardtool._core.runtime.sharing import shared
from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._dataset import hive
from shardtool._rows import references
from shardtool._rows.rows import Origin, Part, Rows
from shardtool._rows.selection import Selection, unusable
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Request, Scanned

APPEND_CLASH = (
    "Mend the new input, or make the dataset again with --cast, and --overwrite in place of "
    "--append."
)
_LACKING = "columns that only other files have are read as null: {names}"


def unite(
    files: list[Scanned], stated: list[Scanned], request: Request
) -> tuple[Rows, list[Located]]:
    """`stated` gives the columns of whole datasets, which their shards may lack."""
    earlier = request.earlier if request.is_appending else None
    stated = [earlier, *stated] if earlier else stated
    scans, datasets = stated + files, {each.file.place for each in stated}
    fields, clashing = _united_fields(scans, earlier)
    if request.earlier and not earlier:
        fields = _as_in_training(fields, request.earlier.schema)
    notices = []
    for scanned, lacking in _lacking(scans, request.chosen(list(fields))):
        fields |= {name: fields[name].with_nullable(True) for name in lacking}
        if scanned is not earlier and scanned.file.dataset not in datasets:
            supplied = {request.reading.source_column, *dict(scanned.file.partition)}
            if as_null := tuple(name for name in lacking if name not in supplied):
                notices.append((scanned.file.name, Notice(_LACKING, as_null)))
    if len(files) + bool(earlier) > 1 and not all(each.file.header for each in files):
        fields = {name: _with_room_for_categories(field) for name, field in fields.items()}
    partitions = _partition_types(scans)
    # Today's folder may be k=7 where an earlier one was k=007.
    partitions |= {
        n: pa.string() for n in partitions if n in fields and fields[n].type == pa.string()
    }
    source = request.reading.source_column
    if source in partitions or any(
        source in s.schema.names and not s.has_sources for s in _distinct_schemas(scans) if source
    ):
        raise UsageError(f"--source-column: there is a column {source!r} already.")
    partitions |= {source: pa.string()} if source else {}
    for name, kind in partitions.items():
        fields.setdefault(name, pa.field(name, kind))
    names.check_column_count(len(fields), "The input")
    for name in filter(names.is_internal, fields):
        if not name.startswith(references.PREFIX):
            raise DataError(f"The name of the column {name!r} starts with a zero byte. Rename it.")
    chosen = request.chosen([name for name in fields if not names.is_internal(name)])
    unreadable = {name: why for scanned in scans for name, why in scanned.unreadable.items()}
    if problems := {name: why for name, why in unreadable.items() if name in chosen}:
        raise unusable(problems)
    # A column that no step needs was not parsed. It keeps its name, so that steps can drop it.
    schema = pa.schema(
        field if name in chosen or names.is_internal(name) else pa.field(name, pa.null())
        for name, field in fields.items()
    )
    selection = Selection(
        schema,
        tuple(fields),
        clashes=tuple((name, why) for name, why in clashing.items() if name in chosen),
        meanings=_meanings(files, chosen),
    )
    return Rows(list(_parts(files, partitions, request)), selection), notices


def _as_in_training(fields: dict[str, pa.Field], training: pa.Schema) -> dict[str, pa.Field]:
    """New rows come in the order of the training columns, and in their types where those fit."""
    found = {}
    for old in training:
        if new := fields.get(old.name):
            found[old.name] = new.with_type(_training_type(old.type, new.type))
    return found | {name: field for name, field in fields.items() if name not in found}


def _training_type(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    is_alike = any(test(old) and test(new) for test in (pa.types.is_floating, pa.types.is_integer))
    if is_alike or (pa.types.is_integer(new) and (pa.types.is_floating(old) or old == pa.string())):
        return old
    try:
        return unify(old, new)
    except ValueError:  # A step that has learnt about this column will refuse it.
        return new


def _meanings(scans: list[Scanned], sources: Set[str]) -> tuple[tuple[str, Meaning], ...]:
    """The same integer must stand for the same class in every input."""
    first: dict[str, tuple[Meaning, str]] = {}
    for scanned in scans:
        for name, own in scanned.meanings:
            known, where = first.setdefault(name, (own, scanned.file.name))
            if name in sources and known is not own and known.classes != own.classes:
                raise DataError(
                    f"The numbers in {name!r} stand for other classes in {scanned.file.name} than "
                    f"in {where}. Convert what they were made from together, or --drop it."
                )
    return tuple((name, meaning) for name, (meaning, _) in first.items() if name in sources)


def _with_room_for_categories(field: pa.Field) -> pa.Field:
    """pandas picks the narrowest index for each file, and files may have different categories."""
    if not pa.types.is_dictionary(field.type) or field.type.index_type.bit_width >= 32:
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type))


def _united_fields(
    scans: list[Scanned], earlier: Scanned | None
) -> tuple[dict[str, pa.Field], dict[str, str]]:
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
                    + (APPEND_CLASH if earlier else "Choose one type with --cast, or --drop it.")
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


def _parts(
    scans: list[Scanned], partitions: dict[str, pa.DataType], request: Request
) -> Iterator[Part]:
    def folder_of(file: InputFile) -> Place | None:
        if file.spool or file.is_copy:
            return None
        return file.place if file.listing else shared(file.place.parent)

    @cache
    def constant(name: str, value: str | None, kind: pa.DataType) -> tuple[str, pa.Scalar]:
        return name, hive.values_of([value], kind)[0]

    for scanned in scans:
        file, first_row = scanned.file, 0
        columns = shared(frozenset(scanned.schema.names).difference(file.in_folders))
        types = partitions | {name: scanned.schema.field(name).type for name in file.in_folders}
        # Some writers keep a folder's column in the file too.
        source = request.reading.source_column
        pairs = [*file.partition, *([(source, file.relative or file.name)] if source else [])]
        constants = tuple(
            constant(*pair, types[pair[0]]) for pair in pairs if pair[0] not in columns
        )
        origin = Origin(
            file.name, file.kind.label, columns, constants, folder_of(file), scanned.split
        )
        for piece in scanned.pieces:
            if piece.rows:
                yield Part.whole(piece, origin, first_row)
            first_row += piece.rows
