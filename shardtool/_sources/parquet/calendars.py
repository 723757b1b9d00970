"""Spark before 3.0 counted early days in the Julian calendar, and Arrow counts all as Gregorian."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardtool._core.arrow import arrays

_SPARK = b"org.apache.spark."
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6}
_START_OF_1900 = -25_567  # This is in days since 1970.
_UTC = re.compile(rb"(Etc/)?(UTC|GMT|UCT|Z|Zulu|Universal|Greenwich)([+-]0+(:00)?)?|[+-]00:00")


def legacy_leaves(metadata: pq.FileMetaData, columns: list[pq.ColumnSchema]) -> list[int]:
    keys = metadata.metadata or {}
    stated = re.findall(rb"\d+", keys.get(_SPARK + b"version", b""))
    # Early releases state no version. Other tools copy Spark's keys, but name themselves.
    has_keys = any(key.startswith(_SPARK) for key in keys)
    is_spark = has_keys and (metadata.created_by or "").startswith("parquet-mr")
    version = tuple(map(int, stated[:2])) if is_spark else (99,)
    has_days = _SPARK + b"legacyDateTime" in keys or version < (3, 0)
    has_int96 = _SPARK + b"legacyINT96" in keys or version < (3, 1)
    return [
        leaf
        for leaf, column in enumerate(columns if has_days or has_int96 else ())
        if (has_int96 if column.physical_type == "INT96" else has_days and _is_rebased(column))
    ]


def _is_rebased(column: pq.ColumnSchema) -> bool:
    """Times with no zone came later, and have no converted type."""
    return column.converted_type in ("DATE", "TIMESTAMP_MILLIS", "TIMESTAMP_MICROS")


def days_ahead(array: pa.Array) -> np.ndarray:
    """How far each date or time, read as Gregorian, is ahead of its Julian date."""
    per_day = 1 if pa.types.is_date32(array.type) else _PER_DAY.get(array.type.unit)
    if per_day is None:  # Times in nanoseconds do not reach so far back.
        return np.zeros(len(array), np.int64)
    days = arrays.numbers(array).astype(np.int64) // per_day
    # Years are counted from March, so that leap days come last.
    year = (4 * (days - _JULIAN_MARCH_OF_YEAR_0) + 3) // 1461
    return np.where(days < _FIRST_GREGORIAN_DAY, year // 100 - year // 400 - 2, 0)


def rebased(array: pa.Array) -> pa.Array:
    shift = days_ahead(array) * _PER_DAY.get(getattr(array.type, "unit", ""), 1)
    return arrays.from_numbers(arrays.numbers(array) - shift, array.type, arrays.validity(array))


def is_in_utc(metadata: pq.FileMetaData) -> bool:
    """Whether the writer says that its session was. Only Spark 3.2 and later name their zone."""
    return bool(_UTC.fullmatch((metadata.metadata or {}).get(_SPARK + b"timeZone", b"")))


def has_early_times(array: pa.Array) -> bool:
    """Before 1900, the old calendar gave a zone its present offset, and not its local mean time."""
    if not pa.types.is_timestamp(array.type):
        return False
    return bool((arrays.numbers(array) < _START_OF_1900 * _PER_DAY[array.type.unit]).any())
