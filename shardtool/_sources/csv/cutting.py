"""Cutting CSV text at the ends of records."""

import re
from collections.abc import Iterable, Iterator

from shardtool._core.memory import CSV_CELL, inflated_batch
from shardtool._core.runtime.context import Context
from shardtool._kernel import native
from shardtool._sources.csv.dialect import Dialect
from shardtool._sources.text.bad_rows import BadRows
from shardtool._sources.text.decoding import Chunk, count_lines

LINE_END = re.compile(rb"\r\n|\n|\r")
QUOTE_HINT = "If quotes are ordinary characters here, use --quote none; "


class Cutting:
    def __init__(self, dialect: Dialect, width: int, name: str, bad: BadRows) -> None:
        self._dialect, self._width, self._name, self._bad = dialect, width, name, bad
        self.unended_line = 0  # This is the number of the last line, if it has no line end.
        self._taken = 0  # This counts bytes.

    def chunks(self, texts: Iterable[bytes], line: int, context: Context) -> Iterator[Chunk]:
        """Runs of whole records. A malformed line inside one is left for the parser to find."""
        rest, tried, texts = b"", 0, self._with_few_cells(texts)
        for text in texts:
            rest = b"".join([rest, text])  # Unlike +, this copies without the GIL.
            # Or a huge cell would be scanned over and over.
            if len(rest) >= 1.5 * tried or not context.has_room_to_parse(len(rest)):
                if end := self.last_record_end(rest):
                    chunk, rest = Chunk(rest[:end], line, self._taken - len(rest)), rest[end:]
                    line += count_lines(chunk.data)
                    yield chunk
                    del chunk
                tried = len(rest)
                if not context.can_parse(tried, f"{self._name}, line {line:,},"):
                    rest, line = self._past_record(rest, texts, line, context)
                    tried = 0
        if rest := rest.removesuffix(b"\x1a"):  # DOS ends a file with this byte.
            if not rest.endswith((b"\n", b"\r")):
                rest += b"\r" if b"\r" in rest and b"\n" not in rest else b"\n"
                self.unended_line = line + count_lines(rest) - 1
            yield Chunk(rest, line)

    def _with_few_cells(self, texts: Iterable[bytes]) -> Iterator[bytes]:
        """Short rows are filled up, so a few bytes of them can make very many cells."""
        for text in texts:
            cells = count_lines(text) * self._width
            most = max(len(text), inflated_batch(self._width) // CSV_CELL)
            step = max(1, len(text) * most // max(most, cells))
            for at in range(0, len(text), step):
                self._taken += min(step, len(text) - at)
                yield text[at : at + step]

    def _past_record(
        self, rest: bytes, texts: Iterator[bytes], line: int, context: Context
    ) -> tuple[bytes, int]:
        """Measure a record that is too heavy to hold. Gives the text and the line after it."""
        dialect, size, first_line, start = self._dialect, 0, line, rest[:1000]
        while not self.last_record_end(rest):
            # A stand-in opens the same kind of cell. Marks at the very end may mean more yet.
            body = rest.rstrip(dialect.quote + dialect.delimiter + b"\\ \r")
            is_quoted = not dialect.record.match(body + b"\n")
            size, line = size + len(body), line + body.count(b"\n")
            context.can_parse(size, f"{self._name}, line {first_line:,},")
            if (text := next(texts, None)) is None:
                if is_quoted and not rest.endswith(dialect.quote):
                    self._bad.found(first_line, "a quote is never closed", start, QUOTE_HINT)
                return b"", line
            rest = dialect.quote * is_quoted + b"x" + rest[len(body) :][-1000:] + text
        end = (dialect.record.match(rest) or LINE_END.search(rest)).end()  # type: ignore[union-attr]
        context.can_parse(size + end, f"{self._name}, line {first_line:,},")
        return rest[end:], line + count_lines(rest[:end])

    def last_record_end(self, data: bytes) -> int:
        dialect, at = self._dialect, 0
        end = len(data) - data.endswith(b"\r")  # An LF may still follow the CR.
        if dialect.is_standard_in(data):
            return native.csv_last_record_end(data, *dialect.codes, end)
        while True:
            at = dialect.records.match(data, at, end).end()  # type: ignore[union-attr]
            line_end = LINE_END.search(data, at, end)
            if not line_end or dialect.unfinished.match(data, at, end):
                return at
            at = line_end.end()
