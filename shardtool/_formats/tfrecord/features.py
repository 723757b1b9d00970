"""Which features a column becomes. docs/format.md has the rules in prose."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes, is_listlike, item_type
from shardtool._core.errors import DataError
from shardtool._formats.tfrecord.doubles import Doubles
from shardtool._options.output import Encoding

INTS, FLOATS, BYTES = "int64_list", "float_list", "bytes_list"


def lengths_name(name: str, depth: int) -> str:
    return f"{name}/row_lengths_{depth}"


def nulls_name(name: str, depth: int) -> str:
    return f"{name}/nulls_{depth}"


def is_raw(kind: pa.DataType, as_bytes: bool) -> bool:
    """Whether its values are stored as little-endian bytes."""
    return as_bytes and pa.types.is_float64(kind)


def leaf_kind(kind: pa.DataType, as_bytes: bool) -> str:
    if pa.types.is_string(kind) or is_bytes(kind) or pa.types.is_decimal(kind):
        return BYTES
    if pa.types.is_floating(kind):
        return BYTES if is_raw(kind, as_bytes) else FLOATS
    return INTS


def features_of(
    name: str, kind: pa.DataType, as_bytes: bool, depth: int = 0
) -> Iterator[tuple[str, str | None]]:
    """Each feature's name and list kind; None for those that only mark nulls, and are rare."""
    if depth:
        yield nulls_name(name, depth), None
    if pa.types.is_struct(kind):
        if not depth:
            yield name, None
        for field in kind:
            yield from features_of(f"{name}/{field.name}", field.type, as_bytes, depth)
    elif is_listlike(kind):
        if depth:
            yield lengths_name(name, depth), INTS
        yield from features_of(name, item_type(kind), as_bytes, depth + 1)
    else:
        yield name, leaf_kind(kind, as_bytes)


def feature_kinds(schema: pa.Schema, as_bytes: bool) -> dict[str, str]:
    owners: dict[str, str] = {}
    kinds = {}
    for column in schema:
        for name, kind in features_of(column.name, column.type, as_bytes):
            if name in owners:
                raise DataError(
                    f"Columns {owners[name]!r} and {column.name!r} would both write the feature "
                    f"{name!r}. Use --rename on one, or --cast it to json."
                )
            owners[name] = column.name
            if kind:
                kinds[name] = kind
    return kinds


def places_of(
    name: str, kind: pa.DataType, depth: int = 0
) -> Iterator[tuple[str, pa.DataType, int]]:
    """For a value and all that it holds, in preorder: its feature, type and depth in lists."""
    yield name, kind, depth
    if is_listlike(kind):
        yield from places_of(name, item_type(kind), depth + 1)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from places_of(f"{name}/{field.name}", field.type, depth)


def null_marks_of(name: str, kind: pa.DataType) -> list[str]:
    """The features that say which items of a column's lists are null."""
    return [nulls_name(each, depth) for each, _, depth in places_of(name, kind) if depth]


def doubles_for(schema: pa.Schema, encoding: Encoding) -> Doubles:
    """How new shards of these plain columns keep their float64 values."""
    places = (place for column in schema for place in places_of(column.name, column.type))
    names = [name for name, kind, _ in places if pa.types.is_float64(kind)]
    if encoding.lossless or not names:
        return Doubles(is_lossless=encoding.lossless)
    if encoding.reader == "tfds":  # TFDS cannot make one value of two features.
        return Doubles(is_itemized=True)
    taken = {name for column in schema for name, _ in features_of(column.name, column.type, False)}
    rests = {}
    for name in names:
        rest = f"{name}/rest"
        while rest in taken:
            rest += "_"
        taken.add(rest)
        rests[name] = rest
    return Doubles(rests=rests)


def append_clash(layout: Mapping[str, Any], schema: pa.Schema, encoding: Encoding) -> str:
    """Why no feature spec would read both shards of this layout and new ones, or nothing."""
    old, new = Doubles.of(layout), doubles_for(schema, encoding)
    kinds = feature_kinds(schema, new.are_bytes)
    for name, kind in layout["features"].items():
        if kind == FLOATS and kinds.get(name) == BYTES:
            return f"Its shards hold {name!r} rounded to 32 bits, and TFDS needs one form in all."
    for name, rest in old.rests.items():
        if new.rests.get(name) != rest:
            return f"Its shards keep digits of {name!r} in {rest!r}, which is now a column's name."
    return ""
