"""Rows that are changed as they are read, with no copy: columns added, or rows left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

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

MASK = pa.schema([("is_kept", pa.bool_())])
_STRIDE = 1 << 14  # The rows that a mask keeps are counted in runs of this length.


@frozen
class Change:
    """Columns that are computed from others, row by row."""

    needs: Sequence[str]
    makes: Sequence[str]
    compute: Compute  # It gives a row for each row that it takes.
    usual_bytes: float = 0  # It adds about this much to a row.
    most_bytes: int = 0
    # A change that ignores the rows' numbers need not be computed for rows that are dropped later.
    ignores_numbers: bool = False


def mapped(rows: Rows, change: Change, after: Selection) -> Rows:
    """With the columns of a change. It shares one pass with the changes just before it."""

    def piece_for(inner: Rows, first: int) -> Piece:
        (part,), link = inner.parts, _Link(inner.selection, change, first)
        figures = _figures(part, change.usual_bytes * len(part), change.most_bytes)
        if not isinstance(earlier := part.piece, _Mapped) or part.origin.constants:
            return _Mapped(inner, (link,), **figures)
        links = (replace(each, first=each.first + part.start) for each in earlier.links)
        return _Mapped(earlier.inner.between(part.start, part.stop), (*links, link), **figures)

    return _wrapped(rows, piece_for, after)


def settled(rows: Rows) -> Rows:
    """With their casts done, so that they can be cast again."""
    return mapped(rows, Change((), (), unchanged, ignores_numbers=True), rows.selection.changed())


def unchanged(batch: pa.RecordBatch, first: int, context: Context) -> list[pa.RecordBatch]:
    return [batch]


def beside(rows: Rows, side: Rows, after: Selection) -> Rows:
    """With the columns of as many other rows, which replace any of the same names."""
    assert len(rows) == len(side)

    def piece_for(inner: Rows, first: int) -> Piece:
        (part,), own = inner.parts, side.between(first, first + len(inner))
        figures = _figures(part, own.size, own.heaviest_row)
        earlier, is_as_read = part.piece, inner.selection.is_as_read and not part.origin.constants
        if not (isinstance(earlier, _Beside) and is_as_read):
            return _Beside(inner, (own,), **figures)
        sides = (each.between(part.start, part.stop) for each in earlier.sides)
        return _Beside(earlier.inner.between(part.start, part.stop), (*sides, own), **figures)

    return _wrapped(rows, piece_for, after)


def chained(all_rows: Sequence[Rows]) -> Rows:
    """One after the other. They come out with the same columns, however they are read."""
    after = Selection.whole(all_rows[0].selection.plain)
    return Rows([part for rows in all_rows for part in settled(rows).parts], after)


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
    inner: Rows  # It has one part.

    def row_in_file(self, row: int) -> int:
        return self.inner.parts[0].row_in_file(row)

    def seek_points(self) -> Sequence[int]:
        (part,) = self.inner.parts
        return [
            0,
            *(p - part.start for p in part.piece.seek_points() if part.start < p < part.stop),
        ]


@frozen
class _Link:
    before: Selection  # This names and casts the columns that the link before it gave.
    change: Change
    first: int  # The piece's first row had this number when the change was made.


@frozen
class _Leg:
    """What one read asks of a link."""

    link: _Link
    given: Selection  # The columns that are passed on come first.
    passed: int
    names: list[str]

    def batches(self, batch: pa.RecordBatch, at: int, context: Context) -> Iterator[pa.RecordBatch]:
        if self.passed == len(self.names):
            yield batch
            return
        change, rest = self.link.change, arrays.apart(batch.select(range(self.passed)), batch)
        for new in change.compute(batch.select(change.needs), self.link.first + at, context):
            yield joined([rest[: len(new)], new]).select(self.names)
            rest = rest[len(new) :]

    def batches_after_link(
        self, batch: pa.RecordBatch, at: int, context: Context
    ) -> Iterator[pa.RecordBatch]:
        for part, first in numbered(self.given.within_size(batch), at):
            try:
                yield from self.batches(self.given.apply(part), first, context)
            except BadValue as bad:
                raise BadValue(first - at + bad.row, bad.column, bad.problem, bad.hint) from None


@mutable
class _Mapped(_Widened):
    links: tuple[_Link, ...]

    def _legs(self, names: list[str]) -> list[_Leg]:
        """From the last link to the first, each is asked only for what the next one needs."""
        legs = []
        for link in reversed(self.links):
            made = set(link.change.makes)
            passed = [name for name in names if name not in made]
            needs = link.change.needs if len(passed) < len(names) else ()
            given = link.before.only(list(dict.fromkeys([*passed, *needs])))
            legs.append(_Leg(link, given, len(passed), names))
            names = list(given.sources)
        return legs[::-1]

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        legs = self._legs(wanted.names)
        batches = Rows(self.inner.parts, legs[0].given).read(context, start, stop)
        # A leg may give a batch back in parts, so each one on the stack is drained in turn.
        stack = [(numbered(batches, start), start)]
        while stack:
            try:
                batch, at = next(stack[-1][0])
            except StopIteration:
                stack.pop()
                continue
            except BadValue as bad:
                raise self.inner.blame(bad, stack[-1][1]) from None
            if len(stack) > len(legs):
                yield batch
                continue
            leg = legs[len(stack) - 1]
            through = leg.batches if leg is legs[0] else leg.batches_after_link
            stack.append((numbered(through(batch, at, context), at), at))


@mutable
class _Beside(_Widened):
    sides: tuple[Rows, ...]

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        left, streams = dict.fromkeys(wanted.names), []
        for rows in (*reversed(self.sides), self.inner):
            if own := [name for name in rows.schema.names if left.pop(name, False) is None]:
                streams.append(rows.only(own).read(context, start, stop))
        return (batch.select(wanted.names) for batch in joined_side_by_side(streams))


def masked(rows: Rows, mask: Rows) -> Rows:
    """Those for which the one column of `mask` is true. The others are never cast or changed."""
    assert len(rows) == len(mask)
    parts = []
    for part, first in zip(rows.parts, rows.edges, strict=False):
        own = mask.between(first, first + len(part))
        piece = part.piece
        if isinstance(piece, _Mapped) and all(each.change.ignores_numbers for each in piece.links):
            for left in masked(piece.inner.between(part.start, part.stop), own).parts:
                inner, figures = Rows([left], piece.inner.selection), _figures_of(part, len(left))
                parts.append(Part.whole(_Mapped(inner, piece.links, **figures), part.origin))
            continue
        counts = np.zeros(len(part) // _STRIDE + 1, np.int64)
        for flags, at in numbered(staged_numbers(own), 0):
            counts += np.bincount((at + np.flatnonzero(flags)) // _STRIDE, minlength=len(counts))
        if (count := int(counts.sum())) == len(part):
            parts.append(part)
        elif count:
            piece = _Masked(part, own, arrays.edges_of(counts), **_figures_of(part, count))
            parts.append(Part.whole(piece, part.origin))
    return Rows(parts, rows.selection)


def _figures_of(part: Part, kept: int) -> dict[str, int]:
    return part.piece.figures() | {"rows": kept, "size": part.size * kept // len(part)}


def staged_numbers(mask: Rows) -> Iterator[np.ndarray]:
    """Of a mask or of counts. They lie in scratch as they are, so this needs no context."""
    for part in mask.parts:
        assert isinstance(part.piece, Staged)
        for batch in part.piece.batches(part.start, part.stop):
            yield arrays.numbers(batch.column(mask.selection.sources[0]))


@mutable
class _Masked(Piece):
    part: Part
    mask: Rows
    kept_before: np.ndarray  # So many rows are kept before each stride.

    def _stride_of(self, row: int) -> int:
        return int(self.kept_before.searchsorted(row, "right")) - 1

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        part, stride = self.part, self._stride_of(start)
        low, high = stride * _STRIDE, min(len(part), (self._stride_of(stop - 1) + 1) * _STRIDE)
        batches = part.piece.read(part.start + low, part.start + high, wanted, context)
        pairs = side_by_side([iter(batches), staged_numbers(self.mask.between(low, high))])
        kept = (
            batch.filter(arrays.from_numbers(flags, pa.bool_(), None)) for batch, flags in pairs
        )
        return trimmed(kept, start - int(self.kept_before[stride]), stop - start)

    def row_in_file(self, row: int) -> int:
        low = (stride := self._stride_of(row)) * _STRIDE
        flags = np.concatenate(list(staged_numbers(self.mask.between(low, low + _STRIDE))))
        return self.part.row_in_file(
            low + int(np.flatnonzero(flags)[row - self.kept_before[stride]])
        )
