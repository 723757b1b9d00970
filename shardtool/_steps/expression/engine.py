"""DuckDB, shut off from files and the network: it parses SQL, tells types and evaluates."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

Node = dict[str, Any]  # This is a node of the syntax tree that json_serialize_sql gives.
UTC = "UTC"

_SETTINGS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # Each of our own threads evaluates a batch.
}
_PLAIN_SELECT = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}


@cache
def _database(process: int) -> Any:
    """Keyed by process, because it does not survive a fork."""
    import duckdb

    database = duckdb.connect(config=_SETTINGS)  # type: ignore[arg-type]
    return database.execute("SET allowed_configs = ['TimeZone']; SET lock_configuration = true")


@contextmanager
def _as_value_errors() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError) as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(re.sub(r"^[\w ]+ Error: ", "", first_line).rstrip(". !")[:300]) from None


def _cursor() -> Any:
    return _database(os.getpid()).cursor()


def _quoted(text: str) -> str:
    """For use in place of a parameter, for which DuckDB would import pandas."""
    return "'" + text.replace("'", "''") + "'"


def fetch(query: str) -> list[tuple[Any, ...]]:
    with _as_value_errors(), _cursor() as cursor:
        return cursor.execute(query).fetchall()


def _statements(query: str, options: str = "") -> dict[str, Any]:
    return json.loads(fetch(f"SELECT json_serialize_sql({_quoted(query)}{options})")[0][0])


def parse(text: str) -> Node:
    """Raises ValueError for anything but one expression."""
    query = f"SELECT {text}"
    tree = _statements(query, ", skip_null := true, skip_empty := true, skip_default := true")
    if tree["error"] and tree["error_type"] == "parser":
        raise ValueError(tree["error_message"])
    select = tree["statements"][0]["node"] if len(tree.get("statements", ())) == 1 else {}
    is_plain = select.keys() <= _PLAIN_SELECT and select.get("from_table") == {"type": "EMPTY"}
    is_plain = is_plain and select["aggregate_handling"] == "STANDARD_HANDLING"
    if not is_plain or len(select["select_list"]) != 1 or "alias" in select["select_list"][0]:
        raise ValueError("it must be one expression, with no clause or second statement")
    # Only a tree with nothing skipped can be turned into SQL again.
    return _statements(query)["statements"][0]["node"]["select_list"][0]


@cache
def _any_select() -> dict[str, Any]:
    return _statements("SELECT 1")["statements"][0]


def unparse(node: Node) -> str:
    select = _any_select()
    statement = select | {"node": select["node"] | {"select_list": [node]}}
    document = json.dumps({"error": False, "statements": [statement]})
    return fetch(f"SELECT json_deserialize_sql({_quoted(document)})")[0][0].removeprefix("SELECT ")


def type_of(sql: str, batch: pa.RecordBatch) -> Any:
    """As DuckDB names it. Raises ValueError."""
    with _as_value_errors(), _cursor() as cursor:
        return cursor.from_arrow(_Source(batch)).project(sql).types[0]


def innermost_types(kind: Any) -> set[str]:
    """The names of all that one of DuckDB's types holds, such as 'float' and 'decimal'."""
    if kind.id in ("list", "array"):
        return innermost_types(kind.children[0][1])
    if kind.id in ("struct", "map", "tuple"):
        return {name for _, inner in kind.children for name in innermost_types(inner)}
    return {kind.id}


class _Source:
    """A table that DuckDB reads anew for each run of a query, so that its rows can be swapped."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch: pa.RecordBatch | None = batch
        self.__arrow_c_schema__ = batch.schema.__arrow_c_schema__

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        assert self.batch is not None
        return self.batch.__arrow_c_stream__()


@lru_cache(maxsize=256)
def _idle(sql: str, columns: pa.Schema, zone: str, process: int) -> list[tuple[Any, _Source, Any]]:
    """The parsed copies of a query that no thread is running, each with its cursor and source."""
    return []


def evaluate(sql: str, batch: pa.RecordBatch, zone: str) -> pa.Array:
    """Raises ValueError."""
    idle = _idle(sql, batch.schema, zone, os.getpid())
    with _as_value_errors():
        try:
            cursor, source, relation = idle.pop()
        except IndexError:
            # DuckDB knows an offset such as +05:30 only with this prefix.
            name = f"GMT{zone}" if zone.startswith(("+", "-")) else zone
            cursor, source = _cursor().execute(f"SET TimeZone = {_quoted(name)}"), _Source(batch)
            relation = cursor.from_arrow(source).project(sql)
        source.batch = batch
        values = pa.RecordBatchReader.from_stream(relation).read_all().column(0)
    source.batch = None
    idle.append((cursor, source, relation))
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
