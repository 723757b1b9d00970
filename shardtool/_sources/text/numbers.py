"""Which types hold every digit of some numbers. Findings merge by intersection."""

import math
import re

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc

EXACT_IN_FLOAT = 2**53
TYPES = {  # The best type comes first.
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "decimal": pa.decimal128(38, 0),
    "float64": pa.float64(),
}
_AMOUNT_DECIMALS = 9  # A number with more is a measurement, whose last digits are noise.
_SURE_DIGITS = 15  # So many digits always come back from a float.
LEAST_ROUNDED = 10 ** (_SURE_DIGITS - _AMOUNT_DECIMALS)
_LONG_NUMBERS = (
    rf"\d{{{_SURE_DIGITS + 1 - decimals}}}\.\d{{{decimals}}}"
    for decimals in range(_AMOUNT_DECIMALS + 1)
)
# Some part of every fraction that has a loss matches this.
SUSPECT = "|".join([*_LONG_NUMBERS, r"\d[eE][-+]?\d{3}", r"\.0{200}"])


def kinds_for(lowest: int, highest: int) -> frozenset[str]:
    """For integers in this range."""
    largest = max(-lowest, highest)
    fits = {
        "int64": lowest >= -(2**63) and highest < 2**63,
        "uint64": lowest >= 0 and highest < 2**64,
        "decimal": largest < 10**38,
        "float64": largest <= EXACT_IN_FLOAT,
    }
    return frozenset(kind for kind in TYPES if fits[kind])


def is_changed_by_float(text: str) -> bool:
    """Whether a float64 would be another id or amount, or zero, or infinity."""
    value, text = abs(float(text)), text.lstrip("-")
    if math.isinf(value) or not value:
        return bool(re.match(r"[0.]*[1-9]", text))
    whole, point, fraction = text.partition(".")
    if not (whole + fraction).isdigit():
        return False
    if not point:
        return int(whole) > EXACT_IN_FLOAT
    is_short = len((whole + fraction).strip("0")) <= _SURE_DIGITS
    if is_short or len(fraction) > _AMOUNT_DECIMALS or f"{value:#.{len(fraction)}f}" == text:
        return False
    fraction = fraction.rstrip("0")
    return not fraction or f"{whole}.{fraction}" not in (f"{value:.{len(fraction)}f}", repr(value))


def first_changed(cells: pa.Array, floats: pa.Array) -> int | None:
    """The first row whose number is not the float that was made of it."""
    sizes, lengths = np.abs(arrays.numbers(floats)), arrays.lengths(cells)
    is_long = (sizes >= LEAST_ROUNDED) & (lengths > _SURE_DIGITS)
    rows = np.flatnonzero(is_long | np.isinf(sizes) | ((sizes == 0) & (lengths > 5)))
    if len(rows):
        pattern = rf"{SUSPECT}|^-?\d+$"
        rows = rows[arrays.numbers(pc.match_substring_regex(cells.take(rows), pattern))]
    suspects = zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True)
    return next((row for row, text in suspects if is_changed_by_float(text)), None)
