"""As much of Thrift's compact protocol as Parquet's footers and page headers need."""

from collections.abc import Iterator
from typing import Any

from shardtool._core.errors import Malformed

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def integer(value: int) -> bytes:
    return _varint(value << 1 ^ value >> 63)


def binary(value: bytes) -> bytes:
    return _varint(len(value)) + value


def list_head(count: int, kind: int) -> bytes:
    return bytes([count << 4 | kind]) if count < 15 else bytes([0xF0 | kind]) + _varint(count)


class Reader:
    """Raises IndexError where the bytes end too soon."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def _varint(self) -> int:
        data, value = self.data, 0
        for shift in range(0, 70, 7):
            byte = data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Malformed("a number in a header is too long")

    def integer(self) -> int:
        value = self._varint()
        return value >> 1 ^ -(value & 1)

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

    def list_head(self) -> tuple[int, int]:
        byte = self.data[self.at]
        self.at += 1
        return self._varint() if byte >> 4 == 15 else byte >> 4, byte & 15

    def _items(self) -> tuple[int, int]:
        count, kind = self.list_head()
        if count > len(self.data):
            raise IndexError
        return count, _BYTE if kind in (_TRUE, _FALSE) else kind

    def skip(self, kind: int) -> None:
        if kind in _INTEGERS:
            while self.data[self.at] >= 0x80:
                self.at += 1
            self.at += 1
        elif kind == STRUCT:
            for _, inner in self.fields():
                self.skip(inner)
        elif kind == _BINARY:
            size = self._varint()
            self.at += size
        elif kind in (_LIST, _SET):
            count, inner = self._items()
            for _ in range(count):
                self.skip(inner)
        elif kind in (_BYTE, _DOUBLE):
            self.at += 1 if kind == _BYTE else 8
        elif kind not in (_TRUE, _FALSE):
            raise Malformed("a header holds an unknown kind of value")

    def items_of(self, wanted: int) -> Iterator[int]:
        """Stop at each item of one list in a struct, for the caller to read. Skip all else."""
        for number, kind in self.fields():
            if number == wanted:
                yield from range(self.list_head()[0])
            else:
                self.skip(kind)

    def struct(self) -> dict[int, Any]:
        """The values of a struct, by field number."""
        return {number: self.value(kind) for number, kind in self.fields()}

    def value(self, kind: int) -> Any:
        """None for a boolean, a byte or a double, which no caller needs."""
        if kind in _INTEGERS:
            return self.integer()
        if kind == STRUCT:
            return self.struct()
        if kind in (_LIST, _SET):
            count, inner = self._items()
            return [self.value(inner) for _ in range(count)]
        if kind == _BINARY:
            size = self._varint()
            self.at += size
            return self.data[self.at - size : self.at]
        return self.skip(kind)
