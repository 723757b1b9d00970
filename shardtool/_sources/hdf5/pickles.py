"""What the small pickles in pandas' attributes say. They are parsed, and nothing in them is run."""

import pickletools
from typing import Any, NamedTuple

_LITERALS = {"NONE", "INT", "LONG", "FLOAT", "UNICODE", "STRING", "GLOBAL"}


class Call(NamedTuple):
    """Stands for the object that unpickling would make."""

    function: Any  # Usually its module and its name, with a space between.
    arguments: Any


def parsed(text: str) -> Any:
    """Of protocol 0, which PyTables writes. Gives None for anything else."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for operation, argument, _ in pickletools.genops(text.encode()):
            match operation.name:
                case name if name in _LITERALS:
                    stack.append(argument)
                case "MARK":
                    marks.append(len(stack))
                case "DICT" | "LIST" | "TUPLE" as name:
                    start = marks.pop()
                    stack[start:] = [{} if name == "DICT" else stack[start:]]
                case "PUT":
                    memo[argument] = stack[-1]
                case "GET":
                    stack.append(memo[argument])
                case "APPEND":
                    stack[-2].append(stack.pop())
                case "SETITEM":
                    value, key = stack.pop(), stack.pop()
                    stack[-1][key if isinstance(key, str) else None] = value
                case "REDUCE":
                    stack[-2:] = [Call(*stack[-2:])]
                case "BUILD":
                    stack.pop()
                case name:
                    return stack.pop() if name == "STOP" else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return None
