"""Telling a file's dialect, and its columns' names, from its first lines."""

import re
from dataclasses import field, replace

from shardtool._core import names
from shardtool._core.classes import mutable
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._core.words import brief
from shardtool._options.reading import WHITESPACE, Reading
from shardtool._sources.csv import separators
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.csv.header import (
    are_labels,
    are_names,
    has_header,
    has_row_names,
    holds_units,
    signs_of_data,
)
from shardtool._sources.csv.sample import LINE, SAMPLE_ROWS, Row, first_rows, squared, usual_width
from shardtool._sources.csv.separators import STAND_IN
from shardtool._sources.csv.styles import STYLES, looks_like_date, looks_typed
from shardtool._sources.csv.titles import first_table_row, hold_a_table, later_header

SEPARATOR = "the separator is {names}"
# Ties go to the first, since a comma is often a decimal mark.
DELIMITERS = (b"\t", b";", b",", b"|")


@mutable
class Layout:
    dialect: Dialect
    names: list[str] = field(default_factory=list)
    start: int = 0  # The first row of data starts at this byte.
    has_header: bool = True
    is_sure: bool = True  # This says whether the first row is surely no row of data.
    header: list[str] = field(default_factory=list)  # These are its cells, up to the last name.
    # A row needs so many fields. Those past them have no name, and mostly no value.
    needed: int = 0
    usual: int = 0  # Most rows have so many fields.
    # This is a row of units below the header. --skip-bad-rows starts the data past it.
    units: bytes = b""
    body: bytes = b""  # These are the first lines of data.
    notices: list[Notice] = field(default_factory=list)

    def note(self, text: str, *names: str, count: int = 0) -> None:
        self.notices.append(Notice(text, names, count))


def quote_of(reading: Reading) -> bytes:
    return b"" if reading.quote == "none" else (reading.quote or '"').encode()


def long_separator(sample: bytes, reading: Reading, rows: list[Row]) -> str | None:
    """One that finds numbers which the best single character, that gave these rows, does not."""
    start, stated = _first_line(sample, reading)
    line = re.compile(rb"(?:\s++|#[^\r\n]*+)*+([^\r\n]*)").match(sample, start)
    bare = re.sub(rb'"[^"]*"', b"", line[1]) if line and not stated else b""
    # Beside tabs, only spaces that align columns may separate them too.
    is_spaced = (b"  " if b"\t" in bare else b" ") in bare and not re.search(rb"[,;|]", bare)
    if not (separator := "::" if b"::" in bare else WHITESPACE if is_spaced else None):
        return None
    if not rows or not separators.can_replace(head := sample[start : rows[-1].stop]):
        return None
    if all(looks_like_date(row.raw.decode()) for row in rows[1:] or rows):
        return None
    text = separators.replaced(head, separator, quote_of(reading))
    split = _best_dialect(text, 0, True, STAND_IN, reading)[1]
    split = [row for row in split if not row.raw.startswith(b"#")]
    # Text has spaces too, so white space must bring two columns of numbers to light.
    is_sure = separator != WHITESPACE or not all(row.cells for row in rows)
    gained = _number_columns(split) - _number_columns(rows)
    return separator if gained >= (1 if is_sure else 2) and _is_even(split, STAND_IN) else None


def _is_even(rows: list[Row], delimiter: bytes) -> bool:
    widths = {len(row.cells) for row in rows}
    return (len(widths) == 1 and widths != {0}) or has_row_names(rows, delimiter)


def _number_columns(rows: list[Row]) -> int:
    body = [row.cells for row in rows[1:] or rows if not row.raw.startswith(b"#")][:50]
    return sum(
        sum(bool(STYLES["point"].fits(cell.strip())) for cell in column) > 0.8 * len(column)
        for column in zip(*body, strict=False)
    )


def _first_line(sample: bytes, reading: Reading) -> tuple[int, bytes | None]:
    """Where it starts, past --skip-rows and a `sep=` line; and the separator that this states."""
    start, stated = 0, None
    if found := re.match(rb'"?sep=([^\r\n"])"?[,;]*(\r\n|\n|\r)', sample, re.IGNORECASE):
        start, stated = found.end(), found[1]
    for _ in range(reading.skip_rows or 0):
        start = line.end() if (line := LINE.match(sample, start)) else len(sample)
    return start, stated


