"""pandas' periods, which are stored as ordinal numbers, as the dates or times when they start."""

import json
import re

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays
from shardtool._core.arrow.conform import conform

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# NumPy's unit for each frequency, by its name since pandas 2.2 and by its earlier one.
_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_NAME, _SETTINGS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def frequency_of(field: pa.Field) -> str | None:
    """It is in the type where pandas has registered that, and otherwise in the metadata."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if getattr(kind, "extension_name", None) == "pandas.period":
        return kind.freq
    metadata = field.metadata or {}
    if metadata.get(_NAME) != b"pandas.period":
        return None
    return str(json.loads(metadata.get(_SETTINGS, "{}")).get("freq"))


def starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Raises ValueError for a frequency that is not known."""
    ordinals = conform(ordinals, pa.int64())
    times = starts_of_numbers(arrays.numbers(ordinals), frequency)
    kind = ndarrays.to_arrow(times[:0]).type
    return arrays.from_numbers(times.view(np.int64), kind, arrays.validity(ordinals))


def starts_of_numbers(ordinals: np.ndarray, frequency: str) -> np.ndarray:
    """An ordinal counts from 1970 in the plain unit, even for a multiple such as 2M."""
    unit, _, last = re.sub(r"^\d+", "", frequency).partition("-")
    ordinals = ordinals.astype(np.int64)
    if unit in _MONTHS_IN:
        # A fiscal year is named after the year in which it ends.
        months = ordinals * _MONTHS_IN[unit] + MONTHS.index(last or "DEC") - 11
        times = months.astype("M8[M]")
    elif unit == "W":
        times = (ordinals * 7 + WEEKDAYS.index(last or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        weeks, weekdays = np.divmod(ordinals + 3, 5)
        times = (weeks * 7 + weekdays - 3).astype("M8[D]")
    elif unit in _UNITS:
        times = ordinals.astype(f"M8[{_UNITS[unit]}]")
    else:
        raise ValueError(f"its periods have the unknown frequency {frequency!r}")
    is_missing = ordinals == np.iinfo(np.int64).min
    times[is_missing] = "NaT"
    return times.astype(ndarrays.in_arrow_units(times.dtype))
