"""Dataclasses that are quick to declare.

`dataclass` compiles up to six methods for each class, which came to a fifth of the start-up.
Here it compiles one, and all classes share the others.
"""

from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type | None = None, /, *, slots: bool = False) -> Any:
    """It can be hashed, and mypy refuses assignments."""
    declare = partial(_declared, is_hashed=True, slots=slots)
    return declare(kind) if kind else declare


@dataclass_transform(field_specifiers=(field,))
def mutable(kind: type | None = None, /, *, slots: bool = False, kw_only: bool = False) -> Any:
    declare = partial(_declared, is_hashed=False, slots=slots, kw_only=kw_only)
    return declare(kind) if kind else declare


def _declared(kind: type, is_hashed: bool, **settings: bool) -> type:
    # Without a docstring, dataclass would take time to work out a signature.
    kind.__doc__ = kind.__doc__ or kind.__name__
    made: Any = dataclass(kind, eq=False, repr=False, **settings)
    key = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    shown = [each.name for each in fields(made) if each.repr]

    def is_equal(self: Any, other: Any) -> bool:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def spelled(self: Any) -> str:
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({values})"

    made.__eq__, made.__repr__ = is_equal, spelled
    made.__hash__ = (lambda self: hash(key(self))) if is_hashed else None
    return made
