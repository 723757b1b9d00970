"""A few rows from a Python caller as Arrow columns, with no scratch. This is for serving."""

import json
from collections.abc import Container, Iterable, Mapping
from functools import reduce
from typing import Any

import pyarrow as pa

from shardtool._core.arrow import ragged
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_nested, plain_type, true_type
from shardtool._core.arrow.structs import without_nulls
from shardtool._core.errors import DataError, UsageError
from shardtool._sources.objects import tables, values

_PLAIN = (float, str, bool, bytes)
_ALL_AT_ONCE = 2**40


def columns_of(
    given: Any, wanted: Container[str], where: str, as_json: Container[str] = ()
) -> tuple[dict[str, pa.Array], int]:
    """The wanted columns and their length. A dict is one row, as it is among other rows.

    Nested values in the columns `as_json` become JSON text.
    """
    if isinstance(given, Mapping):
        return _of_rows([given], wanted, where, as_json), 1
    if tables.is_table(given):
        found, count = _of_table(given, wanted, where)
        nested = [name for name in found if name in as_json and is_nested(found[name].type)]
        return found | {name: _json_of_structs(found[name]) for name in nested}, count
    rows = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(f"{where} must be a dict, a list of dicts or a table.")
    return _of_rows(rows, wanted, where, as_json), len(rows)


def _of_rows(
    rows: list[Mapping], wanted: Container[str], where: str, as_json: Container[str]
) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for row in rows for name in row if name in wanted)
    found = {}
    for name in names:
        build = _json_column if name in as_json else _column
        found[name] = build([row.get(name) for row in rows], name, where)
    return found


def _json_column(given: list[Any], name: str, where: str) -> pa.Array:
    try:
        texts = [each if isinstance(each, str | None) else json.dumps(each) for each in given]
    except (TypeError, ValueError) as error:
        raise DataError(f"{where}, column {name!r}: {error}.") from None
    return pa.array(texts, pa.string())


def _json_of_structs(column: pa.Array) -> pa.Array:
    texts = (json.dumps(without_nulls(each), default=str) for each in column.to_pylist())
    return pa.array(texts, pa.string())


def _column(given: list[Any], name: str, where: str) -> pa.Array:
    try:
        if len(given) == 1 and type(given[0]) in _PLAIN:
            return pa.array(given)
        return values.column_of([values.snapshot(each)[0] for each in given])
    except values.FAILURES as error:
        raise DataError(f"{where}, column {name!r}: {error}.") from None


def _of_table(table: Any, wanted: Container[str], where: str) -> tuple[dict[str, pa.Array], int]:
    found: dict[str, list[pa.Array]] = {}
    count = 0
    for part in tables.parts_of(table, _ALL_AT_ONCE):
        is_batch = isinstance(part, pa.RecordBatch)
        own = dict(zip(part.schema.names, part.columns, strict=True)) if is_batch else part
        count += max(map(len, own.values()), default=0)
        for name, column in own.items():
            if name in wanted:
                array = _column(column, name, where) if isinstance(column, list) else column
                found.setdefault(name, []).append(conform(array, plain_type(true_type(array.type))))
    return {name: _joined(parts) for name, parts in found.items()}, count


def _joined(parts: list[pa.Array]) -> pa.Array:
    kind = reduce(ragged.merged, (part.type for part in parts))
    return pa.concat_arrays([conform(ragged.untensored(part, kind), kind) for part in parts])