def find_dialect(sample: bytes, reading: Reading, is_whole: bool) -> tuple[Dialect, list[Row]]:
    """The sample must end with a line end, and be the same whatever the budget."""
    start, stated = _first_line(sample, reading)
    given = reading.delimiter.encode() if reading.delimiter else stated
    return _best_dialect(sample, start, is_whole, given, reading)


def find_layout(
    sample: bytes, name: str, reading: Reading, is_whole: bool, dialect: Dialect, rows: list[Row]
) -> Layout:
    start = _first_line(sample, reading)[0]
    layout = Layout(dialect, start=start)
    if not rows:
        if sample[start:].strip() or not is_whole:
            raise DataError(
                f"{name}, line {len(LINE.findall(sample, 0, start)) + 1}: the first row has an "
                f"unclosed quote, or is too long. "
                "If quotes are ordinary characters here, use --quote none."
            )
        return layout
    note_dialect(layout, reading)
    if (
        reading.skip_rows is None
        and reading.header is not False
        and (first := first_table_row(squared(rows)))
    ):
        title = next((row.raw.decode() for row in rows[:first] if row.filled), "")
        lines = len(LINE.findall(sample, start, rows[first].start))
        if hold_a_table(rows[:first]):
            refuse_unless(
                reading.allow,
                "skipped-data",
                f"{name}: the {lines:,} lines above the table seem to be another table, and would "
                f"be left out. Save each table as a file, or say --skip-rows {lines}.",
            )
        text = "skipped {lines} above the table, from {examples} (--skip-rows sets how many)"
        layout.notices.append(Notice(text, count=lines, example=brief(title, 40)))
        rows = rows[first:]
    _name_columns(layout, rows, name, reading)
    layout.body = sample[layout.start :]
    if layout.has_header and holds_units(rows[1:], reading.null_values or ()):
        layout.body = sample[rows[1].stop :]
        layout.units = rows[1].raw.replace(STAND_IN, b" ")
        layout.start = rows[1].stop if reading.skip_bad_rows else layout.start
    return layout


def _best_dialect(
    sample: bytes, start: int, is_whole: bool, given: bytes | None, reading: Reading
) -> tuple[Dialect, list[Row]]:
    def tried(delimiter: bytes) -> tuple[Dialect, list[Row]]:
        plain = Dialect(delimiter, quote_of(reading))
        return _refined(sample, start, is_whole, plain, reading.quote is None)

    def score(candidate: tuple[Dialect, list[Row]]) -> tuple[float, ...]:
        rows = squared(candidate[1])
        width, share = usual_width(rows)
        first = rows[first_table_row(rows)].cells if rows else []
        typed = sum(looks_typed(cell) for row in rows[-5:] for cell in row.cells)
        is_split = len(first) > 1 and width > 1
        return is_split, len(first) == width, round(share, 1), typed / max(width, 1), width

    present = [each for each in DELIMITERS if each in sample]
    if given or len(present) == 0:
        return tried(given or b",")
    best = max(map(tried, present), key=score)
    return best if score(best)[0] else tried(b",")


def _refined(
    sample: bytes, start: int, is_whole: bool, plain: Dialect, may_unquote: bool
) -> tuple[Dialect, list[Row]]:
    """Try the common departures from RFC 4180, and keep one only if it explains every row."""
    rows = first_rows(sample, start, plain)
    if is_padded(sample[start : rows[-1].stop if rows else None], plain.delimiter):
        plain = replace(plain, padded=True)
        rows = first_rows(sample, start, plain)
    unread = sample[rows[-1].stop if rows else start :].strip()
    is_stuck = unread and len(rows) < SAMPLE_ROWS and (is_whole or len(unread) > len(sample) * 0.9)
    if all(row.cells for row in rows) and not is_stuck:
        return plain, rows
    others = []
    if plain.quote and b"\\" + plain.quote in sample:
        others.append(replace(plain, backslash=True))
    if may_unquote and plain.is_often_unquoted:
        others.append(replace(plain, quote=b""))
    for dialect in others:
        other_rows = first_rows(sample, start, dialect)
        if len(other_rows) > 1 and _is_even(other_rows, dialect.delimiter):
            return dialect, other_rows
    return plain, rows


def is_padded(head: bytes, delimiter: bytes) -> bool:
    """Whether a space or a quote follows every delimiter outside quotes."""
    bare, mark = re.sub(rb'"[^"]*"', b'""', head), re.escape(delimiter)
    is_spaced = delimiter + b" " in bare and not re.search(mark + rb'[^ "\r\n]', bare)
    return is_spaced and not delimiter.isspace()


