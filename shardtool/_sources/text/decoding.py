"""Text in any encoding as UTF-8 bytes, and in whole lines."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.errors import DataError
from shardtool._core.notices import Notice
from shardtool._core.runtime.context import Context
from shardtool._kernel import native

_FIRST_READ = 1 << 16
# chardet sees so many bytes before, and after, the first one that is not ASCII.
_CONTEXT, _WINDOW = 1000, 1 << 16


class Text:
    """A stream's text. ASCII says nothing of the encoding, so it is passed on as it is."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None, size: int) -> None:
        self._stream, self._name, self._size = stream, name, size
        self.encoding = codecs.lookup(encoding).name if encoding else None
        self._is_guess = encoding is None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._before = b""
        self.lines = 0  # So many lines were handed out.
        self.skipped = 0  # A byte order mark took so many bytes.

    @property
    def notices(self) -> list[Notice]:
        if not self._is_guess or self.encoding in (None, "utf-8", "utf-8-sig"):
            return []
        name = str(self.encoding)
        return [Notice("not UTF-8, and read as {names} (--encoding names another)", (name,))]

    def __iter__(self) -> Iterator[bytes]:
        data, is_first = self._stream.read(_FIRST_READ), True
        while data:
            text = self._as_utf8(data, is_first)
            if is_first and text.startswith(codecs.BOM_UTF8):
                self.skipped = len(codecs.BOM_UTF8)
                text = text[self.skipped :]
            is_first = False
            self.lines += count_lines(text)
            yield text
            data = self._stream.read(self._size)
        if self._decoder:
            self._decoded(b"", final=True)

    def _as_utf8(self, data: bytes, is_first: bool) -> bytes:
        if self.encoding is None:
            # UTF-16 and UTF-32 spell ASCII's letters with zero bytes.
            if data.isascii() and not (is_first and b"\0" in data):
                self._before = (self._before + data[-_CONTEXT:])[-_CONTEXT:]
                return data
            at = len(self._before) + int((np.frombuffer(data, np.uint8) > 127).argmax())
            data += self._stream.read(_WINDOW)
            self.encoding = _detected((self._before + data)[max(0, at - _CONTEXT) : at + _WINDOW])
        if self.encoding in ("utf-8", "utf-8-sig"):
            data += self._stream.read(_missing_bytes(data))
            if data.isascii() or arrays.is_utf8(data):
                return data
        return self._decoded(data, final=self.encoding.startswith("utf-8"))

    def _decoded(self, data: bytes, final: bool) -> bytes:
        self._decoder = self._decoder or codecs.getincrementaldecoder(self.encoding or "utf-8")()
        try:
            return self._decoder.decode(data, final).encode()
        except UnicodeError as error:
            at = getattr(error, "start", 0)
            raise DataError(
                f"{self._name}, line {self.lines + count_lines(data[:at]) + 1:,}: the text is not "
                f"valid {self.encoding} (byte 0x{data[at : at + 1].hex()}). "
                "Name its encoding with --encoding."
            ) from None


def _detected(sample: bytes) -> str:
    import chardet

    found = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


def _missing_bytes(data: bytes) -> int:
    """How many more bytes finish the last UTF-8 character."""
    for seen, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:
            return max(0, 2 + (byte >= 0xE0) + (byte >= 0xF0) - seen)
    return 0


def with_line_feeds(texts: Iterable[bytes]) -> Iterator[bytes]:
    """CR ends lines in a text that starts with no LF. Elsewhere a lone CR is part of its line."""
    texts = iter(texts)
    head = next(texts, b"")
    if b"\n" in head or b"\r" not in head:
        yield from chain([head], texts)
        return
    follows_return = False
    for text in chain([head], texts):
        own = text.removeprefix(b"\n") if follows_return else text
        yield own.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        follows_return = text.endswith(b"\r")


def count_lines(data: bytes) -> int:
    return native.count_bytes(data, ord("\n")) or native.count_bytes(data, ord("\r"))


class Chunk(NamedTuple):
    data: bytes
    line: int  # This is the number of its first line.
    start: int | None = None  # This is its place in the text, where that is kept.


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
            data = b"\n" if weight else b""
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
