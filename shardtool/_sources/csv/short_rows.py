"""Rows with too few fields. Most merely lack their last cells, but some are parts of another."""

from collections.abc import Container, Iterable
from functools import cached_property
from typing import NamedTuple

from shardtool._core.notices import Notice
from shardtool._core.risks import refuse_unless
from shardtool._sources.csv.header import is_gap
from shardtool._sources.csv.sample import first_rows
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.csv.styles import looks_typed
from shardtool._sources.text.bad_rows import Lines

_MOST_LINES = 100  # One row is not taken to be broken more often than this.


class ShortRow(NamedTuple):
    row: int  # Rows are numbered from the start of their chunk, or of their file.
    line: int
    fields: int
    record: bytes


class ShortRows:
    """Hears of a file's short rows in order, and refuses those whose values would be misplaced."""

    def __init__(self, layout: Layout, name: str, allow: Container[str]) -> None:
        self._layout, self._name, self._allow = layout, name, allow
        self._lines, self._rows = Lines(), 0
        self._run: list[ShortRow] = []  # The latest ones, if they follow each other.

    @property
    def notices(self) -> list[Notice]:
        return self._lines.as_notices("{rows} with too few fields, filled with nulls ({examples})")

    def add(self, short_rows: Iterable[ShortRow], rows: int) -> None:
        """Those among the next so many rows."""
        for short in short_rows:
            short = short._replace(row=self._rows + short.row)
            self._lines.add(short.line, f"{short.fields} of {len(self._layout.names)}")
            self._end_run_before(short.row)
            self._run = [*self._run[-_MOST_LINES:], short]
            self._check_for_names(short)
            self._check_for_halves()
        self._rows += rows
        self._end_run_before(self._rows)

    def _check_for_names(self, short: ShortRow) -> None:
        layout = self._layout
        if short.fields < 2 or not layout.is_sure or not layout.has_header:
            return
        cells = self._cells(short)
        is_header = len(set(cells)) == len(cells) and self._names.issuperset(cells)
        if is_header and not any(map(looks_typed, cells)):
            refuse_unless(
                self._allow,
                "broken-rows",
                f"{self._name}, line {short.line:,}: the header comes again with fewer names, so "
                "values below it may be in the wrong columns. Convert the files that were joined, "
                "not their join.",
            )

    def _check_for_halves(self) -> None:
        """A line end in a cell without quotes leaves lines whose fields add up to one row."""
        width, last = self._layout.needed, self._run[-1]
        if last.fields < 2:
            return
        fields = last.fields
        for first in reversed(self._run[:-1]):
            if (fields := fields + first.fields - 1) >= width:
                if fields == width and self._fits_better_at_the_end(last):
                    self._refuse(first.line, last.line)
                return

    def _fits_better_at_the_end(self, short: ShortRow) -> bool:
        cells = self._cells(short)
        shift = self._layout.needed - len(cells)
        if self._columns[shift].is_typed:  # A number or a date holds no line end.
            return False
        here = sum(column.fit(cell) for column, cell in zip(self._columns, cells, strict=False))
        ending = zip(self._columns[shift + 1 :], cells[1:], strict=True)
        return sum(column.fit(cell) for column, cell in ending) > here

    def _end_run_before(self, row: int) -> None:
        """A line end in the last cell leaves lone words between two whole rows."""
        if not self._run or self._run[-1].row + 1 == row:
            return
        run, self._run = self._run, []
        first, columns = run[0], self._columns
        is_lone = first.row > 0 and all(short.fields == 1 for short in run)
        if is_lone and not columns[-1].is_typed and columns[0].fit(self._cells(first)[0]) < 0:
            self._refuse(first.line - 1, run[-1].line)

    def _refuse(self, first_line: int, last_line: int) -> None:
        refuse_unless(
            self._allow,
            "broken-rows",
            f"{self._name}, lines {first_line:,} to {last_line:,}: these seem to be one row, "
            "broken by a line end in a cell that has no quotes. Put that cell in quotes.",
        )

    def _cells(self, short: ShortRow) -> list[str]:
        return [cell.strip("\ufeff \t") for cell in self._layout.dialect.cells(short.record)]

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self._layout.header)

    @cached_property
    def _columns(self) -> list["SampledColumn"]:
        return sampled_columns(self._layout)


class SampledColumn:
    """The values that a column has in the first whole rows."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._values = {cell for cell in map(str.strip, cells) if not is_gap(cell)}
        typed = sum(map(looks_typed, self._values))
        self.is_typed = typed > 0 and typed == len(self._values)

    def fit(self, cell: str) -> int:
        """1 for a cell that is at home here, -1 for one that is out of place, and otherwise 0."""
        if is_gap(cell):
            return 0
        if self.is_typed:
            return 1 if looks_typed(cell) else -1
        return 1 if cell in self._values else 0


def sampled_columns(layout: Layout) -> list[SampledColumn]:
    rows = first_rows(layout.body, 0, layout.dialect)
    whole = [row.cells for row in rows if len(row.cells) >= layout.needed]
    return [SampledColumn(cells[at] for cells in whole) for at in range(layout.needed)]