def note_dialect(layout: Layout, reading: Reading) -> None:
    dialect = layout.dialect
    if dialect.delimiter != b"," and not reading.delimiter:
        layout.note(SEPARATOR, dialect.delimiter.decode())
    if not dialect.quote and not reading.quote:
        layout.note("quotes are ordinary characters (--quote says otherwise)")
    if dialect.backslash:
        layout.note("a backslash escapes quotes")
    if dialect.padded:
        layout.note("spaces around separators are dropped")


def _name_columns(layout: Layout, rows: list[Row], name: str, reading: Reading) -> None:
    first = rows[0]
    if not first.cells:
        raise DataError(
            f"{name}: the first row {brief(first.raw.decode())} has text after a closing quote. "
            "Try --delimiter, --quote none or --skip-rows."
        )
    names.check_column_count(len(first.cells), name)
    even = squared(rows)
    is_guess, null_words = reading.header is None, reading.null_values or ()
    layout.has_header = has_header(even, null_words) if is_guess else bool(reading.header)
    if is_guess and layout.has_header and len(rows) > 1 and not any(are_names(even)):
        _weigh_doubt(layout, even, name, reading)
    layout.usual = usual_width(rows[layout.has_header :] or rows)[0]
    given = [cell.strip() if layout.has_header else "" for cell in first.cells]
    if layout.has_header:
        layout.start, layout.header = first.stop, given[: first.span]
        if is_guess:
            _note_doubt(layout, even)
        if has_row_names(rows, layout.dialect.delimiter):
            given.insert(0, "row_name")
            layout.note("the header has a field less than the rows, so their first is row_name")
        # The header is the last line of a block of comments.
        if first.raw.startswith(b"# ") and first.start:
            given[0] = given[0].removeprefix("# ")
    else:
        layout.start = first.start
        if is_guess:
            layout.note(
                "the first row looks like data, so the columns are named column_1 and so on "
                "(--header says that it holds their names)"
            )
    if len(given) == 1 and not reading.delimiter:
        _note_other_separators(layout, rows)
    usual = [row for row in rows if len(row.cells) == layout.usual]
    used = max(row.span for row in usual)
    if used <= len(given) and len(usual) > len(rows[1:]) / 2:
        given += [""] * (layout.usual - len(given))  # The rows end with separators.
    layout.needed = max(1, first.span, min(used, len(given)), len(given) if given[-1] else 0)
    layout.names = names.distinct(given)
    pairs = zip(given[: layout.needed], layout.names, strict=False)
    if layout.has_header and (mended := [new for old, new in pairs if old != new]):
        layout.note("empty or repeated names became {names}", *mended)


def _weigh_doubt(layout: Layout, rows: list[Row], name: str, reading: Reading) -> None:
    """No cell of the first row is surely a name. If it is data, it must not be lost."""
    if are_labels(rows):
        return
    layout.is_sure, signs = False, signs_of_data(rows)
    if signs > 1:
        layout.has_header = False
    elif signs:
        refuse_unless(
            reading.allow,
            "skipped-data",
            f"{name}: the first row {brief(rows[0].raw.decode())} would be taken as names, but is "
            "much like the rows below. Say which it is with --header or --no-header.",
        )


def _note_doubt(layout: Layout, rows: list[Row]) -> None:
    if any(map(looks_typed, layout.header)):
        layout.note("the first row's numbers are taken as names (see --no-header)")
    elif not layout.is_sure:
        layout.note(
            "the first row is taken as names, though it is much like the rows below: {names} "
            "(--header or --no-header says which it is)",
            *layout.header[:3],
        )
    elif (later := later_header(rows)) and later.cells != rows[0].cells:
        text = "the first row is taken as names, though {names} may be the header (see --skip-rows)"
        layout.note(text, later.raw.decode())


def _note_other_separators(layout: Layout, rows: list[Row]) -> None:
    later = rows[max(1, len(rows) // 2) :] if len(rows) > 2 else []
    marks = [mark for mark in DELIMITERS if mark != layout.dialect.delimiter]
    if held := [m.decode() for m in marks if sum(m in row.raw for row in later) > 0.7 * len(later)]:
        text = "read as one column, though its rows hold {names} (see --delimiter and --skip-rows)"
        layout.note(text, *held)
