"""Where a table starts among a file's first rows."""

from itertools import groupby, pairwise

from shardtool._sources.csv.header import (
    are_labels,
    body_of,
    has_header,
    is_common_name,
    named_share,
)
from shardtool._sources.csv.sample import Row, usual_width
from shardtool._sources.csv.styles import NULL_WORDS, looks_typed

_LONGEST_PREAMBLE = 100


def first_table_row(rows: list[Row]) -> int:
    """Past comments, titles and other preambles. The rows must be squared."""
    width = usual_width(rows)[0]
    first = next((i for i, row in enumerate(rows) if not row.raw.startswith(b"#")), 0)
    if width < 2 or (all(len(row.cells) == width for row in rows[:first]) and first):
        return 0  # Lines as wide as the table are a part of it, even with a # in front.
    if first and len(rows[first - 1].cells) == width and not _is_header_like(rows[first:], width):
        return first - 1  # The last comment is the header.
    header = max(_past_titles(rows, first, width), _past_other_widths(rows, first, width))
    if header == first:
        return max(_past_remarks(rows, first, width), _past_details(rows, first))
    return _before_narrow_rows(rows, first, header)


def _past_remarks(rows: list[Row], first: int, width: int) -> int:
    """Lines with no separator, above an even table that has no header and no such first cell."""
    start = next((n for n in range(first, len(rows)) if len(rows[n].cells) != 1), first)
    table = rows[start:]
    if start == first or len(table) < 2 or any(len(row.cells) != width for row in table):
        return first
    remarks = [row.cells[0] for row in rows[first:start]]
    most_words = max(len(row.cells[0].split()) for row in table)
    is_prose = all(len(text.split()) > most_words and not looks_typed(text) for text in remarks)
    return start if is_prose and not has_header(table) else first


def _past_details(rows: list[Row], first: int) -> int:
    """Narrow lines and a gap, above names that are as wide as any row. Rows may be short."""
    widest = max(row.span for row in rows)
    header = next((n for n in range(first, len(rows)) if rows[n].span == widest), first)
    above, names = rows[first:header], rows[header : header + 1]
    if not above or header > _LONGEST_PREAMBLE or names[0].filled < widest:
        return first
    table = [row._replace(cells=(row.cells + [""] * widest)[:widest]) for row in rows[header:]]
    has_gap = any(_is_gap(*pair) for pair in pairwise(above + names))
    is_header = len(table) > 2 and _is_header_like(table, widest) and _heads_values(table)
    return header if has_gap and is_header else first


def _is_header_like(rows: list[Row], width: int) -> bool:
    """The first row names most columns that have values, with words or with labels."""
    header, body = rows[0].cells, body_of(rows)
    if len(header) != width:
        return False
    used = [cell for cell, *below in zip(header, *body, strict=True) if cell or any(below)][1:]
    named = sum(bool(cell.strip()) for cell in used)
    is_full = named > 0 and named >= 0.7 * len(used)
    return is_full and (not any(map(looks_typed, header)) or are_labels(rows))


def _is_table(rows: list[Row], width: int) -> bool:
    """A footer or two may be narrower."""
    others = sum(len(row.cells) != width for row in rows)
    return others <= max(len(rows) / 5, min(2, len(rows) - 3))


def _is_gap(above: Row, below: Row) -> bool:
    return above.stop < below.start or not above.filled


def _past_titles(rows: list[Row], first: int, width: int) -> int:
    """Titles are sparse rows, which a spreadsheet may have padded to the table's width."""
    for number in range(first, min(len(rows) - 1, _LONGEST_PREAMBLE)):
        row, table = rows[number], rows[number:]
        if _is_header_like(table, width):
            is_apart = _is_table(table, width) and _stands_apart(rows, first, number)
            return number if is_apart else first
        is_note = row.filled <= max(1, width // 2) and (not row.filled or row.cells[0].strip())
        is_labelled = row.filled == 2 and row.cells[0].rstrip().endswith(":")
        if not (is_note or is_labelled or len(row.cells) < width):
            is_apart = number > first and _is_gap(rows[number - 1], row)
            are_titles = all(above.filled <= 1 for above in rows[first:number])
            is_bare = is_apart and are_titles and _is_table(table, width) and not has_header(table)
            return number if is_bare else first
    return first


def _past_other_widths(rows: list[Row], first: int, width: int) -> int:
    """Two or more lines of other widths, under a title that may have the table's by chance."""
    numbers = range(first + 1, min(len(rows) - 1, _LONGEST_PREAMBLE))
    header = next((n for n in numbers if len(rows[n].cells) == width and rows[n].filled), first)
    others = [len(row.cells) for row in rows[first:header] if len(row.cells) != width]
    if len(others) < 2 or (len(rows[first].cells) == width and max(others) > 1):
        return first  # They may be short rows under the real header.
    table = rows[header:]
    is_table = _is_header_like(table, width) and _is_table(table, width)
    is_named = NULL_WORDS.isdisjoint(table[0].cells[: table[0].span])
    return header if is_table and is_named and _heads_values(table) else first


def _stands_apart(rows: list[Row], first: int, header: int) -> bool:
    """Without a gap above it or numbers below it, a row of words may be data, and not a header."""
    has_gap = any(_is_gap(*pair) for pair in pairwise(rows[first : header + 1]))
    return (has_gap and not _is_gap(rows[header], rows[header + 1])) or _heads_values(rows[header:])


def _has_numbers(rows: list[Row]) -> bool:
    body = [row.cells for row in rows[1:20] if row.filled]
    return any(all(map(looks_typed, column)) for column in zip(*body, strict=False))


def _heads_values(rows: list[Row]) -> bool:
    return _has_numbers(rows) or named_share(rows) > (0 if _is_known(rows[0]) else 0.5)


def _is_known(row: Row) -> bool:
    return any(is_common_name(cell.strip()) for cell in row.cells)


def _before_narrow_rows(rows: list[Row], first: int, header: int) -> int:
    """Full rows right above a doubtful header are no titles, but a table that widens there."""
    start = header
    while start > first and not _is_gap(above := rows[start - 1], rows[start]):
        if not 1 < above.span == above.filled == rows[header - 1].span:
            break
        start -= 1
    narrow, sure = rows[start:header], named_share(rows[header:])
    if not narrow or sure == 1 or any(map(looks_typed, narrow[0].cells)):
        return header
    is_table = named_share(narrow) > sure or (len(narrow) > 1 and not _is_known(rows[header]))
    has_labels = any(row.cells[0].rstrip().endswith(":") for row in narrow)
    return start if is_table and not has_labels else header


def hold_a_table(titles: list[Row]) -> bool:
    """Whether they have three like rows with a column of numbers, and not just labelled details."""
    rows = [row for row in titles if not row.raw.startswith(b"#")]
    for span, run in groupby(rows, lambda row: row.span):
        body = [row.cells[:span] for row in run][1:]
        if span > 1 and len(body) > 1:
            typed = [all(map(looks_typed, column)) for column in zip(*body, strict=True)]
            if typed[0] or (span > 2 and any(typed)):
                return True
    return False


def later_header(rows: list[Row]) -> Row | None:
    """A row of words, just below the one taken for the header, under which numbers begin."""
    for number, row in enumerate(rows[1:10], 1):
        table = [each for each in rows[number : number + 20] if each.filled]
        is_words = row.filled == row.span > 1 and not any(map(looks_typed, row.cells))
        if (
            is_words
            and len(table) > 2
            and NULL_WORDS.isdisjoint(row.cells[: row.span])
            and _has_numbers(table)
        ):
            return row
    return None
