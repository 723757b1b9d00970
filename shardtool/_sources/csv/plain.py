"""The usual table, told in a few calls: distinct names, above even rows with a column of numbers.

Weighing every other layout would take most of the time for thousands of small files.
"""

from functools import lru_cache

from shardtool._core import names
from shardtool._options.reading import Reading
from shardtool._sources.csv.cells import Seen, Splitter
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.csv.header import is_gap
from shardtool._sources.csv.sample import LINE, SAMPLE_ROWS
from shardtool._sources.csv.sniff import DELIMITERS, Layout, is_padded, note_dialect, quote_of
from shardtool._sources.csv.styles import NULL_WORDS_IN_ORDER, looks_typed

_START = 4096
_VALUES = Seen.INTEGERS | Seen.FRACTIONS | Seen.DATES | Seen.TIMES | Seen.ZONED


def plain_layout(sample: bytes, reading: Reading) -> Layout | None:
    """None for any other table. The sample is whole lines."""
    if reading.skip_rows or reading.header is False or not (line := LINE.match(sample)):
        return None
    header = _plain_header(line[1], reading.delimiter, quote_of(reading), reading.null_values or ())
    if header is None:
        return None
    dialect, columns, split = header
    body, width = sample[line.end() :], len(columns)
    if b'"' in line[1] and is_padded(sample[:_START], dialect.delimiter):
        return None
    first, later = (split.glance(body, width, rows) for rows in (1, SAMPLE_ROWS))
    # The first row must have a value too, or it may hold units.
    if not any(one & _VALUES and other & _VALUES for one, other in zip(first, later, strict=False)):
        return None
    layout = Layout(
        dialect, list(columns), line.end(), header=list(columns), needed=width, usual=width
    )
    layout.body = body
    note_dialect(layout, reading)
    return layout


@lru_cache(maxsize=4)
def _plain_header(
    line: bytes, given: str | None, quote: bytes, null_values: tuple[str, ...]
) -> tuple[Dialect, tuple[str, ...], Splitter] | None:
    delimiters = [given.encode()] if given else [each for each in DELIMITERS if each in line]
    if len(delimiters) != 1 or len(delimiters[0]) != 1:
        return None
    dialect = Dialect(delimiters[0], quote)
    # These may tell of comments, a stated separator, padding, or a longer separator.
    signs = (b"#", b"=", dialect.delimiter + b" ", b"  ", b"::")
    if any(sign in line for sign in signs) or not dialect.record.fullmatch(line + b"\n"):
        return None
    columns = tuple(cell.strip() for cell in dialect.cells(line))
    if not 1 < len(columns) == len(set(columns)) <= names.MAX_COLUMNS:
        return None
    if any(is_gap(name, null_values) or looks_typed(name) for name in columns):
        return None
    return dialect, columns, Splitter(dialect, null_values, NULL_WORDS_IN_ORDER)
