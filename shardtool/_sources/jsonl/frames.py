"""Tables that are one JSON value, as pandas' `to_json` writes them in each `orient` but records."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardtool._core import names
from shardtool._core.errors import Malformed
from shardtool._sources.text import shapes
from shardtool._sources.text.decoding import Chunk

STARTS_LISTS = re.compile(rb"\s*\[\s*\[")
STARTS_NESTED = re.compile(rb'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*[{\[]')
_LABEL = re.compile(r"-?\d+|\d{4}-\d\d-\d\d(T[\d:.]+Z?)?")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")

Rows = Iterator[dict[str, Any]]


def rows_in(value: Any) -> tuple[str, Rows] | None:
    """The orient and the rows, or None for a value that is more likely one row."""
    if isinstance(value, list):
        if not _are_all(value, list):
            return None
        columns = names.distinct([""] * max(map(len, value)))
        return "values", (dict(zip(columns, row, strict=False)) for row in value)
    if value.keys() == {"schema", "data"} and _are_all(value["data"], dict):
        return ("table", iter(value["data"])) if _has_fields(value["schema"]) else None
    if value.keys() - {"index"} == {"columns", "data"}:
        return _split(value["columns"], value.get("index"), value["data"])
    return _labelled(value)


def _are_all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _has_fields(schema: Any) -> bool:
    return isinstance(schema, dict) and _are_all(schema.get("fields"), dict)


def _split(columns: Any, index: Any, data: Any) -> tuple[str, Rows] | None:
    if not (isinstance(columns, list) and _are_all(data, list)):
        return None
    index = list(range(len(data))) if index is None else index
    if not isinstance(index, list) or len(index) != len(data):
        return None
    if any(len(row) != len(columns) for row in data):
        raise Malformed(f"it names {len(columns):,} columns, and some row has another number")
    given = names.distinct([n if isinstance(n, str) else shapes.as_json(n) for n in columns])
    return "split", _with_index(index, given, data)


def _labelled(table: dict[str, Any]) -> tuple[str, Rows] | None:
    """An object of objects that all have the same keys. One of the two levels labels the rows."""
    outer, parts = list(table), list(table.values())
    if not (parts and _are_all(parts, dict) and parts[0]):
        return None
    if any(part.keys() != parts[0].keys() for part in parts):
        return None
    inner = list(parts[0])
    by_outer = ([part[key] for key in inner] for part in parts)
    by_inner = ([part[key] for part in parts] for key in inner)
    if _are_labels(inner):
        return "columns", _with_index(_as_index(inner), outer, by_inner)
    if _are_labels(outer):
        return "index", _with_index(_as_index(outer), inner, by_outer)
    # Where rows have names, only the types can tell: each column has one, and they differ.
    kinds = list(map(shapes.shape_of, by_outer))
    is_scalar = all(kind is None or (isinstance(kind, frozenset) and kind) for kind in kinds)
    if is_scalar and len(inner) > 1 and len(set(kinds) - {None}) > 1:
        return "columns", _with_index(inner, outer, by_inner)
    return None


def _are_labels(keys: list[str]) -> bool:
    return all(map(_LABEL.fullmatch, keys))


def _as_index(keys: list[str]) -> list[Any]:
    return list(map(int, keys)) if all(map(_INTEGER.fullmatch, keys)) else keys


def _with_index(index: list[Any], columns: list[str], data: Iterable[list[Any]]) -> Rows:
    """An index that only counts the rows is left out."""
    if index == list(range(len(index))):
        return (dict(zip(columns, row, strict=True)) for row in data)
    every = [names.distinct([*columns, "index"])[-1], *columns]
    pairs = zip(index, data, strict=True)
    return (dict(zip(every, [label, *row], strict=True)) for label, row in pairs)


def as_chunks(rows: Rows, size: int) -> Iterator[Chunk]:
    """JSON lines, each of which is numbered as its row."""
    lines, first = bytearray(), 1
    for number, row in enumerate(rows, 1):
        lines += shapes.as_json(row).encode() + b"\n"
        if len(lines) >= size:
            yield Chunk(bytes(lines), first)
            lines, first = bytearray(), number + 1
    if lines:
        yield Chunk(bytes(lines), first)
