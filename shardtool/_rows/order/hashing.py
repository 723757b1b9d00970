"""Hashes of whole columns. They decide splits and order, so they are a part of the format."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_bytes
from shardtool._kernel import native

types = pa.types
_NULL = np.uint64(0x6E756C6C)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step, a one-to-one map of 64-bit words."""
    mixed = native.mix_words(np.ascontiguousarray(values, np.uint64))
    return np.frombuffer(mixed, np.uint64).reshape(np.shape(values))


def seeded(values: np.ndarray, seed: int) -> np.ndarray:
    """One-to-one for each seed, and unrelated between seeds."""
    first, second = mix(mix(np.full(2, seed % 2**64, np.uint64)) + np.arange(2, dtype=np.uint64))
    return mix(mix(values ^ first) ^ second)


def hash_bytes(values: pa.Array) -> np.ndarray:
    return np.frombuffer(native.hash_bytes(values), np.uint64)


def float_bits(values: np.ndarray) -> np.ndarray:
    """One pattern for all NaNs, and one for both zeros."""
    with np.errstate(invalid="ignore"):
        doubles = values.astype(np.float64) + 0.0
    doubles[np.isnan(doubles)] = np.nan
    return doubles.view(np.uint64)


def _with_nulls(hashes: np.ndarray, column: pa.Array) -> np.ndarray:
    valid = arrays.validity(column)
    return hashes if valid is None else np.where(valid, hashes, _NULL)


def hash_values(column: pa.Array) -> np.ndarray:
    """Quick, and equal for equal values of one type."""
    kind = column.type
    if types.is_string(kind) or is_bytes(kind) or types.is_decimal(kind):
        return hash_meanings(column)
    values = arrays.numbers(column)
    words = float_bits(values) if types.is_floating(kind) else values
    return _with_nulls(mix(words.view(np.uint64) if words.itemsize == 8 else words), column)


def hash_meanings(column: pa.Array) -> np.ndarray:
    """Equal for 7, 7.0 and "7": later rows may widen a column's type, and must not move a key."""
    return _with_nulls(hash_bytes(arrays.as_binary(_spelled(column))), column)


def _spelled(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_string(kind) or is_bytes(kind):
        return column
    if types.is_floating(kind):
        bits = float_bits(arrays.numbers(column))
        values = bits.view(np.float64)
        is_whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
        digits = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
        raw = arrays.matrix_rows(bits.view(np.uint8).reshape(-1, 8))
        return pc.if_else(is_whole, arrays.as_binary(digits), raw)
    if types.is_temporal(kind):
        ticks = arrays.numbers(column).astype(np.int64) * (86400 if types.is_date32(kind) else 1)
        per_second = _PER_SECOND[getattr(kind, "unit", "ms" if types.is_date64(kind) else "s")]
        parts = ticks // per_second, ticks % per_second * (10**9 // per_second)
        return pc.binary_join_element_wise(*(pa.array(p).cast(pa.string()) for p in parts), ":")
    text = column.cast(pa.string())
    if types.is_decimal(kind) and kind.scale > 0:
        return pc.replace_substring_regex(text, r"\.0*$|^(-?\d+\.\d*[1-9])0+$|^(0)E.*", r"\1\2")
    return text


def combine(hashes: Sequence[np.ndarray]) -> np.ndarray:
    combined = hashes[0]
    for later in hashes[1:]:
        combined = mix(combined) ^ later
    return combined
