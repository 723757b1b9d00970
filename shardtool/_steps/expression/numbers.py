"""Rewrites SQL so that its numbers behave as NumPy's do.

DuckDB takes 0.5 for a decimal, ranks NaN above every number, and sums integers in 128 bits.
"""

from functools import partial, reduce

import pyarrow as pa

from shardtool._core.arrow.schema import walk
from shardtool._steps.expression import trees
from shardtool._steps.expression.engine import Node
from shardtool._steps.expression.trees import Scope, build, children, function_name

_FLOATS = {"float", "double"}
# The arguments of these are brought to one type, as the operands of an operator are.
_UNITING = {
    "+", "-", "*", "/", "//", "%", "least", "greatest", "if", "ifnull", "nullif", "list_value",
    "contains", "list_contains", "list_has", "list_position", "list_append", "list_prepend",
}  # fmt: skip
_SEARCHES = {"contains", "list_contains", "list_has", "array_contains", "array_has"}
# Each mends DuckDB's answer where it takes NaN for a large number. A null still gives null.
_COMPARISONS = {
    "COMPARE_EQUAL": "a = b AND (NOT isnan(a) OR b IS NULL)",
    "COMPARE_NOTEQUAL": "a <> b OR (isnan(a) AND b IS NOT NULL)",
    "COMPARE_GREATERTHAN": "a > b AND (NOT isnan(a) OR b IS NULL)",
    "COMPARE_GREATERTHANOREQUALTO": "a >= b AND (NOT isnan(a) OR b IS NULL)",
    "COMPARE_LESSTHAN": "a < b AND (NOT isnan(b) OR a IS NULL)",
    "COMPARE_LESSTHANOREQUALTO": "a <= b AND (NOT isnan(b) OR a IS NULL)",
}


def with_float_literals(tree: Node, scope: Scope) -> Node:
    """A literal such as 0.5 becomes a float, unless it is computed with a decimal column."""
    nodes = list(trees.descendants(tree))
    if not any(map(_is_fraction, nodes)):
        return tree
    has_decimals = any(node["class"] == "CAST" for node in nodes) or any(
        pa.types.is_decimal(each) for each in walk(pa.struct(scope.no_rows.schema))
    )

    def rewritten(node: Node, scope: Scope, is_decimal: bool) -> Node:
        if node["class"] == "CAST" and _is_fraction(node["child"]):
            return node
        is_decimal = is_decimal and "decimal" in scope.types_in(node)
        if has_decimals and not is_decimal:
            is_decimal = any(_is_true_decimal(each, scope) for each in children(node))
        node = trees.with_scoped_children(node, scope, partial(rewritten, is_decimal=is_decimal))
        return node if is_decimal else _with_float_operands(node, scope)

    return _as_double(tree) if _is_fraction(tree) else rewritten(tree, scope, False)


def _with_float_operands(node: Node, scope: Scope) -> Node:
    """Beside a float32 a literal is one too, or `x = 0.1` would never hold."""
    if function := trees.lambda_of(node):
        floated = _with_float_operands(function, scope)
        node = trees.with_children(node, lambda child: floated if child is function else child)
    if not any(map(_is_fraction, operands := children(node))):
        return node
    others = [each for each in operands if not _is_fraction(each)]
    floats = _FLOATS & {name for each in others for name in scope.types_in(each)}
    is_uniting = node["class"] not in ("FUNCTION", "LAMBDA") or function_name(node) in _UNITING
    is_single = is_uniting and floats == {"float"}

    def as_float(child: Node) -> Node:
        if not _is_fraction(child):
            return child
        return build("x::FLOAT", x=_as_double(child)) if is_single else _as_double(child)

    return trees.with_children(node, as_float)


def _is_fraction(node: Node) -> bool:
    return node["class"] == "CONSTANT" and node["literal"]["kind"] == "NUMERIC"


def _as_double(constant: Node) -> Node:
    """Text becomes the nearest float, which a decimal does not always."""
    return build("x::DOUBLE", x=constant | {"literal": constant["literal"] | {"kind": "STRING"}})


def _is_true_decimal(node: Node, scope: Scope) -> bool:
    """Whether it is a decimal that comes from a column or a cast, and not from literals alone."""
    if node["class"] == "CONSTANT" or "decimal" not in scope.types_in(node):
        return False
    if node["class"] in ("COLUMN_REF", "CAST"):
        return True
    return any(_is_true_decimal(child, scope) for child in children(node))


def with_ieee_nan(node: Node, scope: Scope) -> Node:
    """NaN is neither equal to a number, nor above or below one, and `least` passes it on."""
    node = trees.with_scoped_children(node, scope, with_ieee_nan)
    name, operands = function_name(node), children(node)

    def may_be_nan(operand: Node) -> bool:
        if operand["class"] == "CONSTANT" or not scope.types_in(operand):
            return False
        return scope.type_of(operand).id in _FLOATS

    def compared(kind: str, a: Node, b: Node) -> Node:
        template = _COMPARISONS[kind]
        if not may_be_nan(b if "isnan(b)" in template else a):
            template = " ".join(template.split()[:3])
        return build(template, a=a, b=b)

    if node["type"] in _COMPARISONS:
        return compared(node["type"], node["left"], node["right"])
    if node["class"] == "BETWEEN" and any(map(may_be_nan, operands)):
        above = compared("COMPARE_GREATERTHANOREQUALTO", node["input"], node["lower"])
        below = compared("COMPARE_LESSTHANOREQUALTO", node["input"], node["upper"])
        return build("a AND b", a=above, b=below)
    if node["type"] == "COMPARE_IN" and may_be_nan(operands[0]):
        return build("found AND NOT isnan(x)", found=node, x=operands[0])
    if node["type"] == "COMPARE_NOT_IN" and may_be_nan(operands[0]):
        return build("absent OR isnan(x)", absent=node, x=operands[0])
    if name in _SEARCHES and len(operands) == 2 and may_be_nan(operands[1]):
        return build("found AND NOT isnan(x)", found=node, x=operands[1])
    if name == "least" and (floats := list(filter(may_be_nan, operands))):
        tests = [build("isnan(x)", x=each) for each in floats]
        has_nan = reduce(lambda a, b: build("a OR b", a=a, b=b), tests)
        return build("CASE WHEN has_nan THEN 'nan'::FLOAT ELSE x END", has_nan=has_nan, x=node)
    if name == "list_min" and operands and scope.types_in(node) & _FLOATS and may_be_nan(node):
        template = "CASE WHEN isnan(list_max(items)) THEN 'nan'::FLOAT ELSE x END"
        return build(template, items=operands[0], x=node)
    return node


def with_64_bit_sums(node: Node, scope: Scope) -> Node:
    node = trees.with_scoped_children(node, scope, with_64_bit_sums)
    if function_name(node) != "list_sum" or scope.types_in(node) != {"hugeint"}:
        return node
    is_unsigned = scope.types_in(children(node)[0]) == {"ubigint"}
    return build("x::UBIGINT" if is_unsigned else "x::BIGINT", x=node)
