"""Telling a file's dialect, and where its header and rows start, from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from shardtool._core import names
from shardtool._core.errors import DataError
from shardtool._core.spec import Reading
from shardtool._core.words import brief, counted
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.csv.styles import NULL_WORDS, looks_like_date, looks_typed

SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 400
_DELIMITERS = (b"\t", b";", b",", b"|")  # ties go to the first: a comma is often a decimal mark
_YEAR = re.compile(r"\s*(1[89]|20)[0-9][0-9]\s*")
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r)")


class Row(NamedTuple):
    start: int
    stop: int
    raw: bytes
    cells: list[str]  # none if it is malformed

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass
class Layout:
    dialect: Dialect
    names: list[str] = field(default_factory=list)
    start: int = 0  # of the first row of data, in bytes
    has_header: bool = True
    has_spare: bool = False  # rows end with a delimiter that the header lacks
    remarks: list[str] = field(default_factory=list)


def sniff(sample: bytes, name: str, reading: Reading, is_whole: bool) -> Layout:
    """The sample must end with a line end, and be the same whatever the budget."""
    start, stated = 0, None
    if found := re.match(rb'"?sep=([^\r\n"])"?[,;]*(\r\n|\n|\r)', sample, re.IGNORECASE):
        start, stated = found.end(), found[1]
    for _ in range(reading.skip_rows or 0):
        start = line.end() if (line := _LINE.match(sample, start)) else len(sample)
    given = reading.delimiter.encode() if reading.delimiter else stated
    dialect, rows = _best_dialect(sample, start, is_whole, given, reading.quote)
    layout = Layout(dialect, start=start)
    if not rows:
        if sample[start:].strip() or not is_whole:
            raise DataError(
                f"{name}, line {len(_LINE.findall(sample, 0, start)) + 1}: the first row has an "
                f"unclosed quote, or is too long. "
                "If quotes are ordinary characters here, use --quote none."
            )
        return layout
    _remark_on(dialect, reading, layout.remarks)
    if (
        reading.skip_rows is None
        and reading.header is not False
        and (first := _first_table_row(rows))
    ):
        title = next((row.raw.decode() for row in rows[:first] if row.filled), "")
        lines = len(_LINE.findall(sample, start, rows[first].start))
        layout.remarks.append(
            f"skipped {counted(lines, 'line')} above the table, from {brief(title, 40)} "
            "(--skip-rows sets how many)"
        )
        rows = rows[first:]
    _name_columns(layout, rows, name, reading)
    return layout


def _rows(sample: bytes, start: int, dialect: Dialect) -> list[Row]:
    """The first rows that are not blank."""
    rows: list[Row] = []
    while len(rows) < _SAMPLE_ROWS and start < len(sample):
        found = dialect.record.match(sample, start)
        if not found and dialect.unfinished.match(sample, start):
            break
        line = found or _LINE.match(sample, start)
        assert line
        if line[1].strip(b" "):
            rows.append(Row(start, line.end(), line[1], dialect.cells(line[1]) if found else []))
        start = line.end()
    return rows


def _width(rows: list[Row]) -> tuple[int, float]:
    """The usual number of fields, and the share of rows that have it."""
    rows = [row for row in rows if not row.raw.startswith(b"#")] or rows
    later = rows[len(rows) // 2 :]  # past any titles
    counts = Counter(len(row.cells) for row in later)
    width = max(counts, key=lambda count: (counts[count], count), default=0)
    return width, sum(len(row.cells) == width for row in rows) / max(1, len(rows))


def _best_dialect(
    sample: bytes, start: int, is_whole: bool, given: bytes | None, quote: str | None
) -> tuple[Dialect, list[Row]]:
    mark = b"" if quote == "none" else (quote or '"').encode()

    def tried(delimiter: bytes) -> tuple[Dialect, list[Row]]:
        return _refined(sample, start, is_whole, Dialect(delimiter, mark), quote is None)

    def score(candidate: tuple[Dialect, list[Row]]) -> tuple[float, ...]:
        rows = candidate[1]
        width, share = _width(rows)
        first = rows[_first_table_row(rows)].cells if rows else []
        typed = sum(looks_typed(cell) for row in rows[-5:] for cell in row.cells)
        return len(first) > 1, len(first) == width, round(share, 1), typed / max(width, 1), width

    present = [each for each in _DELIMITERS if each in sample]
    if given or len(present) == 0:
        return tried(given or b",")
    best = max(map(tried, present), key=score)
    return best if score(best)[0] else tried(b",")


def _refined(
    sample: bytes, start: int, is_whole: bool, plain: Dialect, may_unquote: bool
) -> tuple[Dialect, list[Row]]:
    """Try the common departures from RFC 4180, and keep one only if it explains every row."""
    rows = _rows(sample, start, plain)
    if _is_padded(sample[start : rows[-1].stop if rows else None], plain.delimiter):
        plain = replace(plain, padded=True)
        rows = _rows(sample, start, plain)
    unread = sample[rows[-1].stop if rows else start :].strip()
    is_stuck = unread and len(rows) < _SAMPLE_ROWS and (is_whole or len(unread) > len(sample) * 0.9)
    if all(row.cells for row in rows) and not is_stuck:
        return plain, rows
    others = []
    if plain.quote and b"\\" + plain.quote in sample:
        others.append(replace(plain, backslash=True))
    if may_unquote and plain.delimiter == b"\t":  # files of sentences often have no quoting at all
        others.append(replace(plain, quote=b""))
    for dialect in others:
        other_rows = _rows(sample, start, dialect)
        widths = {len(row.cells) for row in other_rows}
        if len(other_rows) > 1 and len(widths) == 1 and widths != {0}:
            return dialect, other_rows
    return plain, rows


def _is_padded(head: bytes, delimiter: bytes) -> bool:
    """Whether a space or a quote follows every delimiter outside quotes."""
    bare, mark = re.sub(rb'"[^"]*"', b'""', head), re.escape(delimiter)
    is_spaced = delimiter + b" " in bare and not re.search(mark + rb'[^ "\r\n]', bare)
    return is_spaced and not delimiter.isspace()


def _remark_on(dialect: Dialect, reading: Reading, remarks: list[str]) -> None:
    if dialect.delimiter != b"," and not reading.delimiter:
        remarks.append(f"the separator is {dialect.delimiter.decode()!r}")
    if not dialect.quote and not reading.quote:
        remarks.append("quotes are ordinary characters (--quote says otherwise)")
    if dialect.backslash:
        remarks.append("a backslash escapes quotes")
    if dialect.padded:
        remarks.append("spaces around separators are dropped")


def _is_header_like(rows: list[Row], width: int) -> bool:
    """The first row names most columns that have values, with words or with labels."""
    header, body = rows[0].cells, [row.cells for row in rows[1:50] if len(row.cells) == width]
    if len(header) != width:
        return False
    used = [cell for cell, *below in zip(header, *body, strict=True) if cell or any(below)][1:]
    named = sum(bool(cell.strip()) for cell in used)
    is_full = named > 0 and named >= 0.7 * len(used)
    return is_full and (not any(map(looks_typed, header)) or _are_labels(rows))


def _are_labels(rows: list[Row]) -> bool:
    """Numbers that head columns: 0, 1, 2 from pandas, or years above values that are not."""
    first = [cell.strip() for cell in rows[0].cells]
    typed = [position for position, cell in enumerate(first) if looks_typed(cell)]
    if not typed or not all(first[position].isdecimal() for position in typed):
        return False
    values = [int(first[position]) for position in typed]
    if values == list(range(len(values))):
        return not any(map(str.strip, first[: typed[0]])) and typed[-1] == len(first) - 1 > 0
    below = [row.cells[typed[-1]] for row in rows[1:50] if len(row.cells) == len(first)]
    return all(_YEAR.fullmatch(first[p]) for p in typed) and not any(map(_YEAR.fullmatch, below))


def _first_table_row(rows: list[Row]) -> int:
    """Past comments, and past titles: sparse rows above one that reads like a header."""
    width = _width(rows)[0]
    first = next((i for i, row in enumerate(rows) if not row.raw.startswith(b"#")), 0)
    if width < 2 or (all(len(row.cells) == width for row in rows[:first]) and first):
        return 0  # lines as wide as the table are a part of it, even with a # in front
    if first and len(rows[first - 1].cells) == width and not _is_header_like(rows[first:], width):
        return first - 1  # the last comment is the header
    for number in range(first, min(len(rows) - 1, 100)):
        row = rows[number]
        if _is_header_like(rows[number:], width):
            is_table = _width(rows[number:])[1] >= 0.8
            return number if is_table and _stands_apart(rows, first, number) else first
        is_note = row.filled <= max(1, width // 2) and (not row.filled or row.cells[0].strip())
        is_labelled = row.filled == 2 and row.cells[0].rstrip().endswith(":")
        if not (is_note or is_labelled or len(row.cells) < width):
            break
    return first


def _stands_apart(rows: list[Row], first: int, header: int) -> bool:
    """Without a gap above it or numbers below it, a row of words may be data, and not a header."""

    def is_gap(above: Row, below: Row) -> bool:
        return above.stop < below.start or not above.filled

    has_gap = any(is_gap(*pair) for pair in pairwise(rows[first : header + 1]))
    if has_gap and not is_gap(rows[header], rows[header + 1]):
        return True
    body = [row.cells for row in rows[header + 1 : header + 20]]
    return any(all(map(looks_typed, column)) for column in zip(*body, strict=False))


def _has_header(rows: list[Row]) -> bool:
    """It has none if the first row has a number, or a date, wherever the others have one."""
    first, votes = rows[0].cells, []
    body = [row.cells for row in rows[1:50] if len(row.cells) == len(first)]
    for cell, *below in zip(first, *body, strict=True):
        below = [value for value in below if value.strip() not in NULL_WORDS]
        if cell.strip() not in NULL_WORDS and (below or not body) and all(map(looks_typed, below)):
            is_date_above_numbers = looks_like_date(cell) and not any(map(looks_like_date, below))
            votes.append(looks_typed(cell) and not (body and is_date_above_numbers))
    return not (votes and all(votes)) or _are_labels(rows)


def _name_columns(layout: Layout, rows: list[Row], name: str, reading: Reading) -> None:
    first = rows[0]
    if not first.cells:
        raise DataError(
            f"{name}: the first row {brief(first.raw.decode())} has text after a closing quote. "
            "Try --delimiter, --quote none or --skip-rows."
        )
    names.check_column_count(len(first.cells), name)
    layout.has_header = _has_header(rows) if reading.header is None else reading.header
    if not layout.has_header:
        layout.names, layout.start = names.distinct([""] * len(first.cells)), first.start
        if reading.header is None:
            layout.remarks.append(
                "the first row looks like data, so the columns are named column_1 and so on "
                "(--header says that it holds their names)"
            )
        return
    given = [cell.strip() for cell in first.cells]
    if reading.header is None and _are_labels(rows):
        layout.remarks.append("the first row's numbers are taken as names (see --no-header)")
    if len(given) == 1 and len(rows) > 2 and not reading.delimiter:
        marks = (mark.decode() for mark in _DELIMITERS if all(mark in row.raw for row in rows[1:]))
        layout.remarks += [
            f"read as one column, though its rows hold {mark!r} (see --delimiter and --skip-rows)"
            for mark in marks
            if mark != layout.dialect.delimiter.decode()
        ]
    if first.raw.startswith(b"# ") and first.start:  # the last line of a block of comments
        given[0] = given[0].removeprefix("# ")
    layout.has_spare = len(rows) > 1 and all(row.cells[len(given) :] == [""] for row in rows[1:])
    layout.names, layout.start = names.distinct(given + [""] * layout.has_spare), first.stop
    if mended := [new for old, new in zip(given, layout.names, strict=False) if old != new]:
        layout.remarks.append(f"empty or repeated names became {', '.join(mended[:8])}")
