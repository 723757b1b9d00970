"""Text in any encoding as UTF-8 bytes, and in whole lines."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from shardtool._core.arrow import arrays
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._kernel import native

_FIRST_READ = 1 << 16
_WINDOW = 1 << 16  # after the first byte that is not ASCII, from which the encoding is told
# Those past cp1252 are easily taken for one another, so they are only ever suggested.
_CANDIDATES = [
    "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252",
    "shift_jis", "cp932", "euc_jp", "gb18030", "cp949", "big5", "cp1251", "koi8-r", "cp1253",
    "cp1255", "cp1256", "cp874",
]  # fmt: skip
_CONTEXT = 100  # bytes before the first one that is not ASCII
# How much more confidence another script needs than Windows-1252. Lone accents suit any script.
_MARGIN, _MARGIN_FOR_LONE_ACCENTS = 0.005, 0.1
_NOT_PLAIN = re.compile(rb"[\x80-\xff][^\r\n]*")
_UTF8_IN_LATIN = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


class Text:
    """A stream's text. Bytes that are plain ASCII so far leave the encoding open."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None, size: int) -> None:
        self._stream, self._name, self._size = stream, name, size
        self.encoding = codecs.lookup(encoding).name if encoding else None
        self._is_guess = encoding is None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._before = b""
        self.lines = 0  # in what was handed out
        self.skipped = 0  # the bytes of a byte order mark

    @property
    def notices(self) -> list[Notice]:
        if not self._is_guess or self.encoding in (None, "utf-8"):
            return []
        name = "Windows-1252" if self.encoding == "cp1252" else str(self.encoding).upper()
        return [Notice("not UTF-8, and read as {names} (--encoding names another)", (name,))]

    def __iter__(self) -> Iterator[bytes]:
        data = self._stream.read(_FIRST_READ)
        if self.encoding is None and b"\0" in data[:_WINDOW]:
            best = next(iter(_guesses(data[:_WINDOW])))
            self.encoding = best if best.startswith(("utf-16", "utf-32")) else None
        is_first = True
        while data:
            text = self._as_utf8(data)
            if is_first and text.startswith(codecs.BOM_UTF8):
                self.skipped = len(codecs.BOM_UTF8)
                text = text[self.skipped :]
            is_first = False
            self.lines += count_lines(text)
            yield text
            data = self._stream.read(self._size)
        self._decoded(b"", final=True)

    def _as_utf8(self, data: bytes) -> bytes:
        if self.encoding in (None, "utf-8"):
            if data.isascii():
                self._before = (self._before + data[-_CONTEXT:])[-_CONTEXT:]
                return data
            if self.encoding is None:
                data += self._stream.read(_WINDOW)
                self.encoding = self._detected(data)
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

    def _detected(self, data: bytes) -> str:
        first = _NOT_PLAIN.search(data)
        assert first
        start, line = first.start(), first[0][:_WINDOW]
        if arrays.is_utf8(line + b"\x80" * _missing_bytes(line) * (len(line) == _WINDOW)):
            return "utf-8"
        before = (self._before + data[max(0, start - _CONTEXT) : start])[-_CONTEXT:]
        guesses = _guesses(window := before + data[start : start + _WINDOW])
        best = next(iter(guesses))
        margin = _MARGIN if re.search(rb"[\x80-\xff]{3}", window) else _MARGIN_FOR_LONE_ACCENTS
        if guesses.get("cp1252", -1) >= guesses[best] - margin:
            return "cp1252"
        if best.startswith("utf"):
            return best
        likely = " or ".join([name for name in guesses if name != "cp1252"][:3])
        raise self._error(data, start, f"is neither UTF-8 nor Windows-1252, and may be {likely}")

    def _error(self, data: bytes, at: int, problem: str) -> DataError:
        line = self.lines + count_lines(data[:at]) + 1
        return DataError(
            f"{self._name}, line {line:,}: the text {problem}. Name its encoding with --encoding."
        )


def _guesses(data: bytes) -> dict[str, float]:
    """Best first. Control characters make chardet give up, and then the usual one is taken."""
    import chardet

    found = chardet.detect_all(data, ignore_threshold=True, include_encodings=_CANDIDATES)
    return {codecs.lookup(each["encoding"] or "cp1252").name: each["confidence"] for each in found}


def _missing_bytes(data: bytes) -> int:
    """How many more bytes finish the last UTF-8 character."""
    for seen, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:
            return max(0, 2 + (byte >= 0xE0) + (byte >= 0xF0) - seen)
    return 0


def count_lines(data: bytes) -> int:
    return native.count_bytes(data, ord("\n")) or native.count_bytes(data, ord("\r"))


class Chunk(NamedTuple):
    data: bytes
    line: int  # the number of its first line
    start: int | None = None  # its place in the text, where that is kept


def line_chunks(
    texts: Iterable[bytes],
    name: str,
    context: Context,
    weigh: Callable[[bytes], int] = len,
    ends: bytes = b"\n",
) -> Iterator[Chunk]:
    """Runs of whole lines, each ended by one of `ends`. A line that is too heavy becomes blank."""
    parts: list[bytes] = []
    line, weight = 1, 0
    for data in chain(texts, [None]):
        if data is None:
            data = b"\n" * bool(weight)
        if end := max(data.rfind(mark) for mark in ends) + 1:
            start = min(at for mark in ends if (at := data.find(mark)) >= 0)
            fits = context.can_parse(weight + weigh(data[:start]), f"{name}, line {line:,},")
            chunk = Chunk(b"".join([*parts, data[:end]]) if fits else data[start:end], line)
            parts.clear()
            yield chunk
            del chunk
            line, weight = line + count_lines(data), 0
        parts.append(data[end:])
        weight += weigh(parts[-1])
        if not context.can_parse(weight, f"{name}, line {line:,},"):
            parts.clear()
