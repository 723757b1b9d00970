"""Column names: matching what users type, and mending what files hold."""

import difflib
import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from shardtool._core.errors import DataError, UsageError
from shardtool._core.words import listed

MAX_COLUMNS = 50_000
INTERNAL = "\0"  # The names of a job's own columns start with this, and no file's column does.


def is_internal(name: str) -> bool:
    return name.startswith(INTERNAL)


def separated(patterns: Iterable[str], known: Container[str]) -> list[str]:
    """A real name wins over list and pattern syntax, so that any column can be named."""
    return [one for text in patterns for one in ([text] if text in known else text.split(","))]


def match(
    patterns: Iterable[str], names: Sequence[str], flag: str, noun: str = "column"
) -> list[str]:
    """The names that comma lists of names and patterns pick, in the order they are asked for."""
    known = set(names)
    picked: dict[str, None] = {}
    for pattern in separated(patterns, known):
        found = _matching(pattern, names, known)
        if not found:
            raise unknown(pattern, names, flag, noun)
        picked.update(dict.fromkeys(found))
    return list(picked)


def match_some(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Like `match`, for one file of several: what it lacks, another may have."""
    known = set(names)
    found = (_matching(one, names, known) for one in separated(patterns, known))
    return list(dict.fromkeys(name for each in found for name in each))


def match_any(patterns: Iterable[str], names: Sequence[str]) -> set[str]:
    return set(match_some(patterns, names))


def _matching(pattern: str, names: Sequence[str], known: set[str]) -> list[str]:
    for spelling in (pattern, pattern.strip()):
        if spelling in known:
            return [spelling]
    return [name for name in names if fnmatchcase(name, pattern.strip())]


def unknown(name: str, names: Sequence[str], flag: str, noun: str = "column") -> UsageError:
    lowered = {known.lower(): known for known in names}
    near = [lowered[close] for close in difflib.get_close_matches(name.lower(), lowered)]
    offer = f"Did you mean {listed(near)}?" if near else f"There are: {listed(names) or 'none'}."
    return UsageError(f"{flag}: no {noun} matches {name!r}. {offer}")


def distinct(names: Sequence[str]) -> list[str]:
    """Name the unnamed by position and number the repeats, without taking a name in use."""
    given, taken = set(names), set()
    last_number: dict[str, int] = {}
    mended = []
    for position, original in enumerate(names, 1):
        name = stem = original or f"column_{position}"
        while name in taken or (name != original and name in given):
            last_number[stem] = last_number.get(stem, 1) + 1
            name = f"{stem}_{last_number[stem]}"
        taken.add(name)
        mended.append(name)
    return mended


def check_column_count(count: int, where: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{where} has {count:,} columns; the limit is {MAX_COLUMNS:,}.")


def with_repeats_numbered(names: list[str]) -> list[str]:
    """For formats in which an empty name is a name, so that only repeats call for a change."""
    return names if len(set(names)) == len(names) else distinct(names)


def natural_order(name: str) -> tuple[list[Any], str]:
    """A key by which part2 comes before part10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def path_order(path: str) -> list[Any]:
    return [natural_order(part) for part in path.split("/")]
