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
from shardtool._sources.csv.styles import NULL_WORDS

_NUMBERING = re.compile(r"(?i)(.*[\W_])?(version|release|section|chapter|clause)")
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
    marks: set[tuple[str, str]] = field(default_factory=set)  # columns, and what they showed
    filled: set[str] = field(default_factory=set)  # of the columns past the last name
    rows: int = 0
    empty_rows: int = 0

    def add(self, later: "Findings") -> None:
        for name, found in later.readings.items():
            if found is not (known := self.readings.get(name)):
                self.readings[name] = shared(both(known, found))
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
    return other if one is None else one if other is None else one & other


def null_words_of(reading: Reading) -> tuple[str, ...]:
    return tuple(sorted(NULL_WORDS if reading.null_values is None else {"", *reading.null_values}))


def examine(
    cells: Cells,
    names: list[str],
    known: dict[str, Readings | None],
    layout: Layout,
    reading: Reading,
) -> tuple[pa.RecordBatch, Findings]:
    found, columns = Findings(layout, rows=cells.rows), cells.columns
    null_words, spare = null_words_of(reading), set(layout.names[layout.needed :])
    if len(names) == len(layout.names) and all(column.null_count for column in columns):
        found.empty_rows = _empty_rows(columns)
    for name, column, seen in zip(names, columns, cells.seen, strict=True):
        if name in spare and (pa.types.is_integer(column.type) or len(arrays.content(column))):
            found.filled.add(name)
        if (before := known[name]) == TEXT:
            continue
        if before is None and seen & Seen.OTHER and evidence.is_prose(column, null_words):
            found.readings[name] = TEXT
            continue
        readings, marks = evidence.examine(column, seen, before, null_words)
        found.readings[name] = readings
        if readings is None and column.null_count < len(column):
            marks = frozenset([evidence.WORDS])
        elif readings and evidence.MEASURE in marks and _NUMBERING.fullmatch(name):
            clean = evidence.cleaned(column, null_words)
            marks = marks.union([evidence.VERSION], evidence.fraction_marks(clean, "."))
        found.marks.update((name, mark) for mark in marks)
        is_spoiled = readings is not None and both(before, readings) == TEXT
        if is_spoiled and (first := evidence.spoiler(column.cast("string"), before, null_words)):
            found.spoilers[name] = first
    return pa.record_batch(columns, names), found


def _empty_rows(columns: list[pa.Array]) -> int:
    is_empty = True
    for column in columns:
        if not (is_empty := is_empty & ~arrays.numbers(column.is_valid())).any():
            break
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
