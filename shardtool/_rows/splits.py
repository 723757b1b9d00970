"""How rows carry their splits and groups from one step to the next.

A row's split is in the hidden column SPLIT. Without that column, each part lies in one split, which
its origin names. Rows that are grouped have the hidden column GROUP_START.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.names import INTERNAL
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Workers, as_rows, computed
from shardtool._rows.order import partition
from shardtool._rows.order.keys import SPLIT, Key
from shardtool._rows.piece import side_by_side
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.split_rows import SplitRows
from shardtool._rows.staged import Span, serialize, stage
from shardtool._rows.views import MASK, beside, masked, settled

GROUP_START = pa.field(f"{INTERNAL}starts group", pa.bool_())
Names = Sequence[str]


def has(rows: Rows, hidden: pa.Field) -> bool:
    return rows.schema.get_field_index(hidden.name) >= 0


def without(rows: Rows, *hidden: pa.Field) -> Rows:
    gone = {field.name for field in hidden}
    return rows.only([name for name in rows.schema.names if name not in gone])


def in_split(rows: Rows, split: str | None) -> Rows:
    """The same rows, marked as lying in this split."""
    parts = [replace(part, origin=replace(part.origin, split=split)) for part in rows.parts]
    return Rows(parts, rows.selection)


def only_split(rows: Rows, splits: Names, split: str, workers: Workers) -> Rows:
    if not has(rows, SPLIT):
        return Rows([part for part in rows.parts if part.origin.split == split], rows.selection)
    is_own = partial(_is_in_split, splits.index(split))
    mask = computed(rows.only([SPLIT.name]), is_own, MASK, workers, "Splitting")
    return in_split(without(filtered(rows, mask, workers.context), SPLIT), split)


def _is_in_split(
    split: int, batch: pa.RecordBatch, first: int, context: Context
) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch([arrays.numbers(batch.column(0)) == split], schema=MASK)


def filtered(rows: Rows, mask: Rows, context: Context) -> Rows:
    """The rows that a mask keeps. A group whose first row is dropped starts at its next one."""
    left = masked(rows, mask)
    if not has(rows, GROUP_START) or len(left) == len(rows):
        return left

    def spans() -> Iterator[Span]:
        started, last_kept = 0, 0
        streams = [each.read(context) for each in (rows.only([GROUP_START.name]), mask)]
        for starts, is_kept in side_by_side(streams):
            groups = started + np.cumsum(arrays.numbers(starts.column(0)))
            kept = np.append(last_kept, groups[arrays.numbers(is_kept.column(0))])
            started, last_kept = groups[-1], kept[-1]
            yield serialize(pa.record_batch([np.diff(kept) > 0], [GROUP_START.name]))

    starts = as_rows([stage(spans(), context)], pa.schema([GROUP_START]), "the groups")
    return beside(left, starts, left.selection.changed())


def ordered(rows: Rows, key: Key, splits: Names, workers: Workers, spent: Names = ()) -> Rows:
    """Sorted within each split, with the splits one after the other.

    The `spent` columns are needed only for the order, and are left out if others remain.
    """
    rows = without(rows, GROUP_START)
    every = without(rows, SPLIT).schema.names
    kept = [name for name in every if name not in spent] or every
    rows = _with_split_column(rows, splits) if splits else rows
    key = replace(key, by_split=bool(splits))
    found = partition(rows, key, splits or [None], kept, workers)
    parts = [part for each in found for part in in_split(each.rows, each.split).parts]
    rows = Rows(parts, found[0].rows.selection)
    if not key.group_by:
        return rows
    flags = [each.group_starts for each in found if each.group_starts]
    sources = flags[0].selection.sources if flags else (GROUP_START.name,)
    starts = Rows(
        [part for each in flags for part in each.parts],
        Selection(pa.schema([GROUP_START]), sources),
    )
    return beside(rows, starts, rows.selection.changed([GROUP_START]))


def _with_split_column(rows: Rows, splits: Names) -> Rows:
    if has(rows, SPLIT):
        return rows
    indices = {name: pa.scalar(at, SPLIT.type) for at, name in enumerate(splits)}
    parts = []
    for part in rows.parts:
        constants = (*part.origin.constants, (SPLIT.name, indices[str(part.origin.split)]))
        parts.append(replace(part, origin=replace(part.origin, constants=constants)))
    schema, sources = rows.schema.append(SPLIT), (*rows.selection.sources, SPLIT.name)
    return Rows(parts, replace(rows.selection, schema=schema, sources=sources))


def separated(rows: Rows, splits: Names, workers: Workers) -> Rows:
    """The same rows, in parts that each lie in one split."""
    if not (splits and has(rows, SPLIT)):
        return without(rows, SPLIT)
    if not has(rows, GROUP_START):
        return ordered(rows, Key(), splits, workers)
    # A sort would forget where the groups start.
    found = [only_split(rows, splits, split, workers) for split in splits]
    after = Selection.whole(found[0].schema)
    return Rows([part for each in found for part in settled(each).parts], after)


def by_split(rows: Rows, splits: Names, workers: Workers) -> list[SplitRows]:
    """The rows of each split, numbered on from those of the split before."""
    rows, start, found = separated(rows, splits, workers), 0, []
    names: Sequence[str | None] = splits
    for split in names or [None]:
        own = rows if split is None else only_split(rows, splits, split, workers)
        starts = own.only([GROUP_START.name]) if has(own, GROUP_START) and len(own) else None
        found.append(SplitRows(split, start, without(own, GROUP_START), starts))
        start += len(own)
    return found
