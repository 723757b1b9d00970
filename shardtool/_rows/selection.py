"""From the inputs' columns to the output's: --columns, --drop, --rename, --cast and --schema."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays, jsontext
from shardtool._core.arrow.conform import FAILURES, conform, exactly, first_failure, rounding
from shardtool._core.arrow.schema import (
    is_listlike,
    is_nested,
    item_type,
    plain_schema,
    plain_type,
    rebuild,
    schema_from_json,
)
from shardtool._core.arrow.typetext import format_type, parse_type
from shardtool._core.errors import BadValue, DataError, UsageError
from shardtool._core.words import brief, listed
from shardtool._options.spec import Columns

_JSON = "json"


@dataclass(frozen=True)
class Selection:
    schema: pa.Schema  # true types, under their output names
    sources: tuple[str, ...]  # each column's name in the inputs
    cast: frozenset[str] = frozenset()  # output names
    as_json: tuple[tuple[str, pa.DataType], ...] = ()  # output names, with their types before

    @classmethod
    def whole(cls, schema: pa.Schema) -> "Selection":
        return cls(schema, tuple(schema.names))

    def only(self, kept: Sequence[str]) -> "Selection":
        positions = [self.schema.get_field_index(name) for name in kept]
        schema = pa.schema([self.schema.field(position) for position in positions])
        return Selection(schema, tuple(self.sources[p] for p in positions), self.cast, self.as_json)

    @cached_property
    def plain(self) -> pa.Schema:
        return plain_schema(self.schema)

    @cached_property
    def wanted(self) -> pa.Schema:
        """What to ask of a piece."""
        before = dict(self.as_json)
        types = [before.get(field.name, field.type) for field in self.plain]
        return pa.schema(zip(self.sources, types, strict=True))

    @cached_property
    def _checks_values(self) -> bool:
        return bool(self.as_json) or any(
            not f.nullable and f.name in self.cast for f in self.schema
        )

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A piece's batch in the plain output schema. Raises BadValue."""
        if batch.schema.equals(self.wanted) and not self._checks_values:
            same_names = self.wanted.equals(self.plain)
            return batch if same_names else batch.rename_columns(self.plain.names)
        given = dict(zip(batch.schema.names, batch.columns, strict=True))
        absent, columns = pa.nulls(batch.num_rows), []
        for source, field, kind in zip(self.sources, self.schema, self.plain.types, strict=True):
            column = given.get(source, absent)
            if column.type != kind or field.name in self.cast:
                column = self._converted(column, field, kind)
            columns.append(column)
        return pa.RecordBatch.from_arrays(columns, schema=self.plain)

    def _converted(self, column: pa.Array, field: pa.Field, kind: pa.DataType) -> pa.Array:
        if field.name in dict(self.as_json):
            return jsontext.to_json(conform(column, plain_type(column.type))).view(pa.string())
        asked = field.name in self.cast
        if asked and not field.nullable and column.null_count:
            row = int(arrays.numbers(column.is_null()).argmax())
            raise BadValue(row, field.name, "a null, where --schema says there are none.")
        convert = partial(conform, kind=kind, leaf=rounding if asked else exactly)
        with suppress(*FAILURES):
            return convert(column)
        row, reason = first_failure(column, convert), ""
        try:
            convert(column[row : row + 1])
        except FAILURES as error:  # for this value alone, or Arrow may speak of another
            reason = " (" + str(error).partition("\n")[0][:200] + ")"
        hint = "Choose another type." if asked else "Choose its type with --cast."
        problem = f"cannot cast {_shown(column[row])} to {format_type(field.type)}{reason}."
        raise BadValue(row, field.name, f"{problem} {hint}")


def _shown(value: pa.Scalar) -> str:
    try:
        return brief(value.as_py())
    except (ValueError, OverflowError):
        return "the value"


def select(
    schema: pa.Schema, columns: Columns, unreadable: dict[str, str], clashing: dict[str, str]
) -> Selection:
    """A column that is unreadable must be dropped. One whose types clash may be cast instead."""
    kept = names.match(columns.keep, schema.names, "--columns") if columns.keep else schema.names
    dropped = set(names.match(columns.drop, schema.names, "--drop"))
    kept = [name for name in kept if name not in dropped]
    if schema.names and not kept:
        raise UsageError("--drop leaves no column.")
    renamed = _renamed(kept, columns.rename)
    fields = {renamed[name]: schema.field(name).with_name(renamed[name]) for name in kept}
    cast: set[str] = set()
    as_json: dict[str, pa.DataType] = {}
    if columns.pinned is not None:
        known = _either_name(renamed)
        for field in _pinned(columns.pinned, [*known, *schema.names]):
            if field.name in known:  # and not dropped
                fields[known[field.name]] = field.with_name(known[field.name])
                cast.add(known[field.name])
    for patterns, text in columns.cast:
        for name in by_either_name([patterns], renamed, "--cast"):
            field = fields[name]
            if text.lower() == _JSON:
                as_json[name] = as_json.get(name, plain_type(field.type))
            else:
                as_json.pop(name, None)
            fields[name] = pa.field(name, pa.string() if name in as_json else _target(field, text))
            cast.add(name)
    sources = {new: old for old, new in renamed.items()}
    problems = {n: why for n, why in clashing.items() if renamed.get(n) not in cast} | unreadable
    if failed := [name for name in kept if name in problems]:
        others = f" Also unreadable: {listed(failed[1:], 30)}."
        raise DataError(problems[failed[0]] + (others if failed[1:] else ""))
    return Selection(
        pa.schema(fields.values()),
        tuple(sources[name] for name in fields),
        frozenset(cast),
        tuple(as_json.items()),
    )


def _either_name(renamed: dict[str, str]) -> dict[str, str]:
    """A renamed column answers to its old name too, unless another has taken it."""
    return renamed | {new: new for new in renamed.values()}


def by_either_name(patterns: Sequence[str], renamed: dict[str, str], flag: str) -> list[str]:
    """The output names of the columns that these patterns match."""
    known = _either_name(renamed)
    return list(dict.fromkeys(known[name] for name in names.match(patterns, list(known), flag)))


def _renamed(kept: list[str], pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    renamed = {name: name for name in kept}
    for old, new in pairs:
        if old not in renamed:
            raise names.unknown(old, kept, "--rename")
        renamed[old] = new
    if repeated := [name for name, count in Counter(renamed.values()).items() if count > 1]:
        raise UsageError(f"--rename gives two columns the name {listed(repeated)}.")
    return renamed


def _target(field: pa.Field, text: str) -> pa.DataType:
    try:
        target = parse_type(text)
    except ValueError as error:
        raise UsageError(
            f"--cast: {error}. Types look like int32, float16, string, timestamp[ms], "
            "decimal(9,2), list<int64> or json."
        ) from None

    def inside(kind: pa.DataType) -> pa.DataType:
        """A plain type, asked of a list or a tensor, is meant for its items."""
        if is_listlike(kind) and not pa.types.is_struct(item_type(kind)):
            return rebuild(kind, inside)
        if is_nested(kind):
            raise UsageError(f"--cast: {field.name!r} is nested. Use {field.name}=json for text.")
        return target

    return target if is_nested(target) else inside(field.type)


def _pinned(text: str, known: list[str]) -> pa.Schema:
    try:
        pinned = schema_from_json(json.loads(text))
    except ValueError as error:
        raise UsageError(f"--schema is not the output of `shardtool schema`: {error}") from None
    for name in set(pinned.names) - set(known):
        raise names.unknown(name, known, "--schema")
    return pinned
