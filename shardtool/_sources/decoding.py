"""Text in any encoding as UTF-8 bytes, and in whole lines."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from shardtool._core import arrays
from shardtool._core.context import Context
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_FIRST_READ = 1 << 16
_WINDOW = 1 << 16  # after the first byte that is not ASCII, from which the encoding is told
_OTHER_ENCODINGS = ("shift_jis", "gb18030", "euc_kr", "big5", "cp1251", "cp1253", "mac_roman")
_PUNCTUATION = "€£…“”«»".encode("cp1252")
_UTF8_IN_LATIN = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


class Text:
    """A stream's text. Bytes that are plain ASCII so far leave the encoding open."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None, size: int) -> None:
        self._stream, self._name, self._size = stream, name, size
        self.encoding = codecs.lookup(encoding).name if encoding else None
        self._is_guess = encoding is None
        self._decoder: codecs.IncrementalDecoder | None = None
        self.lines = 0  # in what was handed out

    @property
    def notices(self) -> list[Notice]:
        if not self._is_guess or self.encoding in (None, "utf-8"):
            return []
        name = "Windows-1252" if self.encoding == "cp1252" else str(self.encoding).upper()
        return [Notice("not UTF-8, and read as {names} (--encoding names another)", (name,))]

    def __iter__(self) -> Iterator[bytes]:
        data = self._stream.read(_FIRST_READ)
        self.encoding = self.encoding or _encoding_at_start(data)
        is_first = True
        while data:
            text = self._as_utf8(data)
            text, is_first = text.removeprefix(codecs.BOM_UTF8) if is_first else text, False
            self.lines += count_lines(text)
            yield text
            data = self._stream.read(self._size)
        self._decoded(b"", final=True)

    def _as_utf8(self, data: bytes) -> bytes:
        if self.encoding in (None, "utf-8"):
            if data.isascii():
                return data
            if self.encoding is None:
                data += self._stream.read(_WINDOW)
                self.encoding = self._guess(data)
        if self.encoding == "utf-8":
            data += self._stream.read(_missing_bytes(data))
            return data if arrays.is_utf8(data) else self._decoded(data, final=True)
        if self._is_guess and self.encoding == "cp1252" and (found := _UTF8_IN_LATIN.search(data)):
            raise self._error(data, found.start(), "mixes UTF-8 with another encoding")
        return self._decoded(data, final=False)

    def _decoded(self, data: bytes, final: bool) -> bytes:
        self._decoder = self._decoder or codecs.getincrementaldecoder(self.encoding or "utf-8")()
        try:
            return self._decoder.decode(data, final).encode()
        except UnicodeError as error:
            at = getattr(error, "start", 0)
            problem = f"is not valid {self.encoding} (byte 0x{data[at : at + 1].hex()})"
            raise self._error(data, at, problem) from None

    def _guess(self, data: bytes) -> str:
        start = int((np.frombuffer(data, np.uint8) >= 0x80).argmax())
        window = data[start : start + _WINDOW]
        runs = re.findall(rb"[\x80-\xff]+", window)
        if sum(map(arrays.is_utf8, runs[:200])) * 2 > len(runs[:200]):
            return "utf-8"
        # Western text has its accents apart; other scripts come in runs.
        in_runs = sum(len(run) for run in runs if len(run.strip(_PUNCTUATION)) > 2)
        if in_runs * 3 > sum(map(len, runs)) or re.search(rb"[\x81\x8d\x8f\x90\x9d]", window):
            fitting = [name for name in _OTHER_ENCODINGS if _decodes(window, name)]
            problem = f"is neither UTF-8 nor Windows-1252, and may be {' or '.join(fitting[:4])}"
            raise self._error(data, start, problem)
        return "cp1252"

    def _error(self, data: bytes, at: int, problem: str) -> DataError:
        line = self.lines + count_lines(data[:at]) + 1
        return DataError(
            f"{self._name}, line {line:,}: the text {problem}. Name its encoding with --encoding."
        )


def _encoding_at_start(head: bytes) -> str | None:
    for bom, name in _BOMS.items():
        if head.startswith(bom):
            return name
    even, odd = head[:2000:2].count(0), head[1:2000:2].count(0)
    if max(even, odd) > len(head[:2000]) / 4 and min(even, odd) * 10 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return False
    return True


def _missing_bytes(data: bytes) -> int:
    """How many more bytes finish the last UTF-8 character."""
    for seen, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:
            return max(0, 2 + (byte >= 0xE0) + (byte >= 0xF0) - seen)
    return 0


def count_lines(data: bytes) -> int:
    codes, step = np.frombuffer(data, np.uint8), 1 << 19  # small enough to stay in the cache
    feeds = sum(np.count_nonzero(codes[at : at + step] == 10) for at in range(0, len(codes), step))
    return int(feeds) or data.count(b"\r")


class Chunk(NamedTuple):
    data: bytes
    line: int  # the number of its first line


def line_chunks(text: Text, name: str, context: Context) -> Iterator[Chunk]:
    """Runs of whole lines, each with its line feed."""
    rest, line = b"", 1
    for data in text:
        end = data.rfind(b"\n") + 1
        if end:
            yield Chunk(rest + data[:end], line)
            rest, line = b"", text.lines + 1
        rest += data[end:]
        context.check_row(len(rest), f"{name}, line {line:,},")
    if rest:
        yield Chunk(rest + b"\n", line)
