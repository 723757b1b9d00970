"""Where a table starts among a file's first rows, and whether its first row holds names."""

import re
from itertools import pairwise

from shardtool._sources.csv.sample import Row, usual_width
from shardtool._sources.csv.styles import NULL_WORDS, looks_like_date, looks_typed

_YEAR = re.compile(r"\s*(1[89]|20)[0-9][0-9]\s*")
_GAP = re.compile(r"(?i)[-+]?(nan|inf|infinity)|[?.*-]+")  # as much at home among numbers as NA
_LONGEST_PREAMBLE = 100


def _body(rows: list[Row]) -> list[list[str]]:
    """The cells of the next rows that are as wide as the first."""
    return [row.cells for row in rows[1:50] if len(row.cells) == len(rows[0].cells)]


def _is_header_like(rows: list[Row], width: int) -> bool:
    """The first row names most columns that have values, with words or with labels."""
    header, body = rows[0].cells, _body(rows)
    if len(header) != width:
        return False
    used = [cell for cell, *below in zip(header, *body, strict=True) if cell or any(below)][1:]
    named = sum(bool(cell.strip()) for cell in used)
    is_full = named > 0 and named >= 0.7 * len(used)
    return is_full and (not any(map(looks_typed, header)) or _are_labels(rows))


def _are_labels(rows: list[Row]) -> bool:
    """Numbers that head columns: pandas' 0, 1, 2, and years or steps above other values."""
    first = [cell.strip() for cell in rows[0].cells]
    typed = [position for position, cell in enumerate(first) if looks_typed(cell)]
    if not typed or not all(first[position].isdecimal() for position in typed):
        return False
    values = [int(first[position]) for position in typed]
    body = _body(rows)
    below = [cell for row in body for p in typed if (cell := row[p].strip()) not in NULL_WORDS]
    steps = {after - before for before, after in pairwise(values)}
    is_series = len(steps) == 1 and 0 not in steps
    if all(_YEAR.fullmatch(first[position]) for position in typed):
        years = sum(bool(_YEAR.fullmatch(cell)) for cell in below)
        return not years or ((is_series or len(set(values)) > 4) and 2 * years < len(below))
    counts_from_zero = values == list(range(len(values)))
    if counts_from_zero and not any(first[: typed[0]]) and typed[-1] == len(first) - 1 > 0:
        return True
    if below and not any(cell.lstrip("-").isdecimal() for cell in below):  # all are fractions
        return is_series and (counts_from_zero or 3 <= len(values) < len(first))
    is_repeated = any([row[p].strip() for p in typed] == list(map(str, values)) for row in body)
    return counts_from_zero and len(values) >= 6 and bool(body) and not is_repeated


def first_table_row(rows: list[Row]) -> int:
    """Past comments, titles and other preambles, to a row that reads like a header."""
    width = usual_width(rows)[0]
    first = next((i for i, row in enumerate(rows) if not row.raw.startswith(b"#")), 0)
    if width < 2 or (all(len(row.cells) == width for row in rows[:first]) and first):
        return 0  # lines as wide as the table are a part of it, even with a # in front
    if first and len(rows[first - 1].cells) == width and not _is_header_like(rows[first:], width):
        return first - 1  # the last comment is the header
    return max(_past_titles(rows, first, width), _past_other_widths(rows, first, width))


def _past_titles(rows: list[Row], first: int, width: int) -> int:
    """Titles are sparse rows, which a spreadsheet may have padded to the table's width."""
    for number in range(first, min(len(rows) - 1, _LONGEST_PREAMBLE)):
        row = rows[number]
        if _is_header_like(rows[number:], width):
            is_table = usual_width(rows[number:])[1] >= 0.8
            return number if is_table and _stands_apart(rows, first, number) else first
        is_note = row.filled <= max(1, width // 2) and (not row.filled or row.cells[0].strip())
        is_labelled = row.filled == 2 and row.cells[0].rstrip().endswith(":")
        if not (is_note or is_labelled or len(row.cells) < width):
            break
    return first


def _past_other_widths(rows: list[Row], first: int, width: int) -> int:
    """Two or more lines of other widths, under a title that may have the table's by chance."""
    numbers = range(first + 1, min(len(rows) - 1, _LONGEST_PREAMBLE))
    header = next((number for number in numbers if len(rows[number].cells) == width), first)
    others = [len(row.cells) for row in rows[first:header] if len(row.cells) != width]
    if len(others) < 2 or (len(rows[first].cells) == width and max(others) > 1):
        return first  # such as short rows under the real header
    table = rows[header:]
    is_table = _is_header_like(table, width) and usual_width(table)[1] >= 0.8
    is_named = NULL_WORDS.isdisjoint(table[0].cells)
    return header if is_table and is_named and _heads_values(table) else first


def _stands_apart(rows: list[Row], first: int, header: int) -> bool:
    """Without a gap above it or numbers below it, a row of words may be data, and not a header."""

    def is_gap(above: Row, below: Row) -> bool:
        return above.stop < below.start or not above.filled

    has_gap = any(is_gap(*pair) for pair in pairwise(rows[first : header + 1]))
    return (has_gap and not is_gap(rows[header], rows[header + 1])) or _heads_values(rows[header:])


def _heads_values(rows: list[Row]) -> bool:
    body = [row.cells for row in rows[1:20]]
    return any(all(map(looks_typed, column)) for column in zip(*body, strict=False))


def has_header(rows: list[Row], null_words: tuple[str, ...]) -> bool:
    """It has none if the first row has a number, or a date, wherever the others have one."""

    def is_gap(cell: str) -> bool:
        return (
            (cell := cell.strip()) in NULL_WORDS or cell in null_words or bool(_GAP.fullmatch(cell))
        )

    first, votes = rows[0].cells, []
    body = _body(rows)
    for cell, *below in zip(first, *body, strict=True):
        below = [value for value in below if not is_gap(value)]
        if not is_gap(cell) and (below or not body) and all(map(looks_typed, below)):
            is_date_above_numbers = looks_like_date(cell) and not any(map(looks_like_date, below))
            votes.append(looks_typed(cell) and not (body and is_date_above_numbers))
    is_data = any(votes) and (all(votes) or len(rows) == 1)
    return not is_data or _are_labels(rows)


def has_row_names(rows: list[Row], delimiter: bytes) -> bool:
    """R's write.table starts each row with a name of its own, and gives that column none."""
    header, body = rows[0], rows[1:]
    if len(body) < 2 or any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    labels = [row.cells[0] for row in body]
    if all(row.raw.startswith(b'"') for row in rows):
        is_like_r = header.raw.endswith(b'"')
    else:
        is_counted = labels == list(map(str, range(1, len(body) + 1)))
        is_like_r = delimiter != b"," and (is_counted or not any(map(looks_typed, labels)))
    return is_like_r and len(set(labels)) == len(labels) and any(row.cells[-1] for row in body)
