"""Walking and building DuckDB's syntax trees. No function here changes the tree that it gets."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from shardtool._core.classes import frozen
from shardtool._steps.expression import engine
from shardtool._steps.expression.engine import Node

_REDUCERS = {"list_reduce", "array_reduce", "reduce"}
_TAKE_LAMBDAS = _REDUCERS | {
    "list_transform", "array_transform", "list_apply", "array_apply", "apply",
    "list_filter", "array_filter", "filter",
}  # fmt: skip
_DEEPEST = 50
_SCHEMAS = ("main", "system", "pg_catalog")


def children(node: Node) -> list[Node]:
    """The expressions one level in, from left to right."""
    found: list[Node] = []

    def collect(child: Node) -> Node:
        found.append(child)
        return child

    _replaced(node, collect)
    return found


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    # The children are changed first, so that a long sum needs few frames for each of its terms.
    changed = iter(list(map(change, children(node))))
    return _replaced(node, lambda child: next(changed))


def _replaced(node: Node, change: Callable[[Node], Node]) -> Node:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(each) for each in value]
        if not isinstance(value, dict):
            return value
        return change(value) if "class" in value else _replaced(value, change)

    # The digits in a type such as DECIMAL(5, 2) are no values.
    return {key: value if key == "type_expr" else changed(value) for key, value in node.items()}


def descendants(node: Node) -> Iterator[Node]:
    """The node and all below it."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(children(node))


def function_name(node: Node) -> str:
    """Empty for anything but a call or an arithmetic operator."""
    return node.get("function_name", "").lower()


def sql_of(tree: Node) -> str:
    """DuckDB reads back only a shallow tree, so a deep one is written out in parts."""
    parts: dict[str, Node] = {}

    def cut(node: Node, depth: int) -> Node:
        is_whole = node["class"] != "LAMBDA" and function_name(node) != "row"
        if depth < _DEEPEST or not is_whole or not children(node):
            return with_children(node, partial(cut, depth=depth + 1))
        parts[name := f"part_{uuid.uuid4().hex}"] = node
        return column(name)

    sql = engine.unparse(cut(tree, 0))
    for name, part in parts.items():
        sql = sql.replace(name, f"({sql_of(part)})")
    return sql


@cache
def _template(text: str) -> Node:
    return engine.parse(text)


def build(template: str, **parts: Node) -> Node:
    """The tree of some SQL, with `parts` in place of the columns of their names."""

    def filled(node: Node) -> Node:
        if node["class"] == "COLUMN_REF":
            return parts.get(node["column_names"][0], node)
        return with_children(node, filled)

    return filled(_template(template))


def column(*path: str) -> Node:
    return _template("x") | {"column_names": list(path)}


def without_methods(node: Node) -> Node:
    """With each call such as `x.lower()` written as `lower(x)`."""
    node = with_children(node, without_methods)
    *owner, name = node["qualified_name"]["path"] if node["class"] == "FUNCTION" else [""]
    if not owner or owner[0].lower() in _SCHEMAS:
        return node
    arguments = [{"name": "", "expression": column(*owner)}, *node["arguments"]]
    plain = {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}
    return node | plain | {"arguments": arguments}


def lambda_of(node: Node) -> Node | None:
    """The lambda that a call applies to a list. Elsewhere, an arrow looks into JSON."""
    arguments = children(node) if function_name(node) in _TAKE_LAMBDAS else []
    return arguments[1] if len(arguments) > 1 and arguments[1]["class"] == "LAMBDA" else None


def _parameters(function: Node) -> list[Node]:
    return children(function["lhs"]) or [function["lhs"]]


def columns_in(node: Node, hidden: frozenset[str] = frozenset()) -> Iterator[list[str]]:
    """The columns that it reads, each with the fields that follow its name."""
    if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() not in hidden:
        yield node["column_names"]
    function = lambda_of(node)
    for child in children(node):
        if child is function:
            own = {each.get("column_names", [""])[0].lower() for each in _parameters(child)}
            yield from columns_in(child["expr"], hidden | own)
        else:
            yield from columns_in(child, hidden)


@frozen
class Scope:
    """The names that a part of an expression can see: columns, and the parameters of lambdas."""

    no_rows: pa.RecordBatch  # It has the columns, and so their types.
    lambdas: tuple[tuple[Node, Node], ...] = ()  # Each has its list, and the outermost comes first.

    def inside(self, call: Node) -> "Scope":
        """The scope of the body of the lambda in this call."""
        items, function, *initial = children(call)
        if function_name(call) not in _REDUCERS or len(_parameters(function)) < 2:
            return replace(self, lambdas=(*self.lambdas, (function, items)))
        total, item, *index = _parameters(function)
        start = build("[x]", x=initial[0]) if initial else build("x[:1]", x=items)
        rest = build("row(x, i)", x=item, i=index[0]) if index else item
        both = (function | {"lhs": total}, start), (function | {"lhs": rest}, items)
        return replace(self, lambdas=(*self.lambdas, *both))

    @property
    def parameters(self) -> set[str]:
        found = (each for function, _ in self.lambdas for each in _parameters(function))
        return {each.get("column_names", [""])[0].lower() for each in found}

    def type_of(self, node: Node) -> Any:
        """Raises ValueError if the node is wrong, as the whole expression then is."""
        for function, items in reversed(self.lambdas):
            node = build("list_transform(x, f)[1]", x=items, f=function | {"expr": node})
        return engine.type_of(sql_of(node), self.no_rows)

    def types_in(self, node: Node) -> set[str]:
        """The innermost types of its value. A lambda has no value."""
        if node["class"] == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
            return set()
        try:
            return engine.innermost_types(self.type_of(node))
        except ValueError:  # Binding the whole expression reports it in the user's own terms.
            return set()


def with_scoped_children(node: Node, scope: Scope, change: Callable[[Node, Scope], Node]) -> Node:
    """As `with_children`, but it steps over a lambda to its body, whose scope is wider."""
    function = lambda_of(node)
    node = with_children(node, lambda child: child if child is function else change(child, scope))
    if function is None:
        return node
    changed = function | {"expr": change(function["expr"], scope.inside(node))}
    return with_children(node, lambda child: changed if child is function else child)
