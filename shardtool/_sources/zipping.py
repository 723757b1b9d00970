"""--zip: files that lie side by side, row with row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import accumulate

import pyarrow as pa

from shardtool._core.classes import frozen, mutable
from shardtool._core.errors import DataError, reading
from shardtool._core.runtime.context import Context
from shardtool._core.words import listed
from shardtool._rows.piece import Piece, joined_side_by_side
from shardtool._sources.reader import Scanned


@frozen
class _Side:
    name: str
    kind: str
    columns: frozenset[str]
    pieces: list[Piece]

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        own = pa.schema(field for field in wanted if field.name in self.columns)
        firsts = accumulate((piece.rows for piece in self.pieces), initial=0)
        with reading(self.name, self.kind):
            for piece, first in zip(self.pieces, firsts, strict=False):
                if (low := max(0, start - first)) < (high := min(piece.rows, stop - first)):
                    yield from piece.read(low, high, own, context)


@mutable(slots=True)
class Zipped(Piece):
    sides: list[_Side]

    @classmethod
    def of(cls, sides: list[_Side], rows: int) -> "Zipped":
        """One piece of each side is read at a time, so the most of each adds up."""
        figures = {
            each.name: sum(max(getattr(p, each.name) for p in side.pieces) for side in sides)
            for each in fields(Piece)
        }
        size = sum(piece.size for side in sides for piece in side.pieces)
        return cls(sides, **figures | {"rows": rows, "size": size})

    def read(
        self, start: int, stop: int, wanted: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        sides = [side for side in self.sides if not side.columns.isdisjoint(wanted.names)]
        share = context.shared(len(sides))
        return joined_side_by_side([side.read(start, stop, wanted, share) for side in sides])

    def staged(self, context: Context) -> Piece:
        def staged(side: _Side) -> _Side:
            with reading(side.name, side.kind):
                return replace(side, pieces=[piece.staged(context) for piece in side.pieces])

        return Zipped.of(list(map(staged, self.sides)), self.rows)


def _as_one_table(scanned: Scanned) -> Scanned:
    if len({section.schema for section in scanned.flat}) > 1:
        raise DataError(f"--zip: the parts of {scanned.file.name} differ in their columns.")
    pieces = [piece for section in scanned.flat for piece in section.pieces]
    return replace(scanned, schema=scanned.flat[0].schema, pieces=pieces, sections=())


def zipped(scans: list[Scanned], limit: int | None) -> Scanned:
    lengths = {s.file.name: s.rows if limit is None else min(s.rows, limit) for s in scans}
    if len(set(lengths.values())) > 1:
        shown = listed([f"{name} ({rows:,})" for name, rows in lengths.items()], 6)
        raise DataError(f"--zip needs files with the same number of rows, and has {shown}.")
    scans = list(map(_as_one_table, scans))
    names = Counter(name for scanned in scans for name in scanned.schema.names)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise DataError(
            f"--zip puts files side by side, and several have the column {listed(repeated)}. "
            "Without --zip, they are read one after the other."
        )
    sides = [
        _Side(s.file.name, s.file.kind.label, frozenset(s.schema.names), s.pieces) for s in scans
    ]
    rows = max(lengths.values())
    return Scanned(
        replace(scans[0].file, name=" with ".join(list(lengths)[:3])),
        pa.schema(field for scanned in scans for field in scanned.schema),
        [Zipped.of(sides, rows)] if rows else [],
        unreadable={name: why for scanned in scans for name, why in scanned.unreadable.items()},
        meanings=tuple(pair for scanned in scans for pair in scanned.meanings),
    )
