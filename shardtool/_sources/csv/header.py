"""Whether the first row of a table holds names."""

import re
from collections.abc import Iterator
from itertools import pairwise

from shardtool._sources.csv.sample import Row
from shardtool._sources.csv.styles import NULL_WORDS, looks_like_date, looks_typed

_YEAR = re.compile(r"\s*(1[89]|20)[0-9][0-9]\s*")
# These are as much at home among numbers as NA is.
_GAP = re.compile(r"(?i)[-+]?(nan|inf|infinity)|[?.*-]+")
_PLAIN_WORDS = re.compile(r"[^\W\d]+( [^\W\d]+){0,2}")
_COMMON_WORDS = """
    address amount answer author body caption category city class code col column comment content
    country date description email file filename first full group id image index input instruction
    key kind label language last message name note number output path phone price prompt query
    question region response review score sentence sentiment source split state status subject
    summary tag target text time title token topic type url user value word
"""
_COMMON_NAMES = frozenset(word + end for word in _COMMON_WORDS.split() for end in ("", "s"))
_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_SHORTEST_CODE = 8  # Names such as x1 and item_2 are shorter.
_MOST_CELLS = 25_000  # With thousands of columns, a few rows tell enough.
_LONGEST_NAME = 1000  # A list of a huge cell's words would take many times its memory.


def body_of(rows: list[Row]) -> list[list[str]]:
    """The cells of the next rows that are as wide as the first."""
    return [row.cells for row in rows[1:50] if len(row.cells) == len(rows[0].cells)]


def is_gap(cell: str, null_words: tuple[str, ...] = ()) -> bool:
    return cell in NULL_WORDS or cell in null_words or bool(_GAP.fullmatch(cell))


def _columns(rows: list[Row], null_words: tuple[str, ...] = ()) -> list[tuple[str, list[str]]]:
    """Each cell of the first row, with the values below it."""
    body = body_of(rows)[: max(5, _MOST_CELLS // max(1, len(rows[0].cells)))]
    columns = (map(str.strip, cells) for cells in zip(rows[0].cells, *body, strict=True))
    return [(top, [c for c in below if not is_gap(c, null_words)]) for top, *below in columns]


def has_header(rows: list[Row], null_words: tuple[str, ...] = ()) -> bool:
    """It has none if the first row has a number, a date or a null wherever the others are typed."""
    votes, gaps, has_body = [], [], bool(body_of(rows))
    for cell, below in _columns(rows, null_words):
        if not ((below or not has_body) and all(map(looks_typed, below))):
            continue
        if is_gap(cell, null_words):
            gaps.append(cell)
        else:
            is_date_above_numbers = looks_like_date(cell) and not any(map(looks_like_date, below))
            votes.append(looks_typed(cell) and not (has_body and is_date_above_numbers))
    if not votes:
        return not (has_body and any(gaps))  # pandas leaves the name of its index empty.
    is_data = any(votes) and (all(votes) or len(rows) == 1)
    return not is_data or are_labels(rows)


def is_common_name(cell: str) -> bool:
    if len(cell) > _LONGEST_NAME:
        return False
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", cell)
    known = [part.lower() in _COMMON_NAMES for part in parts]
    is_identifier = bool(re.fullmatch(r"[A-Za-z_]+\d?", cell))
    return any(known) if is_identifier else all(known) and bool(_PLAIN_WORDS.fullmatch(cell))


def _without_repeats(rows: list[Row]) -> list[Row]:
    """The first row, and those of the next that do not have its cells in some order."""

    def words(row: Row) -> list[str]:
        return sorted(cell.strip('\ufeff" ') for cell in row.cells)

    first = words(rows[0])
    return [rows[0], *(row for row in rows[1:50] if words(row) != first)]


def signs_of_data(rows: list[Row]) -> int:
    """How many cells of the first row come again below, or are sentences or codes among such."""

    def is_sentence(cell: str) -> bool:
        return cell.count(" ") >= 3 or (" " in cell and cell.endswith((".", "!")))

    def form(cell: str) -> str:
        return _DIGITS.sub("0", _LETTERS.sub("a", cell[:_LONGEST_NAME]))

    def is_value(cell: str, below: list[str]) -> bool:
        if not (cell and below):
            return False
        if cell in below or (
            is_sentence(cell) and 2 * sum(c.count(" ") > 1 for c in below) > len(below)
        ):
            return True
        is_code = len(cell) >= _SHORTEST_CODE and "0" in form(cell)
        return is_code and all(form(other) == form(cell) for other in below)

    return sum(is_value(cell, below) for cell, below in _columns(_without_repeats(rows)))


def named_share(rows: list[Row]) -> float:
    named = list(are_names(rows))
    return sum(named) / max(1, len(named))


def are_names(rows: list[Row]) -> Iterator[bool]:
    """For each column, whether its first cell is surely a name, and could not be a value."""

    def is_name(cell: str, below: list[str]) -> bool:
        if not cell or looks_typed(cell) or cell in below:
            return False
        if 2 * sum(map(looks_typed, below)) > len(below):
            return True
        if is_common_name(cell) and not any(map(is_common_name, below)):
            return True
        is_plain = _PLAIN_WORDS.fullmatch
        return len(below) > 2 and bool(is_plain(cell)) and not any(map(is_plain, below))

    columns = _columns(_without_repeats(rows))
    return (is_name(cell, below) for cell, below in columns if cell or below)


def are_labels(rows: list[Row]) -> bool:
    """Numbers that head columns: pandas' 0, 1, 2, and years or steps above other values."""
    first = [cell.strip() for cell in rows[0].cells]
    typed = [position for position, cell in enumerate(first) if looks_typed(cell)]
    if not typed or not all(first[position].isdecimal() for position in typed):
        return False
    values = [int(first[position]) for position in typed]
    body = body_of(rows)
    below = [cell for row in body for p in typed if (cell := row[p].strip()) not in NULL_WORDS]
    steps = {after - before for before, after in pairwise(values)}
    is_series = len(steps) == 1 and 0 not in steps
    if all(_YEAR.fullmatch(first[position]) for position in typed):
        years = sum(bool(_YEAR.fullmatch(cell)) for cell in below)
        return not years or ((is_series or len(set(values)) > 4) and 2 * years < len(below))
    counts_from_zero = values == list(range(len(values)))
    if counts_from_zero and not any(first[: typed[0]]) and typed[-1] == len(first) - 1 > 0:
        return True
    # All the cells below are fractions.
    if below and not any(cell.lstrip("-").isdecimal() for cell in below):
        return is_series and (counts_from_zero or 3 <= len(values) < len(first))
    is_repeated = any([row[p].strip() for p in typed] == list(map(str, values)) for row in body)
    return counts_from_zero and len(values) >= 6 and bool(body) and not is_repeated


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


def holds_units(rows: list[Row], null_words: tuple[str, ...]) -> bool:
    """Whether the first has words, or nothing, wherever the others have numbers or dates."""
    blanks = {"", *NULL_WORDS, *null_words}
    words = others = 0
    for first, *below in (
        zip(*(row.cells for row in rows[:20] if row.cells), strict=False)
        if len(rows) > 1 and rows[0].cells
        else ()
    ):
        values = [cell for cell in map(str.strip, below) if cell not in blanks]
        if (first := first.strip()) in blanks or not any(map(str.isalnum, first.replace("%", "x"))):
            continue
        if looks_typed(first):
            return False
        is_typed = bool(values) and all(map(looks_typed, values))
        words, others = words + is_typed, others + (not is_typed)
    # One word beside a name is more likely an odd value.
    return words > min(1, others)
