"""Shuffle, group, sort and split as one key: (split, group's hash, group, sort columns, rank)."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_nested
from shardtool._core.errors import UsageError
from shardtool._core.words import listed
from shardtool._options.ordering import Order
from shardtool._pipeline.order import hashing
from shardtool._pipeline.order.sorting import Sorter, words_of
from shardtool._rows.selection import Selection, by_either_name

# No file's column has such a name.
SPLIT, HASH, RANK = "\0split", "\0hash", "\0rank"
_DESCENDING = ":desc"


def key_patterns(order: Order) -> tuple[str, ...]:
    return (*order.group_by, *(name for name, _ in _directions(order.sort_by)), *order.split_key)


def _directions(sort_by: tuple[str, ...]) -> list[tuple[str, bool]]:
    names = [n for text in sort_by for n in (text.split(",") if _DESCENDING in text else [text])]
    return [(name.removesuffix(_DESCENDING), name.endswith(_DESCENDING)) for name in names]


@dataclass(frozen=True)
class Key:
    group_by: tuple[str, ...]
    sort_by: tuple[tuple[str, bool], ...]  # with whether it descends
    split_key: tuple[str, ...]
    fractions: tuple[float, ...]
    seed: int | None  # None where nothing is shuffled

    @classmethod
    def resolve(cls, order: Order, selection: Selection) -> "Key":
        renamed = dict(zip(selection.sources, selection.schema.names, strict=True))

        def columns(patterns: tuple[str, ...], flag: str) -> tuple[str, ...]:
            names = by_either_name(patterns, renamed, flag)
            if nested := [name for name in names if is_nested(selection.plain.field(name).type)]:
                raise UsageError(f"{flag}: {listed(nested)} is nested. Use --cast to make it json.")
            return tuple(names)

        group_by = columns(order.group_by, "--group-by")
        split_key = columns(order.split_key, "--split-key") or group_by
        if group_by and not set(split_key) <= set(group_by):
            raise UsageError(
                "--split-key must name columns of --group-by, or a group could straddle splits."
            )
        sort_by = tuple(
            (name, descends)
            for pattern, descends in _directions(order.sort_by)
            for name in columns((pattern,), "--sort-by")
        )
        fractions = tuple(fraction for _, fraction in order.splits)
        return cls(group_by, sort_by, split_key, fractions, order.seed if order.shuffle else None)

    @property
    def _shuffles_rows(self) -> bool:
        return self.seed is not None and not self.group_by

    def attach(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """Add the parts of the key that are not columns. The rank is unique to its row."""
        numbers = np.arange(first_row, first_row + batch.num_rows, dtype=np.uint64)
        if self.fractions:
            hashes = [hashing.hash_meanings(batch.column(name)) for name in self.split_key]
            batch = batch.append_column(SPLIT, pa.array(self.splits_of(hashes or [numbers])))
        if self.group_by:
            hashes = [hashing.hash_values(batch.column(name)) for name in self.group_by]
            combined = hashing.combine(hashes)
            mixed = combined if self.seed is None else hashing.seeded(combined, self.seed)
            batch = batch.append_column(HASH, pa.array(mixed))
        ranks = hashing.seeded(numbers, self.seed or 0) if self._shuffles_rows else numbers
        return batch.append_column(RANK, pa.array(ranks))

    def splits_of(self, hashes: list[np.ndarray]) -> np.ndarray:
        """No seed here, or a new shuffle would move test rows into train."""
        points = (hashing.mix(hashing.combine(hashes)) >> 11) / 2**53
        edges = np.array(list(accumulate(self.fractions)))
        return np.searchsorted(edges / edges[-1], points, "right").astype(np.uint16)

    def columns(self, schema: pa.Schema) -> list[str]:
        used = {SPLIT, HASH, RANK, *self.group_by, *(name for name, _ in self.sort_by)}
        return [name for name in schema.names if name in used]

    def sort(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray | None]:
        """The order of the rows, which is stable; and which of them then start a group."""
        sorter, starts = Sorter(batch.num_rows), None

        def by(name: str, descending: bool = False) -> None:
            for words in words_of(batch.column(name), descending):
                sorter.by(words)

        if self.fractions:
            by(SPLIT)
        if self.group_by:
            for name in (HASH, *self.group_by):  # two keys may share a hash
                by(name)
            starts = np.concatenate(([True], ~sorter.ties))
        for name, descending in self.sort_by:
            by(name, descending)
        if self._shuffles_rows:
            sorter.by(arrays.numbers(batch.column(RANK)))
        return sorter.order, starts
