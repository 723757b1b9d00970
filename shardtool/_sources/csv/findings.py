"""What a file's cells show of its columns' types, gathered a chunk at a time."""

import re
from dataclasses import field

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen, mutable
from shardtool._core.notices import Notice
from shardtool._core.runtime.sharing import shared
from shardtool._core.words import brief
from shardtool._options.reading import Reading
from shardtool._sources.csv import evidence
from shardtool._sources.csv.cells import Cells, Seen
from shardtool._sources.csv.evidence import TEXT, Readings
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.csv.styles import NULL_WORDS_IN_ORDER

_NUMBERINGS = ("version", "release", "section", "chapter", "clause")
_WORD = r"[A-Z]?[a-z]+|[A-Z]+"
_SPOILED = (
    "{names} became text: {examples} (--null-values or --cast can change that, and "
    "--skip-bad-rows drops the rows that fail a cast)"
)
_UNITS = (
    "{names} became text, as the first row seems to hold units: {examples} "
    "(--skip-bad-rows drops it)"
)


@mutable
class Findings:
    """Of a run of rows."""

    layout: Layout
    readings: dict[str, Readings | None] = field(default_factory=dict)
    spoilers: dict[str, tuple[int, str]] = field(default_factory=dict)
    # Each is a column, and what it showed.
    marks: set[tuple[str, str]] = field(default_factory=set)
    # These columns lie past the last name, and have values.
    filled: set[str] = field(default_factory=set)
    rows: int = 0
    empty_rows: int = 0

    def add(self, later: "Findings") -> None:
        for name, found in later.readings.items():
            if found is not (known := self.readings.get(name)):
                self.readings[name] = found if known is None else shared(both(known, found))
        for name, (row, value) in later.spoilers.items():
            self.spoilers.setdefault(name, (self.rows + row, value))
        self.marks |= later.marks
        self.filled |= later.filled
        self.rows += later.rows
        self.empty_rows += later.empty_rows


@frozen
class Summary:
    """Of a file. Thousands of files mostly have a few of these, and are settled once for each."""

    delimiter: bytes
    readings: tuple[tuple[str, Readings | None], ...]
    marks: frozenset[tuple[str, str]]
    notices: tuple[Notice, ...]


def both(one: Readings | None, other: Readings | None) -> Readings | None:
    if one is None or one is other:
        return other
    return one if other is None else one & other


def null_words_of(reading: Reading) -> tuple[str, ...]:
    return (
        NULL_WORDS_IN_ORDER
        if reading.null_values is None
        else tuple(sorted({"", *reading.null_values}))
    )


def examine(
    cells: Cells, known: dict[str, Readings | None], layout: Layout, null_words: tuple[str, ...]
) -> Findings:
    found, batch = Findings(layout, rows=cells.rows), cells.batch
    spare = set(layout.names[layout.needed :])
    for at, (name, seen) in enumerate(zip(cells.names, cells.seen, strict=True)):
        if name in spare and _has_values(batch.column(at)):
            found.filled.add(name)
        if (before := known[name]) == TEXT:
            continue
        # Most columns are judged by the kernel's bits alone, with no array made in Python.
        shown = evidence.of_plain_cells(seen)
        if shown is None:
            if before is None and _is_prose(batch, at, seen, null_words):
                found.readings[name] = TEXT
                continue
            shown = evidence.examine(batch.column(at), seen, before, null_words)
        readings, marks = shown
        found.readings[name] = readings
        if readings is None:
            if batch.column(at).null_count < cells.rows:
                found.marks.add((name, evidence.WORDS))
            continue
        if marks:
            if readings and evidence.MEASURE in marks and _is_numbering(name):
                clean = evidence.cleaned(batch.column(at), null_words)
                marks = marks.union([evidence.VERSION], evidence.fraction_marks(clean, "."))
            found.marks.update([(name, mark) for mark in marks])
        is_spoiled = not readings or (before and readings.isdisjoint(before))
        if is_spoiled and (
            first := evidence.spoiler(batch.column(at).cast("string"), before, null_words)
        ):
            found.spoilers[name] = first
    return found


def _has_values(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) or len(arrays.content(cells)) > 0


def _is_numbering(name: str) -> bool:
    """Such as python_version or appVersion, and not conversion."""
    return name.lower().endswith(_NUMBERINGS) and re.findall(_WORD, name)[-1].lower() in _NUMBERINGS


def _is_prose(batch: pa.RecordBatch, at: int, seen: int, null_words: tuple[str, ...]) -> bool:
    if seen & Seen.PROSE:
        return True
    return bool(seen & Seen.OTHER) and evidence.is_prose(batch.column(at), null_words)


def empty_rows(batch: pa.RecordBatch) -> int:
    is_empty = True
    for at in range(batch.num_columns):
        if not (column := batch.column(at)).null_count:
            return 0
        if not (is_empty := is_empty & ~arrays.numbers(column.is_valid())).any():
            return 0
    return int(np.count_nonzero(is_empty))


def summary_of(findings: Findings) -> Summary:
    layout, readings = findings.layout, tuple(findings.readings.items())
    spoiled = [
        Notice(
            _UNITS if layout.units and not row else _SPOILED,
            (name,),
            example=f"{brief(name)} has {brief(value, 45)} in row {row + 1:,}",
        )
        for name, (row, value) in findings.spoilers.items()
    ]
    marks = frozenset(findings.marks)
    return shared(Summary(layout.dialect.delimiter, readings, marks, (*layout.notices, *spoiled)))
