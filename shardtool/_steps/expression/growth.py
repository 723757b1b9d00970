"""How many bytes a row will take in functions such as `range`, told before they run.

DuckDB's own limit on memory does not count the values between one function and the next.
"""

from collections.abc import Iterator

from shardtool._steps.expression import trees
from shardtool._steps.expression.engine import Node
from shardtool._steps.expression.trees import Scope, build, children, function_name

_ITEM = 16  # An item of a list takes so many bytes.
_SPAN = "8 * abs((b::DOUBLE - a::DOUBLE) / c::DOUBLE)"
_TIME_SPAN = "8 * abs((epoch(b) - epoch(a)) / epoch(c::INTERVAL))"
_TEXT = "strlen(a::VARCHAR)::DOUBLE"
# By a function's name and its number of arguments, which are called a, b and c.
_BYTES = {
    ("range", 1): "8 * a::DOUBLE",
    ("range", 2): "8 * (b::DOUBLE - a::DOUBLE)",
    ("range", 3): _SPAN,
    ("repeat", 2): f"{_TEXT} * b::DOUBLE",
    ("lpad", 3): "b::DOUBLE",
    ("rpad", 3): "b::DOUBLE",
    ("list_resize", 2): f"{_ITEM} * b::DOUBLE",
    ("list_resize", 3): f"{_ITEM} * b::DOUBLE",
    ("bitstring", 2): "b::DOUBLE",
    ("replace", 3): f"{_TEXT} * strlen(c::VARCHAR) / greatest(1, strlen(b::VARCHAR))",
}
_OTHER_NAMES = {"generate_series": "range", "array_resize": "list_resize"}


def sizes_in(node: Node, scope: Scope) -> Iterator[Node]:
    """An expression for each place where a row may grow. None needs the memory of a later one."""
    function = trees.lambda_of(node)
    for child in children(node):
        if child is not function:
            yield from (_if_reached(size, child, node) for size in sizes_in(child, scope))
    if function is not None:
        inner = scope.inside(node)
        for size in _sizes_for_an_item(function["expr"], inner):
            for each, items in reversed(inner.lambdas[len(scope.lambdas) :]):
                size = build("list_sum(list_transform(x, f))", x=items, f=each | {"expr": size})
            yield size
    elif own := _own_size(node, scope):
        yield own


def _sizes_for_an_item(body: Node, scope: Scope) -> Iterator[Node]:
    """A list or a text from outside the lambda may be copied for each item."""
    for path in dict.fromkeys(map(tuple, trees.columns_in(body, frozenset(scope.parameters)))):
        if scope.types_in(value := trees.column(*path)):
            kind = scope.type_of(value).id
            if kind in ("list", "array"):
                yield build(f"{_ITEM} * len(a)::DOUBLE", a=value)
            elif kind in ("varchar", "blob"):
                yield build(_TEXT, a=value)
    yield from sizes_in(body, scope)


def _own_size(call: Node, scope: Scope) -> Node | None:
    name, arguments = function_name(call), children(call)
    template = _BYTES.get((_OTHER_NAMES.get(name, name), len(arguments)))
    if template is None:
        return None
    if template == _SPAN and any(kind.startswith("time") for kind in scope.types_in(call)):
        template = _TIME_SPAN
    elif name == "repeat" and scope.types_in(call) and scope.type_of(call).id == "list":
        template = f"({_ITEM} * len(a) + {_TEXT}) * b::DOUBLE"
    return build(f"greatest(0, try({template}))", **dict(zip("abc", arguments, strict=False)))


def _if_reached(size: Node, child: Node, parent: Node) -> Node:
    """A branch that is not taken costs nothing."""
    if parent["class"] == "CASE":
        tests = [check["when_expr"] for check in parent["case_checks"]]
    elif function_name(parent) == "if":
        tests = children(parent)[:1]
    else:
        return size
    if any(child is test for test in tests):
        return size

    def branch(each: Node) -> Node:
        if any(each is test for test in tests):
            return each
        return size if each is child else build("0")

    return trees.with_children(parent, branch)
