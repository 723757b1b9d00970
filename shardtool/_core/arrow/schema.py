"""Schemas: as JSON, and in the two forms that the program uses.

The *true* schema is what users see and shards record. Inside, rows travel in its *plain* form,
which has one type for each kind of value, so that encoders need no case for the rest.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.typetext import MAX_DEPTH, format_type, parse_type

types = pa.types
INTERVAL_PARTS = pa.struct({"months": pa.int32(), "days": pa.int32(), "nanoseconds": pa.int64()})


def schema_to_json(schema: pa.Schema) -> dict[str, Any]:
    columns = []
    for field in schema:
        column: dict[str, Any] = {"name": field.name, "type": format_type(field.type)}
        columns.append(column if field.nullable else column | {"nullable": False})
    return {"columns": columns}


def schema_from_json(document: Any) -> pa.Schema:
    """Raises ValueError."""
    parse = lru_cache(parse_type)
    try:
        return pa.schema(
            pa.field(column["name"], parse(column["type"]), column.get("nullable", True))
            for column in document["columns"]
        )
    except (KeyError, TypeError, AttributeError):
        raise ValueError('expected {"columns": [{"name": ..., "type": ...}, ...]}') from None


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def is_permuted(kind: pa.DataType) -> bool:
    """Whether it is a tensor whose axes are stored in another order than they are meant."""
    axes = (kind.permutation or []) if is_tensor(kind) else []
    return axes != sorted(axes)


def in_logical_order(tensor: pa.DataType) -> pa.DataType:
    axes, names = tensor.permutation, tensor.dim_names
    shape = [tensor.shape[axis] for axis in axes]
    return pa.fixed_shape_tensor(tensor.value_type, shape, names and [names[at] for at in axes])


def is_listlike(kind: pa.DataType) -> bool:
    """Lists of any layout, maps (lists of key and value) and tensors (lists of numbers)."""
    return isinstance(kind, _LISTS)


_LISTS = (
    pa.ListType,
    pa.MapType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
    pa.FixedShapeTensorType,
)


def is_nested(kind: pa.DataType) -> bool:
    return is_listlike(kind) or types.is_struct(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_fixed_size_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind)


def item_type(kind: pa.DataType) -> pa.DataType:
    if types.is_map(kind):
        return pa.struct([("key", kind.key_type), ("value", kind.item_type)])
    return kind.value_type


def inner_types(kind: pa.DataType) -> list[pa.DataType]:
    if is_listlike(kind):
        return [item_type(kind)]
    return [field.type for field in kind] if types.is_struct(kind) else []


def walk(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type and all that it holds."""
    yield kind
    for inner in inner_types(kind):
        yield from walk(inner)


def rebuild(
    kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType], keep_not_null: bool = False
) -> pa.DataType:
    """The same nesting, with `change` applied to the types one level in."""

    def field(old: pa.Field, name: str) -> pa.Field:
        return pa.field(name, change(old.type), old.nullable or not keep_not_null)

    if is_tensor(kind):
        return pa.fixed_shape_tensor(
            change(kind.value_type), kind.shape, kind.dim_names, kind.permutation
        )
    if types.is_struct(kind):
        return pa.struct([field(old, old.name) for old in kind])
    if types.is_map(kind):
        return pa.map_(change(kind.key_type), field(kind.item_field, "value"))
    if types.is_large_list(kind) and keep_not_null:
        return pa.large_list(field(kind.value_field, "item"))
    return pa.list_(field(kind.value_field, "item"), getattr(kind, "list_size", -1))


def with_leaves(
    kind: pa.DataType, is_chosen: Callable[[pa.DataType], bool], new: pa.DataType
) -> pa.DataType:
    """The same nesting, with the chosen innermost types replaced."""
    if not any(map(is_chosen, walk(kind))):
        return kind
    return (
        rebuild(kind, lambda inner: with_leaves(inner, is_chosen, new)) if is_nested(kind) else new
    )


def true_type(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    """The nearest type that a shard can record. Raises ValueError where there is none."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if is_permuted(kind):
        return in_logical_order(kind)
    if types.is_run_end_encoded(kind):
        return true_type(kind.value_type, depth)
    if is_nested(kind):
        return rebuild(kind, lambda inner: true_type(inner, depth + 1), keep_not_null=True)
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind in (pa.json_(), pa.uuid()) else true_type(kind.storage_type, depth)
    if types.is_dictionary(kind):
        entries = true_type(kind.value_type, depth)
        # Arrow cannot make a dictionary of nested values, such as the intervals of pandas.cut.
        return entries if is_nested(entries) else pa.dictionary(kind.index_type, entries)
    if types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if kind == pa.month_day_nano_interval():
        return INTERVAL_PARTS
    if types.is_union(kind) or types.is_interval(kind):
        raise ValueError(f"its type {kind} is not supported")
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


_SMALL = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def plain_type(kind: pa.DataType) -> pa.DataType:
    if is_nested(kind):
        return rebuild(kind, plain_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return _SMALL.get(kind, kind)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema((field.name, plain_type(field.type)) for field in schema)
