"""Parsing runs of CSV records. Those that are not well-formed are mended first, or refused."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import DataError
from shardtool._core.risks import refuse_unless
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._options.reading import Reading
from shardtool._sources.csv.cells import Cells, Splitter
from shardtool._sources.csv.cutting import LINE_END, QUOTE_HINT, Cutting
from shardtool._sources.csv.leftovers import Leftovers
from shardtool._sources.csv.separators import STAND_IN
from shardtool._sources.csv.short_rows import SampledColumn, ShortRow, sampled_columns
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.text.bad_rows import BadRows
from shardtool._sources.text.decoding import Chunk, count_lines


class LateBackslash(Exception):
    """A malformed line that escapes a quote as Spark does, which the first rows did not show."""


class Records:
    def __init__(
        self,
        layout: Layout,
        name: str,
        reading: Reading,
        bad: BadRows,
        split: Splitter,
        may_restart: bool,
    ) -> None:
        self._dialect, self._names = layout.dialect, layout.names
        self._layout, self._needed, self._reading = layout, layout.needed, reading
        # Most rows may lack the fields past the last name.
        self.usual = layout.usual if layout.needed <= layout.usual > 1 else len(layout.names)
        self._cutting = Cutting(layout.dialect, len(layout.names), name, bad)
        self.leftovers = Leftovers(layout, self._cutting.last_record_end)
        self._name, self._bad, self._split = name, bad, split
        self._may_restart = may_restart and not layout.dialect.backslash

    def chunks(self, texts: Iterable[bytes], line: int, context: Context) -> Iterator[Chunk]:
        return self.leftovers.removed_from(self._cutting.chunks(texts, line, context))

    def parse(
        self, chunk: Chunk, plan: bytes, names: tuple[str, ...], limit: int | None
    ) -> tuple[Cells, list[ShortRow]]:
        short: list[ShortRow] = []
        cells, data, dialect = (
            self._parse(chunk, plan, names, limit, short),
            chunk.data,
            self._dialect,
        )
        if not (dialect.is_often_unquoted and dialect.quote and dialect.quote in data):
            return cells, short
        if not self._reading.quote and len(self._names) > 1 and count_lines(data) > cells.rows:
            self._check_for_joined_rows(chunk, cells.rows)
        if dialect.delimiter == STAND_IN and any(map(_has_line_end, cells.batch.columns)):
            raise DataError(
                f"{self._name}: a quoted cell spans lines, which only a separator of one character "
                "allows. Try --delimiter ' ', or --quote none."
            )
        return cells, short

    def _check_for_joined_rows(self, chunk: Chunk, rows: int) -> None:
        """In a file that has no quoting, a quote at the start of a cell swallows the next lines."""
        dialect, data = self._dialect, chunk.data
        records = (found for found in dialect.record.finditer(data) if found[1])
        for found in islice(records, rows):
            if len(lines := found[1].splitlines()) > 1 and self._are_whole_rows(found[1], lines):
                line = chunk.line + count_lines(data[: found.start()])
                refuse_unless(
                    self._reading.allow,
                    "broken-rows",
                    f"{self._name}, line {line:,}: quotes join {len(lines):,} lines into one row, "
                    "though each has all its fields. --quote none keeps them apart.",
                )

    def _are_whole_rows(self, record: bytes, lines: list[bytes]) -> bool:
        dialect = self._dialect
        if any(line.count(dialect.delimiter) != len(self._names) - 1 for line in lines):
            return False
        quoted = [field for field in dialect.raw_fields(record) if field.startswith(dialect.quote)]
        if any(not LINE_END.search(field) for field in quoted):  # Then the file does have quoting.
            return False
        rows = [line.decode().split(dialect.delimiter.decode()) for line in lines]
        if not all(cells[0] for cells in rows):  # An indented line is part of a text.
            return False
        return all(min(map(SampledColumn.fit, self._columns, cells)) >= 0 for cells in rows)

    @cached_property
    def _columns(self) -> list[SampledColumn]:
        return sampled_columns(self._layout)

    def _parse(
        self,
        chunk: Chunk,
        plan: bytes,
        names: tuple[str, ...],
        limit: int | None,
        short: list[ShortRow],
    ) -> Cells:
        data, dialect = chunk.data, self._dialect
        if dialect.padded and not (dialect.quote and dialect.quote in data):
            while dialect.delimiter + b" " in data or b" " + dialect.delimiter in data:
                for padded in (dialect.delimiter + b" ", b" " + dialect.delimiter):
                    data = data.replace(padded, dialect.delimiter)
            data = re.sub(rb" +(?=[\r\n])|(?<![^\r\n]) +", b"", data)
        cells = (
            self._split(data, self.usual, plan, names, limit)
            if dialect.is_standard_in(data)
            else None
        )
        if cells is None:
            mended = b"".join(self._mended(chunk, limit, short))
            cells = self._split(mended, len(self._names), plan, names, None)
        assert cells is not None, "mended records are well-formed"
        return cells

    def _mended(self, chunk: Chunk, limit: int | None, short: list[ShortRow]) -> Iterator[bytes]:
        """The slow way, a record at a time, which knows each one's line."""
        data, line, at, count = chunk.data, chunk.line, 0, 0
        dialect, width = self._dialect, len(self._names)
        while at < len(data) and count != limit:
            found = dialect.record.match(data, at)
            end = (found or LINE_END.search(data, at)).end()  # type: ignore[union-attr]
            raw, fields = data[at:end], dialect.raw_fields(found[1]) if found else []
            last_line = (
                line + max(1, raw.count(b"\n") or raw.count(b"\r") * (b"\n" not in data)) - 1
            )
            if len(fields) > 1 < width and not any(map(dialect.standard, fields)):
                fields = [b""] * width
            if not found:
                is_open = dialect.unfinished.match(data, at) or raw.count(dialect.quote) % 2
                problem = "a quote is never closed" if is_open else "text follows a closing quote"
                if self._may_restart and b"\\" + dialect.quote in raw:
                    raise LateBackslash
                self._bad.found(line, f"{problem} in {_shown(raw)}", raw, QUOTE_HINT)
            elif len(fields) > width:
                problem = f"{len(fields)} fields where the table has {width}, in {_shown(raw)}"
                hint = "For one column of text, use --input-format text. " if width == 1 else ""
                self._bad.found(line, problem, raw, f"{hint}Check --delimiter and --skip-rows; ")
            elif (
                len(fields) < self._needed
                and last_line == self._cutting.unended_line
                and raw.strip()
            ):
                problem = f"the file ends after {len(fields)} of {width} fields, as if cut short"
                self._bad.found(line, problem, raw)
            elif width == 1 or raw.strip(b" \r\n"):
                if len(fields) < self._needed:
                    short.append(ShortRow(count, line, len(fields), found[1]))
                padding = dialect.delimiter * (width - len(fields))
                yield dialect.delimiter.join(map(dialect.standard, fields)) + padding + b"\n"
                count += 1
            at, line = end, last_line + 1


def _has_line_end(cells: pa.Array) -> bool:
    if pa.types.is_integer(cells.type):
        return False
    text = arrays.content(cells).tobytes()
    return b"\n" in text or b"\r" in text


def _shown(raw: bytes) -> str:
    return brief(raw[:200].replace(STAND_IN, b" ").decode(errors="ignore").rstrip("\r\n"), 50)
