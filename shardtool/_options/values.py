"""Values as people type them on a command line or pass them in Python."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._core.storage.secrets import public_url

Names = str | Iterable[str] | None
Pairs = str | Iterable[str] | Mapping[str, object] | None


def check_choice(value: str | None, choices: Iterable[str], flag: str) -> None:
    if value is not None and value not in choices:
        raise unknown(str(value), list(choices), flag, "choice")


def check_least(value: int | None, least: int, flag: str) -> None:
    if value is not None and (not hasattr(value, "__index__") or value < least):
        raise UsageError(f"{flag} takes a whole number of {least} or more, not {value!r}.")


def as_fraction(given: Any, flag: str) -> float:
    with suppress(TypeError, ValueError):
        if 0 < (fraction := float(given)) <= 1:
            return fraction
    raise UsageError(f"{flag} takes a fraction above 0 and up to 1, not {given!r}.")


def as_names(given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return (str(given),) if is_one else tuple(map(str, given))


def as_pairs(given: Pairs, flag: str, shape: str) -> tuple[tuple[str, str], ...]:
    """Pairs from a mapping, or from texts such as `a,b=int8,c=decimal(9,2)`."""
    if isinstance(given, Mapping):
        return tuple((str(key), str(value)) for key, value in given.items())
    pairs = []
    for text in as_names(given):
        rest = text
        while True:
            key, equals, rest = rest.partition("=")
            end = _value_end(rest)
            if not equals or not rest[:end].strip():
                raise UsageError(f"{flag} takes {shape}, not {text!r}.")
            pairs.append((key, rest[:end].strip()))
            if not (rest := rest[end + 1 :].lstrip()):
                break
    return tuple(pairs)


def as_definitions(given: Pairs, flag: str, shape: str) -> tuple[tuple[str, str], ...]:
    """Pairs from a mapping, or from texts with one each, whose value may hold any mark."""
    if isinstance(given, Mapping):
        return tuple((str(name), one) for name, value in given.items() for one in _each(value))
    found = [text.partition("=") for text in as_names(given)]
    for name, equals, value in found:
        if not (name.strip() and value.strip()):
            raise UsageError(f"{flag} takes {shape}, not {public_url(name + equals + value)!r}.")
    return tuple((name.strip(), value.strip()) for name, _, value in found)


def _each(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]


def _value_end(text: str) -> int:
    """The first comma outside brackets that another pair follows."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and depth == 0 and "=" in text[position:]:
            return position
    return len(text)
