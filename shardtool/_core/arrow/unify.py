"""The one type that holds the values of two others."""

import pyarrow as pa

from shardtool._core.arrow.schema import is_bytes, is_listlike, is_tensor, item_type, plain_type

types = pa.types
_UNITS = ("s", "ms", "us", "ns")


def unify(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Raises ValueError where there is none. A value that still does not fit fails when cast."""
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    one, other = plain_type(one), plain_type(other)
    united = one if one == other else _unify(one, other) or _unify(other, one)
    if united is None:
        raise ValueError(f"{one} and {other} do not mix")
    return united


def _unify(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if types.is_struct(one) and types.is_struct(other):
        fields = {field.name: field.type for field in one}
        for field in other:
            fields[field.name] = unify(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    if types.is_map(one) and types.is_map(other):
        return pa.map_(unify(one.key_type, other.key_type), unify(one.item_type, other.item_type))
    if is_tensor(one) and is_tensor(other) and one.shape == other.shape:
        return pa.fixed_shape_tensor(unify(one.value_type, other.value_type), one.shape)
    if all(is_listlike(kind) and not is_tensor(kind) for kind in (one, other)):
        return pa.list_(unify(item_type(one), item_type(other)))
    if is_bytes(one) and (is_bytes(other) or types.is_string(other)):
        return pa.binary()
    return _unify_numbers(one, other) or _unify_times(one, other)


def _unify_numbers(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    for same_kind in (types.is_floating, types.is_signed_integer, types.is_unsigned_integer):
        if same_kind(one) and same_kind(other):
            return one if one.bit_width > other.bit_width else other
    if types.is_signed_integer(one) and types.is_unsigned_integer(other):
        bits = max(one.bit_width, 2 * other.bit_width)
        return getattr(pa, f"int{bits}")() if bits <= 64 else pa.decimal128(20, 0)
    if types.is_floating(one) and types.is_integer(other):
        return pa.float64()
    if types.is_decimal(one) and (types.is_decimal(other) or types.is_integer(other)):
        other = other if types.is_decimal(other) else pa.decimal128(20, 0)
        scale = max(one.scale, other.scale)
        precision = scale + max(one.precision - one.scale, other.precision - other.scale)
        if precision <= 76:
            return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    return None


def _unify_times(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if types.is_date(one) and (types.is_date(other) or getattr(other, "tz", "") is None):
        return pa.date64() if types.is_date(other) else other
    for same_kind in (types.is_timestamp, types.is_duration, types.is_time):
        if same_kind(one) and same_kind(other):
            finer = max(one, other, key=lambda kind: _UNITS.index(kind.unit))
            if getattr(one, "tz", None) == getattr(other, "tz", None):
                return finer
            return pa.timestamp(finer.unit, "UTC") if one.tz and other.tz else None
    return None
