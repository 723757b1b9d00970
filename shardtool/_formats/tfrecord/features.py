"""Which features a column becomes. docs/format.md has the rules in prose."""

from collections.abc import Iterator

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes, is_listlike, item_type
from shardtool._core.errors import DataError

INTS, FLOATS, BYTES = "int64_list", "float_list", "bytes_list"


def lengths_name(name: str, depth: int) -> str:
    return f"{name}/row_lengths_{depth}"


def nulls_name(name: str, depth: int) -> str:
    return f"{name}/nulls_{depth}"


def is_raw(kind: pa.DataType, lossless: bool) -> bool:
    """Whether all of a row's values are one string of little-endian bytes."""
    return lossless and pa.types.is_float64(kind)


def leaf_kind(kind: pa.DataType, lossless: bool) -> str:
    if pa.types.is_string(kind) or is_bytes(kind) or pa.types.is_decimal(kind):
        return BYTES
    if pa.types.is_floating(kind):
        return BYTES if is_raw(kind, lossless) else FLOATS
    return INTS


def features_of(
    name: str, kind: pa.DataType, lossless: bool, depth: int = 0
) -> Iterator[tuple[str, str | None]]:
    """Each feature's name and list kind; None for those that only mark nulls, and are rare."""
    if depth:
        yield nulls_name(name, depth), None
    if pa.types.is_struct(kind):
        if not depth:
            yield name, None
        for field in kind:
            yield from features_of(f"{name}/{field.name}", field.type, lossless, depth)
    elif is_listlike(kind):
        if depth:
            yield lengths_name(name, depth), INTS
        yield from features_of(name, item_type(kind), lossless, depth + 1)
    else:
        yield name, leaf_kind(kind, lossless)


def feature_kinds(schema: pa.Schema, lossless: bool) -> dict[str, str]:
    owners: dict[str, str] = {}
    kinds = {}
    for column in schema:
        for name, kind in features_of(column.name, column.type, lossless):
            if name in owners:
                raise DataError(
                    f"Columns {owners[name]!r} and {column.name!r} would both write the feature "
                    f"{name!r}. Use --rename on one, or --cast it to json."
                )
            owners[name] = column.name
            if kind:
                kinds[name] = kind
    return kinds
