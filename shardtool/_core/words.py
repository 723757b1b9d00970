"""Sizes, lists and values as people type and read them."""

import re
from collections.abc import Iterable

from shardtool._core.errors import UsageError

MB = 10**6
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str, flag: str) -> int:
    found = _SIZE.fullmatch(str(size))
    if found:
        number, prefix, binary = found.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if parsed := round(float(number) * (1024 if binary else 1000) ** power):
            return parsed
    raise UsageError(f"{flag} takes a size above zero, such as 500MB or 2GiB, not {size!r}.")


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.1f} {unit}" if unit != "B" and size < 99.95 else f"{size:.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(value: object, width: int = 60) -> str:
    text = repr(value[: width + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= width else text[: width - 3] + "..."


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    text = ", ".join(map(brief, names[:most]))
    return text + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, so that no data can drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
