"""Hashes of whole columns. They decide splits and order, so they are a part of the format."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_bytes

types = pa.types
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.uint64(0x6E756C6C)
_HASHED_BYTES = 250_000  # at a time, since hashing takes six times their size
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step, a one-to-one map of 64-bit words."""
    mixed = values + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> shift
        mixed *= np.uint64(factor)
    mixed ^= mixed >> 31
    return mixed


def seeded(values: np.ndarray, seed: int) -> np.ndarray:
    """One-to-one for each seed, and unrelated between seeds."""
    first, second = mix(mix(np.full(2, seed % 2**64, np.uint64)) + np.arange(2, dtype=np.uint64))
    return mix(mix(values ^ first) ^ second)


def hash_bytes(values: pa.Array) -> np.ndarray:
    total, hashes = arrays.edges_of(arrays.lengths(values) + 8), np.empty(len(values), np.uint64)
    for start, stop in pairwise(arrays.cuts_of(total, _HASHED_BYTES).tolist()):
        hashes[start:stop] = _hash_words(values[start:stop])
    return hashes


def _hash_words(values: pa.Array) -> np.ndarray:
    """Each 8-byte word is mixed with its position, and the sum with the length."""
    sizes = arrays.lengths(values)
    counts = (sizes + 7) // 8
    edges = arrays.edges_of(counts)
    positions = np.arange(edges[-1]) - np.repeat(edges[:-1], counts)
    data = np.append(arrays.content(values), np.zeros(8, np.uint8))
    at_each_byte = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    offsets = arrays.offsets(values)
    words = at_each_byte[np.repeat(offsets[:-1] - offsets[0], counts) + 8 * positions]
    # A last word is filled up with zeros, and not with the start of the next value.
    spare_bits = (-sizes[sizes > 0] % 8 * 8).astype(np.uint64)
    words[edges[1:][sizes > 0] - 1] &= ~np.uint64(0) >> spare_bits
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(mix(words + positions.view(np.uint64) * _GOLDEN), out=sums[1:])
    return mix(np.diff(sums[edges]) + sizes.astype(np.uint64))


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
    words = float_bits(values) if types.is_floating(kind) else values.astype(np.uint64)
    return _with_nulls(mix(words), column)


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
