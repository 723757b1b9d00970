"""How a CSV file separates and quotes its fields, as patterns that all the other steps share."""

import re
from functools import cached_property

from shardtool._core.classes import frozen
from shardtool._sources.csv.separators import STAND_IN


@frozen
class Dialect:
    delimiter: bytes = b","
    quote: bytes = b'"'  # It is empty where quotes are ordinary characters.
    backslash: bool = False  # \" stands for a quote inside quotes
    padded: bool = False  # If so, spaces around a delimiter belong to no field.

    @property
    def is_often_unquoted(self) -> bool:
        """Files of sentences with such separators often have no quoting at all."""
        return self.delimiter in (b"\t", STAND_IN)

    def is_standard_in(self, data: bytes) -> bool:
        """Whether RFC 4180's rules for quotes are enough for this text."""
        return not (self.quote and (self.backslash or self.padded) and self.quote in data)

    @property
    def codes(self) -> tuple[int, int]:
        """The delimiter and the quote, as the kernel takes them."""
        return self.delimiter[0], self.quote[0] if self.quote else -1

    @cached_property
    def _inside_quotes(self) -> bytes:
        q = self.quote
        return (
            rb"(?:[^%b\\]++|\\(?s:.)|%b)*+" % (q, q + q)
            if self.backslash
            else rb"(?:[^%b]++|%b)*+" % (q, q + q)
        )

    @cached_property
    def _separator(self) -> bytes:
        return re.escape(self.delimiter)

    @cached_property
    def _field(self) -> bytes:
        bare = rb"[^%b\r\n]*+" % self._separator
        if not self.quote:
            return bare
        q, space = self.quote, (b" *+" if self.padded else b"")
        return rb"(?:%b%b%b%b%b|(?!%b%b)%b)" % (
            space,
            q,
            self._inside_quotes,
            q,
            space,
            space,
            q,
            bare,
        )

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        """One record, in group 1, and its line end."""
        return re.compile(
            rb"(%b(?:%b%b)*+)(?:\r\n|\n|\r)" % (self._field, self._separator, self._field)
        )

    @cached_property
    def records(self) -> re.Pattern[bytes]:
        return re.compile(
            rb"(?:%b(?:%b%b)*+[\r\n])*+" % (self._field, self._separator, self._field)
        )

    @cached_property
    def unfinished(self) -> re.Pattern[bytes]:
        """A record that more bytes could still complete."""
        last = self._field
        if self.quote:
            last = rb"(?:%b%b%b\\?\Z|%b)" % (
                (b" *+" if self.padded else b""),
                self.quote,
                self._inside_quotes,
                last,
            )
        return re.compile(rb"(?:%b%b)*+%b\Z" % (self._field, self._separator, last))

    @cached_property
    def _field_and_separator(self) -> re.Pattern[bytes]:
        return re.compile(rb"(%b)%b" % (self._field, self._separator))

    def raw_fields(self, record: bytes) -> list[bytes]:
        if not self.quote or self.quote not in record:
            return record.split(self.delimiter)
        return self._field_and_separator.findall(record + self.delimiter)

    def standard(self, field: bytes) -> bytes:
        """A raw field as RFC 4180 would have it."""
        field = field.strip(b" ") if self.padded else field
        if self.backslash and field.startswith(self.quote):
            escapes = {b"\\" + self.quote: self.quote * 2, b"\\\\": b"\\"}
            return re.sub(rb"\\.", lambda found: escapes.get(found[0], found[0]), field)
        return field

    def cells(self, record: bytes) -> list[str]:
        if not self.padded and not (self.quote and self.quote in record):
            return record.decode().split(self.delimiter.decode())
        q, fields = self.quote, map(self.standard, self.raw_fields(record))
        return [
            (f[1:-1].replace(q + q, q) if q and f.startswith(q) else f).decode() for f in fields
        ]
