"""How an option, or a step's setting, is declared: as a field of a frozen dataclass.

The field's name is the option's keyword and, with dashes, its flag. Its type says what the
flag takes. The command line, the Python keywords and printed commands are all made from this.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, field, fields, replace
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options.values import as_definitions, as_names, as_pairs, check_choice, check_least

T = TypeVar("T")
Given = Mapping[str, Any]  # These are keywords as the user gave them. None counts as not given.


@frozen
class Option:
    help: str = ""  # It is empty for a second field that is parsed from the same keyword.
    metavar: str | None = None
    keyword: str = ""
    flag: str = ""
    short: str = ""
    panel: str = ""
    takes: Any = None  # The command line gives bool, bool | None, int, str or list[str].
    parse: Callable[[Any, "Option"], Any] | None = None
    choices: Iterable[str] | None = None
    least: int | None = None
    is_path: bool = False
    is_required: bool = False
    is_common: bool = False  # --help shows it, and not only --help-all.
    may_vary: bool = False  # It says only how to read one day's files, so an append may change it.
    default: Any = None

    def value_of(self, given: Any) -> Any:
        if type(given).__module__ == "numpy" and not given.shape:
            given = given.item()
        if self.takes is int and isinstance(given, str) and re.fullmatch(r"-?\d+(_\d+)*", given):
            given = int(given)
        if self.takes is bool and isinstance(given, str):
            check_choice(given.lower(), ("true", "false"), self.flag)
            given = given.lower() == "true"
        if self.takes is str and not (self.parse or isinstance(given, str)):
            raise UsageError(f"{self.flag} takes a text, not {given!r}.")
        value = self.parse(given, self) if self.parse else given
        if self.choices is not None:
            check_choice(value, self.choices, self.flag)
        if self.least is not None:
            check_least(value, self.least, self.flag)
        return value


def option(help: str = "", metavar: str | None = None, *, default: Any = None, **how: Any) -> Any:
    """`how` sets any other field of Option."""
    return field(default=default, metadata={Option: Option(help, metavar, default=default, **how)})


def flag(help: str, **how: Any) -> Any:
    return option(help, default=False, parse=lambda given, _: bool(given), **how)


def names(help: str, metavar: str = "COLS", **how: Any) -> Any:
    return option(help, metavar, default=(), parse=lambda given, _: as_names(given), **how)


def pairs(help: str, metavar: str, **how: Any) -> Any:
    def parse(given: Any, declared: Option) -> Any:
        return as_pairs(given, declared.flag, metavar)

    return option(help, metavar, default=(), parse=parse, **how)


def definitions(help: str, metavar: str, **how: Any) -> Any:
    def parse(given: Any, declared: Option) -> Any:
        return as_definitions(given, declared.flag, metavar)

    return option(help, metavar, default=(), parse=parse, **how)


def path(help: str, metavar: str, **how: Any) -> Any:
    return option(help, metavar, parse=lambda given, _: os.fspath(given), is_path=True, **how)


def _completed(each: Field, panel: str) -> Option:
    declared: Option = each.metadata[Option]
    keyword, kind = declared.keyword or each.name, each.type
    if kind not in (bool, bool | None):
        kind = next(iter(get_args(kind))) if type(None) in get_args(kind) else kind
        kind = list[str] if get_origin(kind) is tuple else str if declared.parse else kind
    return replace(
        declared,
        keyword=keyword,
        flag=declared.flag or "--" + keyword.replace("_", "-"),
        panel=declared.panel or panel,
        takes=declared.takes or kind,
    )


@cache
def fields_of(group: type) -> dict[str, Option]:
    return {each.name: _completed(each, getattr(group, "PANEL", "")) for each in fields(group)}


def options_of(*groups: type) -> dict[str, Option]:
    """By keyword."""
    every = (declared for group in groups for declared in fields_of(group).values())
    return {declared.keyword: declared for declared in every if declared.help}


def parsed(group: type[T], given: Given) -> T:
    """Raises UsageError."""
    values = {
        name: declared.value_of(given[declared.keyword])
        for name, declared in fields_of(group).items()  # type: ignore[arg-type]
        if given.get(declared.keyword) is not None
    }
    return group(**values)
