"""Parsing runs of CSV records. Those that are not well-formed are mended first, or refused."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._sources.csv.cells import Cells, Splitter
from shardtool._sources.csv.cutting import LINE_END, QUOTE_HINT, Cutting
from shardtool._sources.csv.leftovers import Leftovers
from shardtool._sources.csv.separators import STAND_IN
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.text.bad_rows import BadRows, Lines
from shardtool._sources.text.decoding import Chunk, count_lines


class LateBackslash(Exception):
    """A malformed line that escapes a quote as Spark does, which the first rows did not show."""


class Records:
    def __init__(
        self, layout: Layout, name: str, bad: BadRows, split: Splitter, may_restart: bool
    ) -> None:
        self._dialect, self._names = layout.dialect, layout.names
        self._needed = layout.needed
        # Most rows may lack the fields past the last name.
        self.usual = layout.usual if layout.needed <= layout.usual > 1 else len(layout.names)
        self._cutting = Cutting(layout.dialect, len(layout.names), name, bad)
        self.leftovers = Leftovers(layout, self._cutting.last_record_end)
        self._name, self._bad, self._split = name, bad, split
        self._may_restart = may_restart and not layout.dialect.backslash
        self.short = Lines()
        self._inner: list[tuple[int, int]] = []  # delimiters and line ends that quotes hid

    @property
    def joined_lines(self) -> int:
        """Lines inside quoted cells, if the delimiters there would make a whole row of each."""
        delimiters, ends = (sum(each[which] for each in self._inner) for which in (0, 1))
        lines, rest = divmod(delimiters, max(1, len(self._names) - 1))
        return lines if 0 < lines <= ends and not rest else 0

    def chunks(self, texts: Iterable[bytes], line: int, context: Context) -> Iterator[Chunk]:
        return self.leftovers.removed_from(self._cutting.chunks(texts, line, context))

    def parse(self, chunk: Chunk, plan: bytes, limit: int | None) -> Cells:
        cells, data, dialect = self._parse(chunk, plan, limit), chunk.data, self._dialect
        if not (dialect.is_often_unquoted and dialect.quote and dialect.quote in data):
            return cells
        if limit is None:
            delimiters = data.count(dialect.delimiter) - cells.rows * (len(self._names) - 1)
            self._inner.append((delimiters, count_lines(data) - cells.rows))
        if dialect.delimiter == STAND_IN and any(map(_has_line_end, cells.columns)):
            raise DataError(
                f"{self._name}: a quoted cell spans lines, which only a separator of one character "
                "allows. Try --delimiter ' ', or --quote none."
            )
        return cells

    def _parse(self, chunk: Chunk, plan: bytes, limit: int | None) -> Cells:
        data, dialect = chunk.data, self._dialect
        if dialect.padded and not (dialect.quote and dialect.quote in data):
            while dialect.delimiter + b" " in data or b" " + dialect.delimiter in data:
                for padded in (dialect.delimiter + b" ", b" " + dialect.delimiter):
                    data = data.replace(padded, dialect.delimiter)
            data = re.sub(rb" +(?=[\r\n])|(?<![^\r\n]) +", b"", data)
        cells = self._split(data, self.usual, plan, limit) if dialect.is_standard_in(data) else None
        if cells is None:
            cells = self._split(b"".join(self._mended(chunk, limit)), len(self._names), plan, None)
        assert cells is not None, "mended records are well-formed"
        return cells

    def _mended(self, chunk: Chunk, limit: int | None) -> Iterator[bytes]:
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
                hint = "For one column of text, use --input-format text. " * (width == 1)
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
                    self.short.add(line, f"{len(fields)} of {width}")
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
