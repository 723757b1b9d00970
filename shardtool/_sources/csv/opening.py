"""From the start of a file's text to its layout and its first row of data."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._options.reading import Reading
from shardtool._sources.csv.plain import plain_layout
from shardtool._sources.csv.separators import STAND_IN, replaced
from shardtool._sources.csv.sniff import (
    SEPARATOR,
    Layout,
    find_dialect,
    find_layout,
    long_separator,
    quote_of,
)
from shardtool._sources.text.decoding import count_lines, line_chunks

SAMPLE_BYTES = 1 << 20
_LARGEST_SAMPLE = 8 << 20  # The sample grows up to this size, until it holds a few lines.


def open_table(
    texts: Iterator[bytes], name: str, reading: Reading, context: Context, backslash: bool
) -> tuple[Layout, str | None, int, Iterator[bytes]]:
    """The layout, any long separator, the first line of data, and the text from there on."""
    head, sample, is_whole = _sample(texts)
    if not backslash and (layout := plain_layout(sample, reading)):
        return layout, None, 2, chain([head[layout.start :]], texts)
    separator = reading.delimiter if len(reading.delimiter or "") > 1 else None
    if not separator:
        dialect, rows = find_dialect(sample, reading, is_whole)
        separator = None if reading.delimiter else long_separator(sample, reading, rows)
    how = replace(reading, delimiter=STAND_IN.decode()) if separator else reading
    if separator:
        lines = line_chunks(chain([head], texts), name, context, ends=b"\r\n")
        texts = (replaced(chunk.data, separator, quote_of(reading)) for chunk in lines)
        head, sample, is_whole = _sample(texts)
        dialect, rows = find_dialect(sample, how, is_whole)
    dialect = replace(dialect, backslash=True) if backslash else dialect
    layout = find_layout(sample, name, how, is_whole, dialect, rows)
    if separator and not reading.delimiter:
        layout.notices.insert(0, Notice(SEPARATOR, (separator,)))
    first_line = count_lines(head[: layout.start]) + 1
    return layout, separator, first_line, chain([head[layout.start :]], texts)


def _sample(texts: Iterator[bytes]) -> tuple[bytes, bytes, bool]:
    """What was read; whole lines of it, the same for any budget; and whether those are all."""
    head, size = b"", SAMPLE_BYTES
    while True:
        while len(head) <= size and (more := next(texts, None)) is not None:
            head += more
        if len(head) <= size:
            return head, head if head.endswith((b"\n", b"\r")) else head + b"\n", True
        if size >= _LARGEST_SAMPLE or count_lines(head[:size]) >= 4:
            end = max(head.rfind(b"\n", 0, size), head.rfind(b"\r", 0, size - 1))
            return head, head[: end + 1], False
        size *= 2
