"""Which readings a run of cells allows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardtool._core.arrow import arrays
from shardtool._sources.csv.styles import NUMBER_STYLES, STYLES, Kinds, float_kinds
from shardtool._sources.text import numbers

Readings = frozenset[tuple[str, str]]
TEXT: Readings = frozenset()
CODE = "code"  # a cell such as 12E3, which is a number only beside a MEASURE
MEASURE = "measure"  # a cell with a decimal mark, or with a sign in its exponent
_GLANCE = 6  # cells that rule most styles out before any pattern runs over a whole column


class Evidence(NamedTuple):
    readings: Readings | None  # None where every cell is null
    stored: pa.Array  # the cells, or integers that give their exact text back
    marks: frozenset[str] = frozenset()  # unlike readings, those of all runs add up


def _readings(styles: tuple[str, ...], kinds: Kinds) -> Readings:
    return frozenset((style, kind) for style in styles for kind in kinds)


def cleaned(cells: pa.Array, null_words: pa.Array) -> pa.Array:
    """As a column that is not text sees them: trimmed, and with words such as NA as null."""
    data = arrays.content(cells)
    if len(data) and data.min() <= ord(" "):
        cells = pc.ascii_trim_whitespace(cells)
    return without(cells, null_words)


def without(cells: pa.Array, words: pa.Array) -> pa.Array:
    is_word = pc.is_in(cells, words)
    if not is_word.true_count:
        return cells
    return pc.if_else(is_word, pa.scalar(None, pa.string()), cells)


def examine(cells: pa.Array, allowed: Readings | None, null_words: pa.Array) -> Evidence:
    if cells.null_count == len(cells):
        return Evidence(None, cells)
    if (integers := _plain_integers(cells)) is not None:
        values = arrays.numbers(integers)
        kinds = numbers.kinds_for(int(values.min()), int(values.max()))
        return Evidence(_readings(NUMBER_STYLES, kinds), integers)
    clean = cleaned(cells, null_words).drop_null()
    if not len(clean):
        return Evidence(None, cells)
    glance = clean[:_GLANCE].to_pylist()
    names = STYLES if allowed is None else {style for style, _ in allowed}
    styles = [name for name in STYLES if name in names and all(map(STYLES[name].fits, glance))]
    found = TEXT
    if "point" in styles and (floats := _plain_floats(clean)) is not None:
        found = _readings(("point", "grouped point"), floats)
        styles = [name for name in styles if name == "grouped comma"]
    for name in styles:
        style = STYLES[name]
        if pc.all(style.matches(clean)).as_py():
            found |= _readings((name,), style.kinds(style.standard(clean)))
    rounded = {reading for reading in found if reading[1] == numbers.ROUNDED}
    marks = {numbers.ROUNDED} if rounded else set()
    if any(kind == "float64" for _, kind in found):
        marks |= _spelling(clean)
    return Evidence(found - rounded, cells, frozenset(marks))


def _spelling(cells: pa.Array) -> set[str]:
    def has(pattern: str) -> bool:
        return pc.any(pc.match_substring_regex(cells, pattern)).as_py()

    data = arrays.content(cells).tobytes()
    has_exponents = b"e" in data or b"E" in data
    if b"." in data or b"," in data or (has_exponents and has(r"[eE][-+]")):
        return {MEASURE}
    return {CODE} if has_exponents and has(r"^(\d+E|\d\d+e)\d+$") else set()


def _has_leading_zero(cells: pa.Array, data: np.ndarray) -> bool:
    """A 0 before another digit, or after a minus where there is nothing else."""
    starts, sizes = arrays.offsets(cells)[:-1] - arrays.offsets(cells)[0], arrays.lengths(cells)
    is_negative = data.take(starts, mode="clip") == ord("-")
    starts = starts + is_negative
    suspects = np.flatnonzero((data.take(starts, mode="clip") == ord("0")) & (sizes > 1))
    following = data.take(starts[suspects] + 1, mode="clip")
    is_minus_zero = is_negative[suspects] & (sizes[suspects] == 2)
    return bool((is_minus_zero | (following - np.uint8(ord("0")) < 10)).any())


def _plain_integers(cells: pa.Array) -> pa.Array | None:
    data = arrays.content(cells)
    if not len(data) or data.max() > ord("9") or data.min() < ord("-") or (data == ord(".")).any():
        return None
    try:
        return None if _has_leading_zero(cells, data) else cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _plain_floats(cells: pa.Array) -> Kinds | None:
    """What the "point" pattern would say, for the common spellings, several times as fast."""
    data = arrays.content(cells)
    firsts = data[arrays.offsets(cells)[:-1] - arrays.offsets(cells)[0]]
    if (firsts == ord("+")).any() or not (data == ord(".")).any() or (data == ord("(")).any():
        return None
    try:
        return None if _has_leading_zero(cells, data) else float_kinds(cells, cells.cast("float64"))
    except pa.ArrowInvalid:
        return None


def spoiler(
    cells: pa.Array, before: Readings | None, null_words: pa.Array
) -> tuple[int, str] | None:
    """The row and value that make text of a column that is mostly numbers or dates."""
    clean = cleaned(cells, null_words)
    if before:
        names = [name for name in STYLES if name in {style for style, _ in before}][:1]
    else:
        glance = clean.drop_null()[:20].to_pylist()
        shares = {name: sum(map(bool, map(style.fits, glance))) for name, style in STYLES.items()}
        best = max(shares, key=shares.__getitem__)
        names = [best] if shares[best] * 2 > len(glance) else []
    for name in names:
        misfits = np.flatnonzero(arrays.numbers(pc.invert(STYLES[name].matches(clean))))
        row = int(misfits[0]) if len(misfits) else _least_exact(clean, name)
        if not (value := clean[row].as_py()).isdigit() or not len(misfits):  # codes are no surprise
            return row, value
    return None


def _least_exact(cells: pa.Array, style: str) -> int:
    """Among cells that are all spelled in this style."""
    longest = int(arrays.lengths(cells).argmax())
    if style not in NUMBER_STYLES:
        return longest
    cells = STYLES[style].standard(cells).fill_null("0")
    return numbers.losses(cells, cells.cast(pa.float64())).get(numbers.LOST, longest)
