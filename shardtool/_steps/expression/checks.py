"""What an expression may not do: see other rows, or give another result on another run."""

from collections import defaultdict
from functools import cache

from shardtool._steps.expression import engine, trees
from shardtool._steps.expression.engine import Node

UNSTABLE = "does not give the same result every time"
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}

_OTHER_ROWS = "reaches beyond one row"
_REFUSED_CLASSES = {
    "SUBQUERY": f"a subquery {_OTHER_ROWS}",
    "WINDOW": f"a window {_OTHER_ROWS}",
    "STAR": "it must name each column, with no * or COLUMNS",
    "POSITIONAL_REFERENCE": "it must name each column, and not give its position",
    "PARAMETER": "it has a parameter. Put text in single quotes",
}
# DuckDB's catalogue marks these no differently from functions that use only the time zone.
_OF_THE_PROCESS = {
    "current_setting", "current_schemas", "getvariable", "in_search_path", "version",
    "json_serialize_plan",
}  # fmt: skip
# Reading the catalogue takes as long as starting DuckDB, so these common ones are not looked up.
_HARMLESS = {
    "abs", "concat", "contains", "date_part", "date_trunc", "dayofweek", "epoch", "floor",
    "greatest", "hour", "isnan", "least", "len", "length", "list_filter", "list_transform",
    "list_value", "ln", "lower", "regexp_matches", "regexp_replace", "replace", "round", "sqrt",
    "starts_with", "strftime", "string_split", "substr", "trim", "upper",
}  # fmt: skip


@cache
def _doubtful_functions() -> dict[str, list[tuple[str, str, int, str]]]:
    """By name, each version of the functions that may be anything but plain and stable."""
    query = """SELECT DISTINCT function_name, function_type, stability, len(parameters),
        macro_definition FROM duckdb_functions()
        QUALIFY bool_or(function_type <> 'scalar' OR stability <> 'CONSISTENT')
        OVER (PARTITION BY function_name)"""
    found = defaultdict(list)
    for name, *facts in engine.fetch(query):
        found[name].append(tuple(facts))
    return dict(found)


def fault_in(tree: Node, within: tuple[str, ...] = ()) -> str:
    """Empty if it has none. `within` names the macros that led here."""
    for node in trees.descendants(tree):
        if fault := _REFUSED_CLASSES.get(node["class"]):
            return fault
        if within and node.get("column_names", [""])[0].lower() in CLOCK_WORDS:
            return f"{within[0]}() {UNSTABLE}"
        if node["class"] == "FUNCTION" and (fault := _fault_in_call(node, within)):
            return fault
    return ""


def _fault_in_call(call: Node, within: tuple[str, ...]) -> str:
    name = trees.function_name(call)
    if call["is_operator"] or name in _HARMLESS:
        return ""
    shown, versions = f"{(*within, name)[0]}()", _doubtful_functions().get(name, [])
    if name == "unlist" or (versions and not any(v[0] in ("scalar", "macro") for v in versions)):
        return f"{shown} {_OTHER_ROWS}"
    if name in _OF_THE_PROCESS or (name, len(call["arguments"])) == ("age", 1):
        return f"{shown} {UNSTABLE}"
    for kind, stability, parameters, definition in versions:
        is_new_macro = kind == "macro" and name not in within
        if is_new_macro and (fault := fault_in(engine.parse(definition), (*within, name))):
            return fault
        is_unstable = stability == "VOLATILE" or (stability != "CONSISTENT" and not parameters)
        if kind == "scalar" and is_unstable and name != "error":
            return f"{shown} {UNSTABLE}"
    return ""
