"""A file's first rows, as one dialect reads them."""

import re
from collections import Counter
from typing import NamedTuple

from shardtool._sources.csv.dialect import Dialect

SAMPLE_ROWS = 400
LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r)")


class Row(NamedTuple):
    start: int
    stop: int
    raw: bytes
    cells: list[str]  # A malformed row has none.
    filled: int  # So many of its cells have a value.
    span: int  # It has so many fields, without the empty ones at its end.


def _row(line: re.Match[bytes], cells: list[str]) -> Row:
    values = list(map(str.strip, cells))
    span = len(values)
    while span and not values[span - 1]:
        span -= 1
    return Row(line.start(), line.end(), line[1], cells, len(values) - values.count(""), span)


def first_rows(sample: bytes, start: int, dialect: Dialect) -> list[Row]:
    """The first rows that are not blank."""
    rows: list[Row] = []
    while len(rows) < SAMPLE_ROWS and start < len(sample):
        found = dialect.record.match(sample, start)
        if not found and dialect.unfinished.match(sample, start):
            break
        line = found or LINE.match(sample, start)
        assert line
        if line[1].strip(b" "):
            rows.append(_row(line, dialect.cells(line[1]) if found else []))
        start = line.end()
    return rows


def _later(rows: list[Row]) -> list[Row]:
    """Those past any titles."""
    rows = [row for row in rows if any(row.cells) or not row.cells] or rows
    return rows[len(rows) // 2 :]


def squared(rows: list[Row]) -> list[Row]:
    """Rows that differ from the usual width only by trailing separators, at that width."""
    if len({len(row.cells) for row in rows}) == 1:
        return rows
    width = usual_width(rows)[0]
    used = max((row.span for row in _later(rows) if len(row.cells) == width), default=width)
    return [
        row._replace(cells=(row.cells + [""] * width)[:width])
        if len(row.cells) != width and max(2, used) <= len(row.cells) and row.span <= width
        else row
        for row in rows
    ]


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The usual number of fields, and the share of rows that have it."""
    rows = [row for row in rows if not row.raw.startswith(b"#")] or rows
    counts = Counter(len(row.cells) for row in _later(rows))
    width = max(counts, key=lambda count: (counts[count], count), default=0)
    return width, sum(len(row.cells) == width for row in rows) / max(1, len(rows))
