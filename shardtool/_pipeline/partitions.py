"""--partition-by: bringing the rows of each Hive folder together."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardtool._core import names
from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import plain_type
from shardtool._core.arrow.typetext import format_type
from shardtool._core.errors import DataError, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief, listed
from shardtool._dataset import hive
from shardtool._dataset.manifest import Manifest, only_in_folders
from shardtool._formats import FormatSpec
from shardtool._rows.materialise import Workers, computed
from shardtool._rows.order import in_order
from shardtool._rows.order.keys import Key
from shardtool._rows.rows import Rows
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.splits import GROUP_START
from shardtool._rows.views import beside

MOST_PARTITIONS = 20_000  # One run may write so many.
_LONGEST_NAME = 255  # Most file systems take so many bytes for a folder's name.
_FEW_SEEKS, _LEAST_SLICE = 8, 256  # The second counts rows.
_TYPES = (
    pa.types.is_string,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_null,
)
Texts = tuple[str | None, ...]  # These spell the values of one partition.


def partition_columns(
    patterns: Sequence[str], spec: FormatSpec, base: Manifest | None
) -> list[str]:
    """An append keeps those that the patterns matched in the first run. Raises UsageError."""
    if not patterns:
        return []
    columns = (
        base.partition_by if base else names.match(patterns, spec.schema.names, "--partition-by")
    )
    for name in columns:
        kind = spec.schema.field(name).type
        if not any(test(plain_type(kind)) for test in _TYPES):
            raise UsageError(
                f"--partition-by takes text, integers, booleans and dates, and {name!r} is "
                f"{format_type(kind)}. Derive such a column first, as in 'derive day=time::date'."
            )
        if not name or name.startswith(("_", ".")):
            raise UsageError(
                f"--partition-by: other readers pass over a folder that is named after {name!r}. "
                "Rename the column."
            )
    if not len(stored_format(spec, columns).schema):
        raise UsageError("--partition-by names every column, so the shards would hold none.")
    return columns


def stored_format(spec: FormatSpec, columns: Sequence[str]) -> FormatSpec:
    """Without the columns that only the folders hold."""
    if not (gone := only_in_folders(columns, spec.encoding.format, spec.encoding.reader)):
        return spec
    schema = pa.schema(field for field in spec.schema if field.name not in gone)
    meanings = {name: each for name, each in spec.meanings.items() if name not in gone}
    return replace(spec, schema=schema, meanings=meanings)


def partitioned(
    splits: list[SplitRows], columns: Sequence[str], workers: Workers, is_dry: bool
) -> list[SplitRows]:
    """The rows of each partition of each split. Within one, the rows keep their order."""
    if not columns or not splits[-1].stop:
        return splits
    found, seen = [], set[Texts]()
    for split in splits:
        counts, are_together = _counts(split.rows.only(columns), seen, workers.context)
        if not (are_together or is_dry):
            split = _sorted(split, columns, workers)
            counts = _counts(split.rows.only(columns), seen, workers.context)[0]
        if not is_dry:
            split = _quick_to_seek(split, list(counts.values()), workers)
        start = split.start
        for texts, count in counts.items():
            folder = _folder_of(columns, texts)
            found.append(replace(split.between(start, start + count), partition=folder))
            start += count
        if not counts:
            found.append(split)
    return found


def _counts(keys: Rows, seen: set[Texts], context: Context) -> tuple[Counter[Texts], bool]:
    """The rows of each partition, by first appearance, and whether each lies in one run."""
    counts, are_together = Counter[Texts](), True
    for batch in filter(len, keys.read(context)):
        codes = np.zeros(len(batch), np.int64)
        for column in batch.columns:
            encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
            combined = codes * len(encoded.dictionary) + arrays.numbers(encoded.indices)
            codes = arrays.numbers(pa.array(combined).dictionary_encode().indices).astype(np.int64)
        # Codes are given out in the order of appearance, so each new one is the highest so far.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        spelled = (_spelled(column.take(firsts[: MOST_PARTITIONS + 1])) for column in batch.columns)
        own = list(zip(*spelled, strict=True))
        seen.update(own)
        if len(seen) > MOST_PARTITIONS:
            raise UsageError(
                f"--partition-by {listed(keys.schema.names)} would make over {MOST_PARTITIONS:,} "
                "folders. Choose a coarser key, such as the month or a hash modulo 100."
            )
        carries_on = own[0] == next(reversed(counts), None)
        if (np.diff(codes) < 0).any() or any(t in counts for t in own[int(carries_on) :]):
            are_together = False
        counts.update(dict(zip(own, np.bincount(codes).tolist(), strict=True)))
    return counts, are_together


def _spelled(values: pa.Array) -> list[str | None]:
    return values.cast(pa.string()).to_pylist()


def _sorted(split: SplitRows, columns: Sequence[str], workers: Workers) -> SplitRows:
    rows, own = split.rows, split.rows.schema.names
    if split.group_starts:
        rows = beside(rows, split.group_starts, rows.selection.changed([GROUP_START]))
    key = Key(sort_by=tuple((name, False) for name in columns))
    rows = in_order(rows, key, rows.schema.names, workers).rows
    starts = rows.only([GROUP_START.name]) if split.group_starts else None
    return SplitRows(split.split, split.start, rows.only(own), starts)


def _quick_to_seek(split: SplitRows, counts: list[int], workers: Workers) -> SplitRows:
    """Each partition is read alone. Thousands of small ones would each decode a whole batch."""
    rows, context = split.rows, workers.context
    seeks = len(set(accumulate(counts)).difference(rows.edges))
    cost = max([context.batch_bytes, *(part.piece.seek_cost for part in rows.parts)])
    if seeks < _FEW_SEEKS or seeks * cost < 2 * rows.size:
        return split
    context.scratch.require(rows.size, "cutting the rows into partitions")
    in_slices = partial(_slices, max(_LEAST_SLICE, len(rows) // len(counts)))
    return replace(split, rows=computed(rows, in_slices, rows.schema, workers, "Partitioning"))


def _slices(
    length: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    return (batch.slice(at, length) for at in range(0, len(batch), length))


def _folder_of(columns: Sequence[str], texts: Texts) -> str:
    folder = hive.folder_of(columns, texts)
    for column, text, name in zip(columns, texts, folder.split("/"), strict=False):
        if len(name.encode()) > _LONGEST_NAME:
            raise DataError(
                f"--partition-by: the value {brief(text)} of {column!r} is too long for the name "
                "of a folder. Derive a shorter key."
            )
    return folder


def partition_notices(folders: Sequence[str], schema: pa.Schema) -> Iterator[str]:
    """`schema` has the columns that only the folders hold, whose types other readers must guess."""
    values: dict[str, set[str]] = {field.name: set() for field in schema}
    for name, text in (pair for folder in folders for pair in hive.pairs_in(folder)):
        if name in values and text is not None:
            values[name].add(text)
    for name, own in values.items():
        is_text = plain_type(schema.field(name).type) == pa.string()
        if is_text and own and all(re.fullmatch(r"[-+]?[\d.]+", text) for text in own):
            yield (
                f"{name!r} is text that looks like numbers, such as {min(own)}. pyarrow, Polars "
                "and Spark read its folders as numbers, unless they are given its type."
            )
        if "" in own:
            yield f"{name!r} has an empty text, and Spark cannot read a folder for that."
