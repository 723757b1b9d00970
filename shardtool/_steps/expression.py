"""A DuckDB expression that sees one row's columns, and nothing else."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.conform import FAILURES, conform, first_failure
from shardtool._core.arrow.schema import is_tensor, plain_type, true_type, with_leaves
from shardtool._core.classes import frozen
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._rows.selection import Selection

_SETTINGS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # each of our own threads evaluates a batch
}
_OTHER_ROWS = "reaches beyond one row"
_UNSTABLE = "does not give the same result every time"
_REFUSED_CLASSES = {
    "SUBQUERY": f"a subquery {_OTHER_ROWS}",
    "WINDOW": f"a window {_OTHER_ROWS}",
    "STAR": "it must name each column, with no * or COLUMNS",
    "POSITIONAL_REFERENCE": "it must name each column, and not give its position",
    "PARAMETER": "it has a parameter. Put text in single quotes",
}
_PLAIN_SELECT = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
# DuckDB's catalogue marks these no differently from functions that use only the time zone.
_OF_THE_PROCESS = {
    "current_setting", "current_schemas", "getvariable", "in_search_path", "version",
    "json_serialize_plan",
}  # fmt: skip
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_FIRST_ROWS = 256  # of a result whose size cannot be foreseen


@cache
def _database(process: int) -> Any:
    """Keyed by process, because it does not survive a fork."""
    import duckdb

    database = duckdb.connect(config=_SETTINGS)  # type: ignore[arg-type]
    return database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")


def _cursor() -> Any:
    return closing(_database(os.getpid()).cursor())


@cache
def _catalogue() -> dict[str, list[tuple[str, str, int, str]]]:
    query = """SELECT DISTINCT function_name, function_type, stability, len(parameters),
        macro_definition FROM duckdb_functions()"""
    found: dict[str, list] = {}
    with _cursor() as cursor:
        for name, *facts in cursor.execute(query).fetchall():
            found.setdefault(name, []).append(facts)
    return found


def _parsed(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    query = (
        "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true, skip_default := true)"
    )
    with _cursor() as cursor:
        tree = json.loads(cursor.execute(query, [f"SELECT {text}"]).fetchone()[0])
    if tree["error"] and tree["error_type"] == "parser":
        raise ValueError(tree["error_message"])
    select = tree["statements"][0]["node"] if len(tree.get("statements", ())) == 1 else {}
    is_plain = select.keys() <= _PLAIN_SELECT and select.get("from_table") == {"type": "EMPTY"}
    is_plain = is_plain and select["aggregate_handling"] == "STANDARD_HANDLING"
    if not is_plain or len(select["select_list"]) != 1 or "alias" in select["select_list"][0]:
        raise ValueError("it must be one expression, with no clause or second statement")
    return select["select_list"][0]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for inner in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(inner)


def _fault(tree: dict[str, Any], within: tuple[str, ...] = ()) -> str:
    for node in _nodes(tree):
        if fault := _REFUSED_CLASSES.get(node["class"]):
            return fault
        if within and node.get("column_names", [""])[0].lower() in _CLOCK_WORDS:
            return f"{within[0]}() {_UNSTABLE}"
        if node["class"] == "FUNCTION" and (fault := _function_fault(node, within)):
            return fault
    return ""


def _function_fault(call: dict[str, Any], within: tuple[str, ...]) -> str:
    """`within` names the macros that led here."""
    name = call["function_name"].lower()
    arguments = call.get("arguments", call.get("children", ()))  # the second is DuckDB 1's word
    count = len(arguments) + ("schema" in call)  # as in x.lower()
    shown, versions = f"{(*within, name)[0]}()", _catalogue().get(name, [])
    if name == "unlist" or (versions and not any(v[0] in ("scalar", "macro") for v in versions)):
        return f"{shown} {_OTHER_ROWS}"
    if name in _OF_THE_PROCESS or (name, count) == ("age", 1):
        return f"{shown} {_UNSTABLE}"
    for kind, stability, parameters, definition in versions:
        is_new_macro = kind == "macro" and name not in within
        if is_new_macro and (fault := _fault(_parsed(definition), (*within, name))):
            return fault
        is_unstable = stability == "VOLATILE" or (stability != "CONSISTENT" and not parameters)
        if kind == "scalar" and is_unstable and name != "error":
            return f"{shown} {_UNSTABLE}"
    return ""


def _first_line(error: Exception) -> str:
    return re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0]).rstrip(". !")[:300]


class Expression:
    def __init__(self, text: str, flag: str) -> None:
        """Raises UsageError for all that can be told without the columns."""
        self.text, self._flag = text.strip().rstrip(";"), flag
        try:
            tree = _parsed(self.text)
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"{error}. A column with an odd name needs double quotes") from None
        if fault := _fault(tree):
            raise self._refusal(fault)
        found = (node.get("column_names") or [node.get("schema")] for node in _nodes(tree))
        self._names = list(dict.fromkeys(each[0] for each in found if each[0]))

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self._flag} {brief(self.text, 120)}: {problem}.")

    @property
    def patterns(self) -> list[str]:
        """For the columns that it may mean, as SQL ignores the case of letters."""

        def either_case(mark: str) -> str:
            is_letter = mark.isascii() and mark.isalpha()
            return (
                f"[{mark.lower()}{mark.upper()}]"
                if is_letter
                else re.sub("[, ]", "?", glob.escape(mark))
            )

        return ["".join(map(either_case, name)) for name in self._names]

    def bind(self, columns: Selection) -> "Bound":
        """Raises UsageError."""
        import duckdb

        known, seen = columns.renamed, dict[str, str]()
        for name in self._names:
            alike = [name] if name in known else [n for n in known if n.lower() == name.lower()]
            if len({known[n] for n in alike} | {seen.get(name.lower())} - {None}) > 1:
                raise self._refusal(
                    f"several columns are called {name!r}, but for the case of letters. "
                    "--rename one"
                )
            if alike:
                seen[name.lower()] = known[alike[0]]
            elif name.lower() in _CLOCK_WORDS:
                raise self._refusal(f"{name} {_UNSTABLE}")
        inputs = pa.schema(
            (name, _for_duckdb(columns.schema.field(seen[name]).type)) for name in seen
        )
        bound = Bound(self.text, self._flag, inputs, tuple(seen.values()), pa.null())
        nothing = pa.record_batch([pa.nulls(0)] * len(bound.needs), bound.needs)
        try:
            kind = bound.evaluate(nothing).type
        except duckdb.Error as error:
            missing = re.search(
                r'Referenced (?:column|table) "(.*?)" (?:was )?not found', str(error)
            )
            if missing:
                raise names.unknown(missing[1], list(known), self._flag) from None
            raise self._refusal(_first_line(error)) from None
        try:
            return replace(bound, type=plain_type(true_type(kind)))
        except ValueError as error:
            raise self._refusal(f"{error}. epoch() gives an interval's seconds") from None


def _for_duckdb(kind: pa.DataType) -> pa.DataType:
    if kind in (pa.uuid(), pa.json_()):
        return kind
    kind = plain_type(kind)
    return with_leaves(
        kind.storage_type if is_tensor(kind) else kind, pa.types.is_float16, pa.float32()
    )


@frozen
class Bound:
    """An expression with its columns. It travels in tasks."""

    text: str
    flag: str
    inputs: pa.Schema  # as DuckDB sees them
    columns: tuple[str, ...]  # the names that those have in a batch
    type: pa.DataType

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(self.columns))

    def evaluate(self, batch: pa.RecordBatch) -> pa.Array:
        given = [
            conform(batch[n], kind) for n, kind in zip(self.columns, self.inputs.types, strict=True)
        ]
        # DuckDB needs a column to count the rows by.
        table = pa.record_batch(given or [pa.nulls(len(batch))], self.inputs.names or ["no column"])
        with _cursor() as cursor:
            # This name is the cursor's own. In DuckDB 1, a relation's is shared with other threads.
            cursor.register("the batch", table.__arrow_c_stream__())
            answer = cursor.sql(f'SELECT {self.text}\nFROM "the batch"')
            return pa.RecordBatchReader.from_stream(answer).read_all().column(0).combine_chunks()

    def _checked(self, batch: pa.RecordBatch) -> pa.Array:
        import duckdb

        try:
            return conform(self.evaluate(batch), self.type)
        except (duckdb.Error, OSError) as error:
            raise ValueError(_first_line(error)) from None

    def values(self, batch: pa.RecordBatch, context: Context) -> Iterator[pa.Array]:
        """A few rows at a time, as a result may be far larger than they are. Raises BadValue."""
        at, count = 0, len(batch) if pa.types.is_primitive(self.type) else _FIRST_ROWS
        while len(rows := batch.slice(at, count)):
            try:
                found = self._checked(rows)
            except FAILURES as error:
                row = at + first_failure(rows, self._checked)
                problem = (
                    f"{self.flag} failed: {_first_line(error)}. try(...) gives null for such rows."
                )
                raise BadValue(row, "", problem) from None
            yield found
            at, count = (
                at + len(rows),
                max(1, context.batch_bytes * len(rows) // (found.nbytes + 1)),
            )
