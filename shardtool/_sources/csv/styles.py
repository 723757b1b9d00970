"""The ways in which numbers, dates and booleans are spelled, and the types that each can become.

A *reading* is a style and a kind, such as ("comma", "float64"). A run of cells allows a set of
readings, and the sets of all runs are intersected, so the result cannot depend on where they end.
"""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen
from shardtool._sources.text import numbers

NULL_WORDS = frozenset(
    ["", "NA", "N/A", "n/a", "na", "NULL", "null", "Null", "None", "#N/A", "<NA>", "NaT", "\\N"]
)
NULL_WORDS_IN_ORDER = tuple(sorted(NULL_WORDS))
KINDS = {  # The best kind comes first.
    "bool": pa.bool_(),
    **numbers.TYPES,
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "fine time": pa.timestamp("ns"),
    "zoned time": pa.timestamp("us", "UTC"),
    "fine zoned time": pa.timestamp("ns", "UTC"),
}
Kinds = frozenset[str]
FLOAT: Kinds = frozenset(["float64"])


@frozen
class Style:
    pattern: str  # It keeps to the syntax that Python and RE2 share.
    standard: Callable[[pa.Array], pa.Array]  # This respells cells so that Arrow can cast them.
    kinds: Callable[[pa.Array], Kinds]  # This takes the respelled cells.

    @cached_property
    def fits(self) -> Callable[[str], object]:
        return re.compile(self.pattern, re.ASCII).fullmatch

    def matches(self, cells: pa.Array) -> pa.Array:
        return pc.match_substring_regex(cells, f"^(?:{self.pattern})$")


def _number_pattern(mark: str, group: str) -> str:
    # No leading zeros, which make a code, and no plus on a long integer, a telephone number.
    whole = r"(?:0|[1-9]\d*" + (rf"|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)" if group else ")")
    fraction = rf"(?:{whole}[{mark}]\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?|{whole}[eE][+-]?\d+"
    return rf"[-−]?{whole}|\+(?:0|[1-9]\d{{0,5}})|[-−+]?(?:{fraction}|(?i:inf|infinity|nan))"


def _respelled(changes: dict[str, str], cells: pa.Array) -> pa.Array:
    present = arrays.content(cells).tobytes()
    for old, new in {"+": "", "−": "-", **changes}.items():
        if old.encode() in present:
            cells = pc.replace_substring(cells, old, new)
    return cells


def number_kinds(cells: pa.Array) -> Kinds:
    """Integers keep every digit: past 2^53 they rule floats out."""
    data = arrays.content(cells)
    if not ((data > ord("9")) | (data == ord("."))).any():
        if arrays.lengths(cells).max() > 38:
            return frozenset()
        is_short = arrays.lengths(cells).max() <= 18
        extremes = pc.min_max(cells.cast(pa.int64() if is_short else pa.decimal128(38, 0)))
        return numbers.kinds_for(int(extremes["min"].as_py()), int(extremes["max"].as_py()))
    return float_kinds(cells, cells.cast(pa.float64()))


def float_kinds(cells: pa.Array, floats: pa.Array) -> Kinds:
    return FLOAT if numbers.first_changed(cells, floats) is None else frozenset()


def _number_style(mark: str, group: str = "") -> Style:
    changes = dict.fromkeys(group, "") | ({",": "."} if mark == "," else {})
    return Style(_number_pattern(mark, group), partial(_respelled, changes), number_kinds)


def _time_kinds(cells: pa.Array) -> Kinds:
    try:
        cells.cast(pa.date32())
    except pa.ArrowInvalid:
        names = ["time", "fine time", "zoned time", "fine zoned time"]
    else:
        names = ["date", "time", "fine time"]
    return frozenset(name for name in names if _casts(cells, KINDS[name]))


def _casts(cells: pa.Array, kind: pa.DataType) -> bool:
    try:
        cells[:1].cast(kind)
        cells.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = (
    "(?P<month>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))"
)
_YEAR, _MONTH, _DAY = r"(?P<year>[12]\d{3}|9999)", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_CLOCK = (
    r"(?:,?[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d{1,9})?))?"
    r" ?(?P<half>[AaPp][Mm])?)?"
)


def _to_iso(pattern: str, cells: pa.Array) -> pa.Array:
    found = pc.extract_regex(cells, f"^{pattern}$")
    part = dict(zip((field.name for field in found.type), found.flatten(), strict=True))

    def two_digits(values: pa.Array) -> pa.Array:
        return pc.ascii_lpad(values.cast(pa.string()), 2, "0")

    if _MONTH_NAME in pattern:
        short = pc.utf8_slice_codeunits(pc.ascii_lower(part["month"]), 0, 3)
        part["month"] = pc.add(pc.index_in(short, pa.array(_MONTHS)), 1)
    join = pc.binary_join_element_wise
    date = join(part["year"], two_digits(part["month"]), two_digits(part["day"]), "-")
    hour = arrays.numbers(two_digits(part["hour"]).cast(pa.int64()))
    half = pc.ascii_lower(part["half"])
    is_pm, has_half = (
        arrays.numbers(flags) for flags in (pc.equal(half, "pm"), pc.not_equal(half, ""))
    )
    hour = np.where(has_half, np.where(hour > 12, 99, hour % 12 + 12 * is_pm), hour)
    clock = join(two_digits(pa.array(hour)), part["minute"], two_digits(part["second"]), ":")
    return pc.if_else(pc.equal(part["hour"], ""), date, join(date, clock, " "))


def _date_style(pattern: str) -> Style:
    return Style(pattern + _CLOCK, partial(_to_iso, pattern + _CLOCK), _time_kinds)


_SPACES = "\u00a0\u202f'’"
STYLES = {
    "bool": Style("(?i:true|false)", lambda cells: cells, lambda cells: frozenset(["bool"])),
    "point": _number_style("."),
    "comma": _number_style(","),
    "grouped point": _number_style(".", "," + _SPACES),
    "grouped comma": _number_style(",", ". " + _SPACES),
    "iso": Style(
        r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?)?",
        lambda cells: (
            pc.replace_substring(cells, " UTC", "Z") if b"U"[0] in arrays.content(cells) else cells
        ),
        _time_kinds,
    ),
    "ymd": _date_style(f"{_YEAR}[/-]{_MONTH}[/-]{_DAY}"),
    "dmy": _date_style(f"{_DAY}[/.-]{_MONTH}[/.-]{_YEAR}"),
    "mdy": _date_style(f"{_MONTH}[/-]{_DAY}[/-]{_YEAR}"),
    "day and month name": _date_style(f"{_DAY}[ -]{_MONTH_NAME}[ -]{_YEAR}"),
    "month name and day": _date_style(f"{_MONTH_NAME} {_DAY},? {_YEAR}"),
}
NUMBER_STYLES = ("point", "comma", "grouped point", "grouped comma")


_FIRST_WORDS = {"tru", "fal", "nan", "inf", *_MONTHS}


def fits_any_style(cell: str) -> bool:
    if cell[:1].isalpha() and cell[:3].lower() not in _FIRST_WORDS:
        return False
    return any(style.fits(cell) for style in STYLES.values())


@lru_cache(maxsize=1 << 12)
def looks_typed(cell: str) -> bool:
    """Whether a cell is more like data than like a column's name."""
    cell = cell.strip()
    if cell[:1].isalpha() and cell[-1:].isalpha():
        return cell.lower() in ("true", "false")
    return cell.isdigit() or fits_any_style(cell)


def looks_like_date(cell: str) -> bool:
    return any(s.fits(cell.strip()) for s in STYLES.values() if s.kinds is _time_kinds)
