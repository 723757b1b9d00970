"""The types of parsed JSON values, found and built a column at a time."""

import json
import math
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.typetext import MAX_DEPTH
from shardtool._core.classes import frozen
from shardtool._core.notices import Notice
from shardtool._sources.text import numbers

# None where only nulls were seen, a set of the scalar kinds that fit, a list that holds the
# shape of the items, or a dict of the fields' shapes.
Shape = Any
MIXED: Shape = frozenset()  # No one type fits such values, so they are kept as JSON text.
FLOATS: Shape = frozenset(["float64"])
MOST_FIELDS = 1000  # An inner object with more is a map in disguise.

_TYPES = {**numbers.TYPES, "bool": pa.bool_(), "string": pa.string()}


@frozen
class Spelled:
    """A number that a float would change."""

    text: str


def shape_of(values: list[Any], depth: int = 1) -> Shape:
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if not kinds:
        return None
    if kinds <= {int, float, Spelled}:
        if Spelled in kinds:
            return MIXED
        integers = values if kinds == {int} else [v for v in values if type(v) is int]
        fitting = numbers.kinds_for(min(integers, default=0), max(integers, default=0))
        return fitting if kinds == {int} else fitting & FLOATS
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


def becomes_text(old: Shape, merged: Shape) -> bool:
    """Whether values that had a type of their own would now be JSON text."""
    if old is None or is_text(old):
        return False
    if is_text(merged):
        return True
    if isinstance(old, dict):
        return any(becomes_text(inner, merged[key]) for key, inner in old.items())
    return isinstance(old, list) and becomes_text(old[0], merged[0])


def to_json(shape: Shape) -> Any:
    """A set of kinds becomes one string, such as "float64 int64"."""
    if isinstance(shape, dict):
        return {key: to_json(inner) for key, inner in shape.items()}
    if isinstance(shape, list):
        return [to_json(shape[0])]
    return None if shape is None else " ".join(sorted(shape))


def from_json(stored: Any) -> Shape:
    if isinstance(stored, dict):
        return {key: from_json(inner) for key, inner in stored.items()}
    if isinstance(stored, list):
        return [from_json(stored[0])]
    return None if stored is None else frozenset(stored.split())


def any_within(shape: Shape, test: Any) -> bool:
    inner = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return test(shape) or any(any_within(each, test) for each in inner)


def notices(fields: dict[str, Shape]) -> list[Notice]:
    names = tuple(key for key, shape in fields.items() if any_within(shape, is_text))
    text = "no one type holds all values in {names} exactly, so those are kept as JSON text"
    return [Notice(text, names)] if names else []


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


def build(values: list[Any], shape: Shape, bare_strings: bool = False) -> pa.Array:
    """With `bare_strings`, a string among values that are kept as JSON text gets no quotes."""
    kind = type_of(shape)
    if is_text(shape):
        as_they_are = (type(None), str) if bare_strings else type(None)
        return pa.array([v if isinstance(v, as_they_are) else as_json(v) for v in values], kind)
    if not isinstance(shape, list | dict):
        return pa.array(values, kind)
    valid = np.array([value is not None for value in values], bool)
    if isinstance(shape, list):
        items = build(list(chain.from_iterable(filter(None, values))), shape[0], bare_strings)
        return arrays.make_list(kind, np.array([len(v or ()) for v in values], int), items, valid)
    children = [
        build([v.get(key) if v else None for v in values], shape[key], bare_strings)
        for key in shape
    ]
    return arrays.make_struct(kind, children, len(values), valid)


def as_json(value: Any) -> str:
    if isinstance(value, Spelled):
        return value.text
    with suppress(TypeError):  # This error says that a Spelled lies within.
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    return "{" + ", ".join(f"{as_json(key)}: {as_json(v)}" for key, v in value.items()) + "}"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} is there twice")
    return found


def _float(text: str) -> float | Spelled:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text[:30]} is too large for a float")
    is_suspect = not value or abs(value) >= numbers.LEAST_ROUNDED
    return Spelled(text) if is_suspect and numbers.is_changed_by_float(text) else value


# Python's default lets the last of two equal keys win, and reads 1e999 as infinity.
STRICT = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
# This is for text that has already passed the checks above.
parse_checked = json.JSONDecoder(parse_float=_float).decode
