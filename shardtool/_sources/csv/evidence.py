"""Which readings a run of cells allows."""

import string
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.runtime.sharing import shared
from shardtool._sources.csv.cells import Seen
from shardtool._sources.csv.styles import (
    FLOAT,
    NUMBER_STYLES,
    STYLES,
    Kinds,
    fits_any_style,
    float_kinds,
)
from shardtool._sources.text import numbers

Readings = frozenset[tuple[str, str]]
TEXT: Readings = frozenset()
CODE = "code"  # A cell such as 12E3 is a number only beside a MEASURE.
MEASURE = "measure"  # Such a cell has a decimal mark, or a sign in its exponent.
PADDED = "padded"  # A number would not keep the last zero of a cell such as 2,10.
DECIMALS = " decimals"  # This ends a mark that counts the digits of some cell's fraction.
VERSION = "version"  # Such a cell has a point, and its column's name says that it is no quantity.
WORDS = "words"  # A cell such as NA is a value only in a column of text.
_GLANCE = 6  # So many cells rule most styles out, before any pattern runs over a whole column.
_SHARE = 20  # So many cells tell what most of a column is.
_POINT_STYLES = ("point", "grouped point")


class Evidence(NamedTuple):
    readings: Readings | None  # None where every cell is null
    marks: frozenset[str] = frozenset()  # Unlike the readings, the marks of all runs add up.


def _readings(styles: tuple[str, ...], kinds: Kinds) -> Readings:
    return frozenset((style, kind) for style in styles for kind in kinds)


@lru_cache
def _as_array(words: tuple[str, ...]) -> pa.Array:
    return pa.array(words, pa.string())


def cleaned(cells: pa.Array, null_words: tuple[str, ...]) -> pa.Array:
    """As a column that is not text sees them: trimmed, and with words such as NA as null."""
    data = arrays.content(cells)
    if len(data) and data.min() <= ord(" "):
        cells = pc.ascii_trim_whitespace(cells)
    is_word = pc.is_in(cells, _as_array(null_words))
    if not is_word.true_count:
        return cells
    return pc.if_else(is_word, pa.scalar(None, pa.string()), cells)


def is_prose(cells: pa.Array, null_words: tuple[str, ...]) -> bool:
    """Whether the first values fit no style, so that the column is text and that is no surprise."""
    texts = (cell.strip(string.whitespace) for cell in cells[: 2 * _SHARE].to_pylist() if cell)
    values = [text for text in texts if text not in null_words][:_SHARE]
    has_enough = len(values) == _SHARE or (values and len(cells) <= 2 * _SHARE)
    return bool(has_enough) and not any(map(fits_any_style, set(values)))


def examine(
    cells: pa.Array, seen: int, allowed: Readings | None, null_words: tuple[str, ...]
) -> Evidence:
    if plain := of_plain_cells(seen):
        return plain
    if pa.types.is_integer(cells.type):
        values = arrays.numbers(cells)
        kinds = numbers.kinds_for(int(values.min()), int(values.max()))
        return Evidence(_readings(NUMBER_STYLES, kinds))
    clean = cleaned(cells, null_words).drop_null()
    if seen & Seen.FRACTIONS:
        found = _readings(_POINT_STYLES, float_kinds(clean, clean.cast(pa.float64())))
    else:
        found = _fitting(clean, allowed)
    marks = _spelling(clean) if any(kind == "float64" for _, kind in found) else set()
    if ("comma", "float64") in found and MEASURE in marks:
        marks |= fraction_marks(clean, ",")
    return Evidence(found, frozenset(marks))


def fraction_marks(cells: pa.Array, mark: str) -> set[str]:
    """How many digits follow the mark, and whether a zero ends them."""
    places = arrays.numbers(pc.find_substring(cells, mark))
    has_mark = (places >= 0) & arrays.numbers(cells.is_valid())
    digits = np.unique((arrays.lengths(cells) - places - 1)[has_mark])
    is_padded = (has_mark & arrays.numbers(pc.ends_with(cells, "0"))).any()
    return {f"{count}{DECIMALS}" for count in digits.tolist()} | ({PADDED} if is_padded else set())


@cache
def of_plain_cells(seen: int) -> Evidence | None:
    """None where the kernel's bits do not tell enough."""
    if seen & (Seen.OTHER | Seen.LONG):
        return None
    if seen & Seen.ZONED:
        return Evidence(_readings(("iso",), frozenset(["zoned time", "fine zoned time"])))
    if seen & (Seen.DATES | Seen.TIMES):
        kinds = ["time", "fine time"] if seen & Seen.TIMES else ["date", "time", "fine time"]
        return Evidence(_readings(("iso", "ymd"), frozenset(kinds)))
    whole = numbers.kinds_for(-1 if seen & Seen.NEGATIVE else 0, 0)
    if not seen & Seen.FRACTIONS:
        return Evidence(shared(_readings(NUMBER_STYLES, whole)) if seen else None)
    found = _readings(_POINT_STYLES, FLOAT)
    if seen & Seen.THOUSANDS:
        found |= _readings(("grouped comma",), whole)
    return Evidence(shared(found), frozenset([MEASURE]))


def _fitting(clean: pa.Array, allowed: Readings | None) -> Readings:
    glance = clean[:_GLANCE].to_pylist()
    names = STYLES if allowed is None else {style for style, _ in allowed}
    styles = [name for name in STYLES if name in names and all(map(STYLES[name].fits, glance))]
    found = TEXT
    for name in styles:
        style = STYLES[name]
        if pc.all(style.matches(clean)).as_py():
            found |= _readings((name,), style.kinds(style.standard(clean)))
    return found


def _spelling(cells: pa.Array) -> set[str]:
    def has(pattern: str) -> bool:
        return pc.any(pc.match_substring_regex(cells, pattern)).as_py()

    data = arrays.content(cells).tobytes()
    has_exponents = b"e" in data or b"E" in data
    if b"." in data or b"," in data or (has_exponents and has(r"[eE][-+]")):
        return {MEASURE}
    return {CODE} if has_exponents and has(r"^(\d+E|\d\d+e)\d+$") else set()


def spoiler(
    cells: pa.Array, before: Readings | None, null_words: tuple[str, ...]
) -> tuple[int, str] | None:
    """The row and value that make text of a column that is mostly numbers or dates."""
    clean = cleaned(cells, null_words)
    if before:
        names = [name for name in STYLES if name in {style for style, _ in before}][:1]
    else:
        glance = clean.drop_null()[:_SHARE].to_pylist()
        shares = {name: sum(map(bool, map(style.fits, glance))) for name, style in STYLES.items()}
        best = max(shares, key=shares.__getitem__)
        names = [best] if shares[best] * 2 > len(glance) else []
    for name in names:
        misfits = np.flatnonzero(arrays.numbers(pc.invert(STYLES[name].matches(clean))))
        row = int(misfits[0]) if len(misfits) else _least_exact(clean, name)
        # Codes that are all digits are no surprise.
        if not (value := clean[row].as_py()).isdigit() or not len(misfits):
            return row, value
    return None


def _least_exact(cells: pa.Array, style: str) -> int:
    """Among cells that are all spelled in this style."""
    longest = int(arrays.lengths(cells).argmax())
    if style not in NUMBER_STYLES:
        return longest
    cells = STYLES[style].standard(cells).fill_null("0")
    changed = numbers.first_changed(cells, cells.cast(pa.float64()))
    return longest if changed is None else changed
