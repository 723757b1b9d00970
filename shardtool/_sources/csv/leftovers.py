"""Lines that are no rows: a header that comes again, and empty rows at the end of a sheet."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from shardtool._core.notices import Notice
from shardtool._kernel import native
from shardtool._sources.csv.cutting import LINE_END
from shardtool._sources.csv.sample import LINE
from shardtool._sources.csv.sniff import Layout
from shardtool._sources.text.bad_rows import Lines
from shardtool._sources.text.decoding import Chunk, count_lines

_CHUNK_CELLS = 100_000
_TAIL = 4096


class Leftovers:
    def __init__(self, layout: Layout, last_record_end: Callable[[bytes], int]) -> None:
        self._layout, self._dialect = layout, layout.dialect
        self._last_record_end = last_record_end
        self._dropped, self._kept, self._reordered = Lines(), Lines(), Lines()
        self._empty_rows = 0
        self._order: list[int] | None = None  # Where each column now is, if the order has changed.
        # Looked for first, as that is fast. Names with no letter, such as 0,1,2, may well be a row.
        words = re.findall(r"[^\W\d]\w*", " ".join(layout.header))
        self._word = max(words, key=len, default="").encode()

    @property
    def notices(self) -> list[Notice]:
        empty = Notice("left out {rows} of empty cells at the end", count=self._empty_rows)
        return [
            *self._dropped.as_notices("left out {lines} where the header comes again ({examples})"),
            *self._kept.as_notices("kept {rows} that may be the header again ({examples})"),
            *self._reordered.as_notices(
                "the header comes again in another order ({examples}), and the values below it "
                "are matched by name"
            ),
            *([empty] if self._empty_rows else []),
        ]

    def removed_from(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        width, held = len(self._layout.names), 0
        for data, line, start in chunks:
            if self._word and native.contains(data, self._word):
                data = self._without_headers(data, line)
            else:
                data = self._in_first_order(data)
            if width == 1:  # In a table of one column, a blank line is a null.
                yield Chunk(data, line, start)
                continue
            end = self._last_value_end(data)
            while end and held:  # The empty rows that were held back were not the last.
                count = min(held, _CHUNK_CELLS // width + 1)
                yield Chunk((self._dialect.delimiter * (width - 1) + b"\n") * count, line)
                held -= count
            if end:
                yield Chunk(data[:end], line, start)
            held += sum(self._dialect.delimiter in each for each in data[end:].splitlines())
        self._empty_rows = held

    def _last_value_end(self, data: bytes) -> int:
        """The end of the last line that has a value."""
        marks = self._dialect.delimiter + b"\r\n" + (b" " if self._dialect.padded else b"")
        tail = data[-_TAIL:]  # The tail is mostly enough, and spares a copy of the whole.
        kept = len(tail.rstrip(marks))
        at = len(data) - len(tail) + kept if kept else len(data.rstrip(marks))
        return line_end.end() if at and (line_end := LINE_END.search(data, at)) else 0

    def _without_headers(self, data: bytes, line: int) -> bytes:
        """A blank line takes each one's place, so that lines keep their numbers."""
        layout, parts, at = self._layout, [], 0
        for start, stop in self._lines_like_the_header(data):
            text = data[start:stop].removeprefix(codecs.BOM_UTF8)
            cells = [cell.strip() for cell in self._dialect.cells(text)][: len(layout.header)]
            before = data[at:start]
            is_in_quotes = self._last_record_end(before + b" ") < len(before)
            if is_in_quotes or sorted(cells) != sorted(layout.header):
                continue
            line += count_lines(before)
            is_marked = len(text) < stop - start
            is_header = len(layout.names) > 1 and (layout.is_sure or is_marked)
            is_same = cells == layout.header
            if is_header or is_same:
                found = (
                    self._kept if not is_header else self._dropped if is_same else self._reordered
                )
                found.add(line, repr(text[:40].decode(errors="ignore")))
            parts.append(self._in_first_order(before))
            at = stop if is_header else start
            if is_header:
                self._order = None if is_same else _places(layout.header, cells)
        return b"".join([*parts, self._in_first_order(data[at:])])

    def _in_first_order(self, data: bytes) -> bytes:
        """Malformed records stay as they are, for the parser to find."""
        if self._order is None:
            return data
        dialect, width, parts, at = self._dialect, len(self._order), [], 0
        while found := dialect.record.match(data, at) or LINE.match(data, at):
            if found.re is dialect.record and found[1].strip(b" "):
                fields = dialect.raw_fields(found[1])
                fields += [b""] * (width - len(fields))
                moved = [fields[place] for place in self._order] + fields[width:]
                parts += [dialect.delimiter.join(moved), data[found.end(1) : found.end()]]
            else:
                parts.append(found[0])
            at = found.end()
        return b"".join([*parts, data[at:]])

    def _lines_like_the_header(self, data: bytes) -> Iterator[tuple[int, int]]:
        header, mark = self._layout.header, re.escape(self._dialect.delimiter)
        quote = self._dialect.quote and self._dialect.quote + b"?"
        names = b"|".join(re.escape(name.encode()) for name in header)
        cell = rb" *+%b(?:%b)%b *+" % (quote, names, quote)
        cells = rb"%b(?:%b%b){%d}%b*+" % (cell, mark, cell, len(header) - 1, mark)
        end = b"\n" if b"\n" in data else b"\r"
        pattern = rb"%b(?:%b)?%b(?=[\r\n])" % (end, codecs.BOM_UTF8, cells)
        for found in re.finditer(pattern, end + data):
            yield found.start(), found.end() - 1


def _places(names: list[str], among: list[str]) -> list[int]:
    """Where each name is. Equal names keep their order."""
    places = defaultdict(list)
    for place, name in enumerate(among):
        places[name].append(place)
    return [places[name].pop(0) for name in names]
