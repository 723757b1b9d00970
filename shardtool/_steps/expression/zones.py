"""Times are worked on in their column's zone, though a query of DuckDB has only one."""

import pyarrow as pa

from shardtool._core.arrow.schema import is_nested, rebuild, walk
from shardtool._core.words import listed
from shardtool._steps.expression import trees
from shardtool._steps.expression.engine import UTC, Node
from shardtool._steps.expression.trees import Scope, build, children, function_name

_INSTANTS = {"timestamp with time zone", "timestamptz_ns"}
# These give the same in every zone, as long as all the values that they take are instants.
_AMONG_INSTANTS = {
    "COMPARISON", "BETWEEN", "CASE", "COMPARE_IN", "OPERATOR_COALESCE", "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL", "OPERATOR_TRY", "least", "greatest", "if", "ifnull", "nullif",
    "epoch", "epoch_ms", "epoch_us", "epoch_ns",
}  # fmt: skip
_DIFFERENCES = {"date_diff", "datediff", "date_sub", "datesub"}
_FIXED_UNITS = {"hour", "minute", "second", "millisecond", "microsecond"}


def zones_in(node: Node, columns: pa.Schema) -> set[str]:
    """Those of the columns that it reads."""
    found = set()
    for path in trees.columns_in(node):
        kind = pa.struct(columns)
        for name in path:
            fields = kind if pa.types.is_struct(kind) else ()
            kind = next((f.type for f in fields if f.name.lower() == name.lower()), kind)
            if not fields:
                break
        if kind != pa.struct(columns):
            found |= {each.tz for each in walk(kind) if getattr(each, "tz", None)}
    return found


def in_zone(kind: pa.DataType, zone: str) -> pa.DataType:
    if is_nested(kind):
        return rebuild(kind, lambda inner: in_zone(inner, zone))
    return pa.timestamp(kind.unit, zone) if getattr(kind, "tz", None) else kind


def with_elapsed_time(node: Node, scope: Scope) -> Node:
    """DuckDB subtracts by the calendar, and so counts 24 hours in a day that had 23."""
    node = trees.with_scoped_children(node, scope, with_elapsed_time)
    operands = children(node)
    if function_name(node) != "-" or len(operands) != 2:
        return node
    if not any(scope.types_in(each) & _INSTANTS for each in operands):
        return node
    if any(scope.types_in(each) == {"interval"} for each in operands):
        return node
    a, b = (
        each if scope.types_in(each) & _INSTANTS else build("x::TIMESTAMPTZ", x=each)
        for each in operands
    )
    return build(f"timezone('{UTC}', a) - timezone('{UTC}', b)", a=a, b=b)


def split_by_zone(tree: Node, scope: Scope) -> tuple[Node, dict[str, tuple[Node, str]]]:
    """For an expression over several zones. Each part with one zone becomes a column.

    Returns what is left, and the parts with their zones, by the names of their columns.
    Raises ValueError if what is left would depend on a zone.
    """
    columns, parts = scope.no_rows.schema, dict[str, tuple[Node, str]]()

    def split(node: Node, scope: Scope) -> Node:
        zones = zones_in(node, columns)
        uses_parameter = any(path[0].lower() in scope.parameters for path in trees.columns_in(node))
        if node["class"] == "COLUMN_REF" or not (zones or uses_parameter):
            return node
        if len(zones) == 1 and not uses_parameter:
            name = f"part {len(parts)} in one zone"
            parts[name] = node, zones.pop()
            return trees.column(name)
        if _depends_on_zone(node, scope):
            raise ValueError(
                f"its columns are in the time zones {listed(sorted(zones_in(tree, columns)))}, "
                "and it is not clear which one is meant. Choose with COLUMN AT TIME ZONE 'UTC'"
            )
        return trees.with_scoped_children(node, scope, split)

    return split(tree, scope), parts


def _depends_on_zone(node: Node, scope: Scope) -> bool:
    name, operands = function_name(node), children(node)
    types = [scope.types_in(each) for each in operands]
    if name == "timezone" or not any(each & _INSTANTS for each in types):
        return False
    if name in _DIFFERENCES:
        unit = operands[0].get("literal", {}).get("text", "").lower().removesuffix("s")
        return unit not in _FIXED_UNITS or not all(each <= _INSTANTS for each in types[1:])
    has_only_instants = all(each <= {*_INSTANTS, "boolean", "null"} for each in types)
    return not (has_only_instants and {name, node["class"], node["type"]} & _AMONG_INSTANTS)
