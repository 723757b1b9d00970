"""The types of parsed JSON values, found and built a column at a time."""

import json
import math
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core import arrays
from shardtool._core.typetext import MAX_DEPTH
from shardtool._sources import numbers

# None where only nulls were seen, a set of the scalar kinds that fit, a list that holds the
# shape of the items, or a dict of the fields' shapes.
Shape = Any
MIXED: Shape = frozenset()  # no one type fits, so the values are kept as JSON text
MOST_FIELDS = 1000  # an inner object with more is a map in disguise

_TYPES = {**numbers.TYPES, "bool": pa.bool_(), "string": pa.string()}


def shape_of(values: list[Any], depth: int = 1) -> Shape:
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if not kinds:
        return None
    if kinds <= {int, float}:
        integers = values if kinds == {int} else [v for v in values if type(v) is int]
        fitting = numbers.kinds_for(min(integers, default=0), max(integers, default=0))
        return fitting & {"float64"} if float in kinds else fitting
    if len(kinds) > 1 or depth >= MAX_DEPTH:
        return MIXED
    if kinds == {list}:
        return [shape_of(list(chain.from_iterable(values)), depth + 1)]
    if kinds == {dict}:
        fields = by_key(values)
        if len(fields) > MOST_FIELDS:
            return MIXED
        return {key: shape_of(found, depth + 1) for key, found in fields.items()}
    return frozenset(["bool" if kinds == {bool} else "string"])


def by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            if key in fields:
                fields[key].append(value)
            else:
                fields[key] = [value]
    return fields


def merge(one: Shape, other: Shape) -> Shape:
    if one is None or other is None:
        return other if one is None else one
    if type(one) is not type(other):
        return MIXED
    if isinstance(one, list):
        return [merge(one[0], other[0])]
    if isinstance(one, dict):
        fields = merge_fields(one, other)
        return fields if len(fields) <= MOST_FIELDS else MIXED
    return one & other


def merge_fields(one: dict[str, Shape], other: dict[str, Shape]) -> dict[str, Shape]:
    return {key: merge(one.get(key), other.get(key)) for key in one | other}


def is_text(shape: Shape) -> bool:
    """An object that never has a field is text too: no format holds a struct without fields."""
    return shape in (MIXED, {})


def any_within(shape: Shape, test: Any) -> bool:
    inner = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return test(shape) or any(any_within(each, test) for each in inner)


def type_of(shape: Shape) -> pa.DataType:
    if shape is None:
        return pa.null()
    if is_text(shape):
        return pa.string()
    if isinstance(shape, list):
        return pa.list_(type_of(shape[0]))
    if isinstance(shape, dict):
        return pa.struct([(key, type_of(inner)) for key, inner in shape.items()])
    return next(kind for name, kind in _TYPES.items() if name in shape)


def build(values: list[Any], shape: Shape) -> pa.Array:
    kind = type_of(shape)
    if is_text(shape):
        return pa.array(
            [v if v is None else json.dumps(v, ensure_ascii=False) for v in values], kind
        )
    if not isinstance(shape, list | dict):
        return pa.array(values, kind)
    valid = np.array([value is not None for value in values], bool)
    if isinstance(shape, list):
        items = build(list(chain.from_iterable(filter(None, values))), shape[0])
        return arrays.make_list(kind, np.array([len(v or ()) for v in values], int), items, valid)
    children = [build([v.get(key) if v else None for v in values], shape[key]) for key in shape]
    return arrays.make_struct(kind, children, len(values), valid)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} is there twice")
    return found


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text[:30]} is too large for a float")
    return value


# Python's default lets the last of two equal keys win, and reads 1e999 as infinity.
parse_strictly = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float).decode
