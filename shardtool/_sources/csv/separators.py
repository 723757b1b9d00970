"""Separators that are not one character: runs of white space, and texts such as `::`.

Each is replaced by one control character before any other step sees the text.
"""

import re

from shardtool._core.errors import Malformed
from shardtool._options.reading import WHITESPACE

STAND_IN = b"\x1f"
_QUOTED_PLACE = b"\x1e"


def can_replace(lines: bytes) -> bool:
    return STAND_IN not in lines and _QUOTED_PLACE not in lines


def replaced(lines: bytes, separator: str, quote: bytes) -> bytes:
    """Whole lines, with the stand-in for each separator outside quotes."""
    if not can_replace(lines):
        raise Malformed(f"it holds control characters, and cannot be split at {separator!r}")
    if not quote or quote not in lines:
        return _replaced(lines, separator)
    edge = b" \t" if separator == WHITESPACE else re.escape(separator[-1].encode())
    inside = rb"(?:\\.|[^%b\r\n]|%b)*+" % (quote, quote * 2)
    parts = re.split(rb"((?<![^\r\n%b])%b%b%b)" % (edge, quote, inside, quote), lines)
    parts[::2] = _replaced(_QUOTED_PLACE.join(parts[::2]), separator).split(_QUOTED_PLACE)
    return b"".join(parts)


def _replaced(lines: bytes, separator: str) -> bytes:
    if separator != WHITESPACE:
        return lines.replace(separator.encode(), STAND_IN)
    lines = lines.replace(b"\t", b" ")
    while b"  " in lines:
        lines = lines.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        lines = lines.replace(b" " + end, end).replace(end + b" ", end)
    return lines.strip(b" ").replace(b" ", STAND_IN)
