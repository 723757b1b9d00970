"""Shuffle, group, sort and split as one key: (split, group's hash, group, sort columns, rank)."""

import hashlib

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_bytes
from shardtool._core.classes import frozen
from shardtool._core.names import INTERNAL
from shardtool._rows.order import hashing
from shardtool._rows.order.sorting import Sorter, words_of

SPLIT = pa.field(f"{INTERNAL}split", pa.uint16())  # It holds an index into the names of the splits.
HASH, RANK = f"{INTERNAL}hash", f"{INTERNAL}rank"
_DIGEST = 64  # A SHA-256 has so many digits in hexadecimal.


@frozen
class Key:
    group_by: tuple[str, ...] = ()
    sort_by: tuple[tuple[str, bool], ...] = ()  # Each is a column, and whether it descends.
    seed: int | None = None  # None where nothing is shuffled
    by_split: bool = False

    @property
    def only_splits(self) -> bool:
        return self == Key(by_split=True)

    @property
    def _shuffles_rows(self) -> bool:
        return self.seed is not None and not self.group_by

    def attach(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """Add the parts of the key that are not columns. The rank is unique to its row."""
        numbers = np.arange(first_row, first_row + batch.num_rows, dtype=np.uint64)
        if self.group_by:
            hashes = [hashing.hash_values(batch.column(name)) for name in self.group_by]
            combined = hashing.combine(hashes)
            mixed = combined if self.seed is None else hashing.seeded(combined, self.seed)
            batch = batch.append_column(HASH, pa.array(mixed))
        ranks = hashing.seeded(numbers, self.seed or 0) if self._shuffles_rows else numbers
        return batch.append_column(RANK, pa.array(ranks))

    def columns(self, schema: pa.Schema) -> list[str]:
        used = {SPLIT.name, HASH, RANK, *self.group_by, *(name for name, _ in self.sort_by)}
        return [name for name in schema.names if name in used]

    def fences(self, batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
        """Keys that sort as these rows do. They are short even if a group's key is long."""
        keys = batch.select(self.columns(batch.schema)).take(rows)
        names = keys.schema.names
        columns = [_digested(keys[name]) if name in self.group_by else keys[name] for name in names]
        return pa.record_batch(columns, names)

    def sort(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray | None]:
        """The order of the rows, which is stable; and which of them then start a group."""
        sorter, starts = Sorter(batch.num_rows), None

        def by(column: pa.Array, descending: bool = False) -> None:
            if sorter.ties.any():
                for words in words_of(column, descending):
                    sorter.by(words)

        if self.by_split:
            by(batch[SPLIT.name])
        if self.group_by:
            by(batch[HASH])
            for name in self.group_by:  # Two keys may share a hash.
                if not sorter.is_level(batch[name]):
                    # The digest comes first, so that fences sort in the same way.
                    by(_digested(batch[name]))
                    by(batch[name])
            starts = np.concatenate(([True], ~sorter.ties))
        for name, descending in self.sort_by:
            by(batch[name], descending)
        if self._shuffles_rows:
            sorter.by(arrays.numbers(batch.column(RANK)))
        return sorter.order, starts


def _digested(column: pa.Array) -> pa.Array:
    """With a digest for each long value. Doing this twice changes nothing more."""
    if not (pa.types.is_string(column.type) or is_bytes(column.type)):
        return column
    values = (each.as_py() for each in arrays.as_binary(column))
    short = (v if len(v or b"") <= _DIGEST else hashlib.sha256(v).hexdigest() for v in values)
    return pa.array(short, pa.binary())
