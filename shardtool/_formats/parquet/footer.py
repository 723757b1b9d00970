"""Joining row groups that were encoded apart into one file.

pyarrow writes a file on one thread. So each row group is written as a file of its own, and here
its pages are put end to end, under one footer whose offsets are moved to match.
"""

from dataclasses import field
from typing import Any

from shardtool._core.classes import mutable
from shardtool._formats.parquet import thrift

MAGIC = b"PAR1"

# Field numbers, from parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_PAGE_OFFSETS = (9, 10, 11)
_LAST_ORDINAL = 2**15 - 1  # it has 16 bits, and only encryption reads it


def split_file(parts: list[bytes]) -> tuple[list[memoryview], bytes]:
    """The pages and the footer of a Parquet file that was written in these parts."""
    pages = [memoryview(part) for part in parts]

    def pop(size: int) -> bytes:
        taken = b""
        while len(taken) < size:
            last = pages.pop()
            keep = max(0, len(last) - size + len(taken))
            taken = bytes(last[keep:]) + taken
            if keep:
                pages.append(last[:keep])
        return taken

    footer = pop(int.from_bytes(pop(8)[:4], "little"))
    return [pages[0][len(MAGIC) :], *pages[1:]], footer


@mutable
class GroupEntry:
    """A row group's entry in a footer, cut at each number that depends on the group's place."""

    texts: list[bytes] = field(default_factory=list)
    offsets: list[int | None] = field(default_factory=list)  # None for its ordinal

    def placed(self, shift: int, ordinal: int) -> bytes:
        ordinal = min(ordinal, _LAST_ORDINAL)
        numbers = [ordinal if at is None else at and at + shift for at in self.offsets]
        encoded = [*map(thrift.integer, numbers), b""]
        return b"".join(part for pair in zip(self.texts, encoded, strict=True) for part in pair)


def group_entry(footer: bytes) -> GroupEntry:
    """The entry of a file's only row group."""
    reader, entry = thrift.Reader(footer), GroupEntry()
    for number, kind in reader.fields():
        if number == _FILE_GROUPS:
            break
        reader.skip(kind)
    reader.list_length()
    cut = reader.at

    def take_number(is_offset: bool = True) -> None:
        nonlocal cut
        entry.texts.append(footer[cut : reader.at])
        value = reader.integer()
        entry.offsets.append(value if is_offset else None)
        cut = reader.at

    def column_chunk() -> None:
        for number, kind in reader.fields():
            if number == _CHUNK_METADATA:
                for inner, inner_kind in reader.fields():
                    take_number() if inner in _PAGE_OFFSETS else reader.skip(inner_kind)
            else:
                take_number() if number == _CHUNK_OFFSET else reader.skip(kind)

    for number, kind in reader.fields():
        if number == _GROUP_COLUMNS:
            for _ in range(reader.list_length()):
                column_chunk()
        elif number in (_GROUP_OFFSET, _GROUP_ORDINAL):
            take_number(number == _GROUP_OFFSET)
        else:
            reader.skip(kind)
    entry.texts.append(footer[cut : reader.at])
    return entry


class Template:
    """The footer of a file with no rows, with gaps for a row count and row groups."""

    def __init__(self, footer: bytes) -> None:
        reader, spans = thrift.Reader(footer), {}
        for number, kind in reader.fields():
            start = reader.at
            reader.skip(kind)
            spans[number] = start, reader.at
        rows, groups = spans[_FILE_ROWS], spans[_FILE_GROUPS]
        self._texts = footer[: rows[0]], footer[rows[1] : groups[0]], footer[groups[1] :]
        self.size = len(footer)

    def filled(self, rows: int, entries: list[bytes]) -> list[Any]:
        """The end of a file: its footer, the footer's length and the closing mark."""
        head = thrift.list_head(len(entries), thrift.STRUCT)
        before, between, after = self._texts
        parts = [before, thrift.integer(rows), between, head, *entries, after]
        return [*parts, sum(map(len, parts)).to_bytes(4, "little") + MAGIC]
