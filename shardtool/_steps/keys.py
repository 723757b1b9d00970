"""Columns that serve as keys."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow.schema import is_nested
from shardtool._core.errors import UsageError
from shardtool._core.words import listed
from shardtool._rows.order import hashing
from shardtool._rows.selection import Selection


def flat(columns: Selection, found: Iterable[str], flag: str) -> tuple[str, ...]:
    found = tuple(found)
    if nested := [name for name in found if is_nested(columns.plain.field(name).type)]:
        raise UsageError(f"{flag}: {listed(nested)} is nested. Use --cast to make it json.")
    return found


def key_columns(columns: Selection, patterns: Sequence[str], flag: str) -> tuple[str, ...]:
    """A pattern takes in unwritten columns too, as in `Step.keys`."""
    known = columns.renamed
    matches = names.match(patterns, list(known), flag)
    return flat(columns, dict.fromkeys(known[name] for name in matches), flag)


def hashes_of(batch: pa.RecordBatch, first_row: int) -> np.ndarray:
    """Of each row's columns; or its number, where there are none."""
    if not batch.num_columns:
        return np.arange(first_row, first_row + len(batch), dtype=np.uint64)
    return hashing.combine(list(map(hashing.hash_meanings, batch.columns)))


def as_points(hashes: np.ndarray) -> np.ndarray:
    """Evenly spread from 0 to below 1."""
    return (hashing.mix(hashes) >> 11) / 2**53


def salted(hashes: np.ndarray, salt: str) -> np.ndarray:
    if not salt:
        return hashes
    word = hashing.hash_bytes(pa.array([salt.encode(errors="surrogateescape")]))
    return hashing.seeded(hashes, int(word[0]))
