"""As much of Thrift's compact protocol as Parquet's footers and page headers need."""

from collections.abc import Iterator, Sequence
from typing import Any

from shardtool._core.errors import Malformed
from shardtool._formats.varints import varint, with_length
from shardtool._kernel import native

_INTEGER, _BINARY, STRUCT = 6, 8, 12
STOP = b"\0"  # This byte ends a struct.


def integer(value: int) -> bytes:
    return varint(value << 1 ^ value >> 63)


def list_head(count: int, kind: int) -> bytes:
    return bytes([count << 4 | kind]) if count < 15 else bytes([0xF0 | kind]) + varint(count)


def field_head(step: int, kind: int) -> bytes:
    """For a field whose number is at most 15 more than that of the one before."""
    return bytes([step << 4 | kind])


def list_of_texts(texts: Sequence[bytes]) -> bytes:
    return list_head(len(texts), _BINARY) + b"".join(map(with_length, texts))


def struct_of_texts(*texts: bytes) -> bytes:
    return b"".join(field_head(1, _BINARY) + with_length(text) for text in texts) + STOP


class Reader:
    """Raises IndexError where the bytes end too soon."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def _read(self, kind: int, keep: bool) -> Any:
        try:
            value, self.at = native.thrift_read(self.data, self.at, kind, keep)
        except native.Fault as fault:
            if fault.args[0] == "cut short":
                raise IndexError("a header is cut short") from None
            raise Malformed("a header holds a value that Thrift does not allow") from None
        return value

    def integer(self) -> int:
        return self._read(_INTEGER, True)

    def struct(self) -> dict[int, Any]:
        """The values of a struct, by field number."""
        return self._read(STRUCT, True)

    def skip(self, kind: int) -> None:
        self._read(kind, False)

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and kind of each field of a struct. The caller reads or skips its value."""
        number = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            if not byte:
                return
            number = number + (byte >> 4) if byte >> 4 else self.integer()
            yield number, byte & 15

    def list_length(self) -> int:
        byte = self.data[self.at]
        self.at += 1
        if byte >> 4 < 15:
            return byte >> 4
        folded = self.integer()  # A length has no sign, so the folding of one is undone.
        return folded << 1 ^ folded >> 63

    def items_of(self, wanted: int) -> Iterator[int]:
        """Stop at each item of one list in a struct, for the caller to read. Skip all else."""
        for number, kind in self.fields():
            if number == wanted:
                yield from range(self.list_length())
            else:
                self.skip(kind)
