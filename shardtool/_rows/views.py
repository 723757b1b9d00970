"""Rows that are changed as they are read, with no copy: columns added, or rows left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import BadValue
from shardtool._core.runtime.context import Context
from shardtool._rows.materialise import Compute, numbered
from shardtool._rows.piece import Piece, joined, joined_side_by_side, side_by_side, trimmed
from shardtool._rows.rows import Part, Rows
from shardtool._rows.selection import Selection
from shardtool._rows.staged import Staged

_STRIDE = 1 << 14  # rows of a mask between two counts of those that it keeps


@frozen
class Change:
    needs: Sequence[str]
    makes: Sequence[str]
    compute: Compute  # gives a row for each that it takes
    usual_bytes: float = 0  # that it adds to a row
    most_bytes: int = 0
    ignores_numbers: bool = False  # of rows, so it can pass over those that a later step leaves out


def mapped(rows: Rows, change: Change, after: Selection) -> Rows:
    """With the columns that a change computes from others."""
    return _wrapped(rows, partial(_Mapped.of, change), after)


def beside(rows: Rows, side: Rows, after: Selection) -> Rows:
    """With the columns of as many other rows, which replace any of the same names."""
    assert len(rows) == len(side)

    def piece_for(inner: Rows, first: int) -> Piece:
        own = side.between(first, first + len(inner))
        return _Beside(inner, own, **_figures(inner.parts[0], own.size, own.heaviest_row))

    return _wrapped(rows, piece_for, after)


def chained(all_rows: Sequence[Rows]) -> Rows:
    """One after the other. They come out with the same columns, however they are read."""
    after = Selection.whole(all_rows[0].selection.plain)

    def piece_for(inner: Rows, first: int) -> Piece:
        return _Beside(inner, Rows([], after.only([])), **_figures(inner.parts[0], 0, 0))

    return Rows(
        [part for rows in all_rows for part in _wrapped(rows, piece_for, after).parts], after
    )


def _figures(part: Part, added: float, most_added: int) -> dict[str, int]:
    return part.piece.figures() | {
        "rows": len(part),
        "size": part.size + int(added),
        "heaviest_row": part.piece.heaviest_row + most_added,
    }


def _wrapped(rows: Rows, piece_for: Callable[[Rows, int], Piece], after: Selection) -> Rows:
    parts = [
        Part.whole(
            piece_for(Rows([part], rows.selection), first),
            replace(part.origin, columns=after.source_names, constants=()),
        )
        for part, first in zip(rows.parts, rows.edges, strict=False)
    ]
    return Rows(parts, after)


@mutable
class _Widened(Piece):
    inner: Rows  # of one part

    def row_in_file(self, row: int) -> int:
        return self.inner.parts[0].row_in_file(row)

    def seek_points(self) -> Sequence[int]:
        (part,) = self.inner.parts
        return [
            0,
            *(p - part.start for p in part.piece.seek_points() if part.start < p < part.stop),
        ]


@mutable
class _Mapped(_Widened):
    change: Change
    first: int  # the number of its first row among all

    @classmethod
    def of(cls, change: Change, inner: Rows, first: int) -> "_Mapped":
        figures = _figures(inner.parts[0], change.usual_bytes * len(inner), change.most_bytes)
        return cls(inner, change, first, **figures)

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        change, made = self.change, set(self.change.makes)
        passed = [name for name in wanted.names if name not in made]
        if len(passed) == len(wanted):
            yield from self.inner.only(passed).read(context, start, stop)
            return
        inner = self.inner.only(list(dict.fromkeys([*passed, *change.needs])))
        for batch, first in numbered(inner.read(context, start, stop), start):
            rest = arrays.apart(batch.select(range(len(passed))), batch)
            try:
                for new in change.compute(batch.select(change.needs), self.first + first, context):
                    yield joined([rest[: len(new)], new]).select(wanted.names)
                    rest = rest[len(new) :]
            except BadValue as bad:
                raise self.inner.blame(bad, first) from None


@mutable
class _Beside(_Widened):
    side: Rows

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        added = set(self.side.schema.names)
        shares = [
            (self.inner, [name for name in wanted.names if name not in added]),
            (self.side, [name for name in wanted.names if name in added]),
        ]
        streams = [rows.only(own).read(context, start, stop) for rows, own in shares if own]
        return (batch.select(wanted.names) for batch in joined_side_by_side(streams))


def masked(rows: Rows, mask: Rows) -> Rows:
    """Those for which the one column of `mask` is true. The others are never cast or changed."""
    assert len(rows) == len(mask)
    parts = []
    for part, first in zip(rows.parts, rows.edges, strict=False):
        own = mask.between(first, first + len(part))
        if isinstance(piece := part.piece, _Mapped) and piece.change.ignores_numbers:
            for left in masked(piece.inner.between(part.start, part.stop), own).parts:
                inner = Rows([left], piece.inner.selection)
                parts.append(Part.whole(_Mapped.of(piece.change, inner, 0), part.origin))
            continue
        counts = np.zeros(len(part) // _STRIDE + 1, np.int64)
        for flags, at in numbered(_flags(own), 0):
            counts += np.bincount((at + np.flatnonzero(flags)) // _STRIDE, minlength=len(counts))
        if (count := int(counts.sum())) == len(part):
            parts.append(part)
        elif count:
            figures = part.piece.figures() | {"rows": count, "size": part.size * count // len(part)}
            piece = _Masked(part, own, arrays.edges_of(counts), **figures)
            parts.append(Part.whole(piece, part.origin))
    return Rows(parts, rows.selection)


def _flags(mask: Rows) -> Iterator[np.ndarray]:
    """A mask lies in scratch as it is, so reading it needs no task's context."""
    for part in mask.parts:
        assert isinstance(part.piece, Staged)
        for batch in part.piece.batches(part.start, part.stop):
            yield arrays.numbers(batch.column(mask.selection.sources[0]))


@mutable
class _Masked(Piece):
    part: Part
    mask: Rows
    kept_before: np.ndarray  # each stride

    def _stride_of(self, row: int) -> int:
        return int(self.kept_before.searchsorted(row, "right")) - 1

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        part, stride = self.part, self._stride_of(start)
        low, high = stride * _STRIDE, min(len(part), (self._stride_of(stop - 1) + 1) * _STRIDE)
        batches = part.piece.read(part.start + low, part.start + high, wanted, context)
        pairs = side_by_side([iter(batches), _flags(self.mask.between(low, high))])
        kept = (batch.filter(pa.array(flags)) for batch, flags in pairs)
        return trimmed(kept, start - int(self.kept_before[stride]), stop - start)

    def row_in_file(self, row: int) -> int:
        low = (stride := self._stride_of(row)) * _STRIDE
        flags = np.concatenate(list(_flags(self.mask.between(low, low + _STRIDE))))
        return self.part.row_in_file(
            low + int(np.flatnonzero(flags)[row - self.kept_before[stride]])
        )
