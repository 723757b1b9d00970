"""The profile of one column in one split, gathered a block at a time by any number of threads."""

import hashlib
import threading
from collections import Counter, defaultdict
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_listlike, is_nested, is_tensor
from shardtool._core.classes import frozen, mutable
from shardtool._diagnose import media
from shardtool._diagnose.profile.distribution import Distribution, Frequencies
from shardtool._diagnose.profile.leaves import BYTES, MEDIA, OTHER, TEXT, Leaf, items_of
from shardtool._pipeline.stats.distinct import Distinct
from shardtool._pipeline.stats.summary import Summary
from shardtool._rows.order.hashing import hash_bytes

# The measures of a column. Media add their own, such as the width.
VALUE, LENGTH, SIZE, FORMAT = "value", "length", "bytes", "format"
MOST_BAD_FILES = 200  # So many are remembered, and the rest are only counted.
SHOWN_TEXT = 80  # So many characters of a text are shown.
_MOST_COUNTED = 1000  # At most so many distinct values are counted.
_MOST_CLASSES = 50_000
_SLICE = 1 << 18  # Values are taken so many at a time, since each draws a random double.


class BadFile(NamedTuple):
    row: int
    md5: str
    reason: str


@mutable
class MediaFaults:
    count: int = 0
    bad: list[BadFile] = field(default_factory=list)  # The first ones, in the order of the rows.
    unchecked: Counter[str] = field(default_factory=Counter)  # The keys are the reasons.


@frozen
class ColumnProfile:
    summary: dict[str, Any]  # This is what `convert --stats` records.
    is_distinct_estimate: bool
    measures: dict[str, Frequencies]
    faults: MediaFaults


class Profiler:
    def __init__(self, leaf: Leaf, sample_size: int, precision: int, decoding_memory: int) -> None:
        self._leaf, self._precision, self._memory = leaf, precision, decoding_memory
        self._sample_size = sample_size
        self._lock = threading.Lock()
        self._summary, self._faults = self._empty_summary(), MediaFaults()
        self._measures: dict[str, Distribution] = {}

    def _empty_summary(self) -> Summary:
        return Summary(None if is_nested(self._leaf.type) else Distinct(self._precision))

    def add(self, batch: pa.RecordBatch, first_row: int, random: np.random.Generator) -> None:
        leaf, column = self._leaf, self._leaf.of(batch)
        summary = self._empty_summary()
        summary.add(column)
        with self._lock:
            self._summary.merge(summary)
        items = items_of(column)
        present = items.drop_null() if items.null_count else items
        measures: dict[str, pa.Array] = {}
        if leaf.kind in (BYTES, *MEDIA):
            measures[SIZE] = pc.binary_length(present)
        elif leaf.kind != OTHER:
            measures[VALUE] = _comparable(present)
        if is_listlike(leaf.type):
            if not (is_tensor(leaf.type) or pa.types.is_fixed_size_list(leaf.type)):
                measures[LENGTH] = pa.array(arrays.list_parts(column.drop_null())[0])
        elif leaf.kind == TEXT:
            measures[LENGTH] = pc.utf8_length(present)
        if leaf.kind in MEDIA:
            measures |= self._decoded(items.cast(pa.binary()), first_row + _rows_of_items(column))
        for name, values in measures.items():
            distribution = self._distribution(name)
            for start in range(0, len(values), _SLICE):
                distribution.add(values.slice(start, _SLICE), random)

    def _distribution(self, measure: str) -> Distribution:
        with self._lock:
            if measure not in self._measures:
                most = min(_MOST_COUNTED, self._sample_size // 2)
                if measure == VALUE and self._leaf.is_label:
                    most = len(self._leaf.classes) + _MOST_CLASSES
                self._measures[measure] = Distribution(self._sample_size, most)
            return self._measures[measure]

    def _decoded(self, files: pa.Array, rows: np.ndarray) -> dict[str, pa.Array]:
        found: dict[str, list[Any]] = defaultdict(list)
        bad, unchecked = [], Counter[str]()
        for file, format, row in zip(files, media.formats_of(files), rows.tolist(), strict=True):
            if (data := file.as_py()) is None:
                continue
            found[FORMAT].append("unknown" if format == media.UNKNOWN else format)
            try:
                for name, size in media.measure(
                    self._leaf.kind, data, format, self._memory
                ).items():
                    found[name].append(size)
            except media.Unchecked as reason:
                unchecked[str(reason)] += 1
            except media.Undecodable as reason:
                digest = hashlib.md5(data, usedforsecurity=False).hexdigest()
                bad.append(BadFile(row, digest, str(reason)))
        with self._lock:
            faults = self._faults
            faults.count += len(bad)
            faults.bad = sorted(faults.bad + bad)[:MOST_BAD_FILES]
            faults.unchecked += unchecked
        return {name: pa.array(values) for name, values in found.items()}

    def finish(self) -> ColumnProfile:
        finished = {name: each.finish() for name, each in self._measures.items()}
        measures = {name: each for name, each in finished.items() if each}
        summary, distinct = self._summary.to_json(self._leaf.type), self._summary.distinct
        is_estimate = bool(distinct and distinct.is_estimate)
        values = measures.get(VALUE)
        if is_estimate and values and values.seen == summary["count"]:
            summary["distinct"], is_estimate = len(values.values), False
        return ColumnProfile(summary, is_estimate, measures, self._faults)


def _rows_of_items(column: pa.Array) -> np.ndarray:
    rows = np.arange(len(column))
    while is_listlike(column.type):
        sizes, column = arrays.list_parts(column)
        rows = np.repeat(rows, sizes)
    return rows


def _comparable(values: pa.Array) -> pa.Array:
    """As finite numbers, booleans or short texts."""
    kind = values.type
    if pa.types.is_string(kind):
        return _shortened(values)
    if pa.types.is_temporal(kind):
        return pa.array(arrays.numbers(values))
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        values = values.cast(pa.float64(), safe=False)
    if pa.types.is_floating(values.type):
        numbers = arrays.numbers(values)
        is_finite = np.isfinite(numbers)
        # Adding zero makes one value of 0.0 and -0.0.
        return pa.array((numbers if is_finite.all() else numbers[is_finite]) + 0.0)
    return values


def _shortened(texts: pa.Array) -> pa.Array:
    """A long text becomes its start and its hash, so that texts that differ later stay apart."""
    if arrays.lengths(texts).max(initial=0) <= SHOWN_TEXT:
        return texts
    hashes = pa.array(hash_bytes(arrays.as_binary(texts))).cast(pa.string())
    marked = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, SHOWN_TEXT), hashes, "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), SHOWN_TEXT), marked, texts)


def shown_text(text: str) -> str:
    return text[:SHOWN_TEXT] + "..." if len(text) > SHOWN_TEXT else text
