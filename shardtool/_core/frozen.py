"""Frozen dataclasses that are quick to declare.

`dataclass(frozen=True)` compiles six methods for each class, which came to a fifth of the
start-up. Here it compiles one, and all classes share the others. mypy refuses assignments.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    kind.__doc__ = kind.__doc__ or kind.__name__  # or dataclass works out a signature for it
    made: Any = dataclass(kind, eq=False, repr=False)
    key = attrgetter(*(each.name for each in fields(made) if each.compare))
    shown = [each.name for each in fields(made) if each.repr]

    def is_equal(self: T, other: Any) -> bool:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def spelled(self: T) -> str:
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({values})"

    made.__eq__, made.__hash__, made.__repr__ = is_equal, lambda self: hash(key(self)), spelled
    return made
