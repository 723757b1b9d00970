"""Hashes of keys, and the points from 0 to 1 that decide a row's split or its place in a sample."""

from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardtool._rows.order import hashing


def hashes_of(batch: pa.RecordBatch, first_row: int) -> np.ndarray:
    """A hash of each row's columns. With no column, the row's number stands in for it."""
    if not batch.num_columns:
        return np.arange(first_row, first_row + len(batch), dtype=np.uint64)
    return hashing.combine(list(map(hashing.hash_meanings, batch.columns)))


def as_points(hashes: np.ndarray) -> np.ndarray:
    """The points are evenly spread from 0 to below 1."""
    return (hashing.mix(hashes) >> 11) / 2**53


def salted(hashes: np.ndarray, salt: str) -> np.ndarray:
    if not salt:
        return hashes
    word = hashing.hash_bytes(pa.array([salt.encode(errors="surrogateescape")]))
    return hashing.seeded(hashes, int(word[0]))


def splits_at(points: np.ndarray, fractions: list[float]) -> np.ndarray:
    edges = np.array(list(accumulate(fractions)))
    return np.searchsorted(edges / edges[-1], points, "right").astype(np.uint16)
