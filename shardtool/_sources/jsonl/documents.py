"""Objects out of JSON that is not one to a line: an array, or objects that span or share lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import DataError
from shardtool._core.runtime.context import Context

HEAD = 1 << 16
_START = re.compile(
    rb"""\s*(?:
        \[ \s* (?: [{\]] | \Z )  |  \[ [ \r]* \n  # an array
      | \{ [ \r]* \n  |  \{ [^\n]* [{\[,] [ \r]* \n (?! \{ )  # an object with more lines to come
      | \{ [^\n]* \} [ \t]* \{ " [^\n]* \Z  # a long line of objects
    )""",
    re.VERBOSE,
)
# What may stand around the objects, each of which is "{" here. The group is an open array.
_OUTLINE = re.compile(rb"(?:\{|\[(?:\{(?:,\{)*+)?\])*+(\[(?:\{,)*+\{?)?")
_LONE_QUOTES = ((b"\\\\", b"__"), (b'\\"', b"__"))
_MARKS = np.zeros(256, bool)
_MARKS[list(b'"{}\n')] = True


class Objects(NamedTuple):
    data: bytes
    line: int  # The first object starts on this line.
    starts: np.ndarray
    stops: np.ndarray
    lines: np.ndarray

    def texts(self) -> pa.Array:
        """Each on one line."""
        flat = self.data.replace(b"\n", b" ").replace(b"\r", b" ")
        return arrays.cut_out(flat, self.starts, self.stops)


def is_document(head: bytes) -> bool:
    return bool(_START.match(head[:HEAD]))


def object_chunks(
    texts: Iterable[bytes], name: str, context: Context, weigh: Callable[[bytes], int]
) -> Iterator[Objects]:
    splitter, tried, dropped, where = _Splitter(name), 0, 0, ""
    for text in chain(texts, [b""]):
        splitter.rest += text
        # Or a huge object would be scanned over and over.
        if (
            text
            and len(splitter.rest) < 1.5 * tried
            and context.has_room_to_parse(2 * weigh(splitter.rest))
        ):
            continue
        where = where if dropped else f"{name}: the object in line {splitter.line:,}"
        for objects in splitter.take():
            first = objects.data[objects.starts[0] : objects.stops[0]]
            fits = context.can_parse(dropped + weigh(first), where)
            if len(objects.starts) > (not fits):
                yield (
                    objects if fits else Objects(*objects[:2], *(each[1:] for each in objects[2:]))
                )
            dropped, where = 0, f"{name}: the object in line {splitter.line:,}"
        if not context.can_parse(dropped + weigh(splitter.rest), where):
            dropped += weigh(splitter.rest)
            splitter.drop_rest()
        tried = len(splitter.rest)
    if splitter.rest or splitter.open_array:
        what = "the object that starts here" if splitter.rest else "the array"
        raise splitter.error(0, f"{what} is never closed, as if the file were cut short")


class _Splitter:
    def __init__(self, name: str) -> None:
        self._name = name
        self.rest, self.line = b"", 1  # The rest begins where an unfinished object does.
        # This opens as many objects as the rest does, and a string if the rest does.
        self._stand_in = b""
        self.open_array = b""  # This is the end of the outline of an array that is still open.

    def take(self) -> Iterator[Objects]:
        data = plain = self.rest
        for escape, blank in _LONE_QUOTES if b"\\" in data else ():
            plain = plain.replace(escape, blank)
        codes = np.frombuffer(plain, np.uint8)
        places = np.flatnonzero(_MARKS[codes])
        marks = codes[places]
        in_text = np.logical_xor.accumulate(marks == ord('"'))
        feeds = places[marks == ord("\n")]
        if len(broken := places[in_text & (marks == ord("\n"))]):
            raise self.error(int(broken[0]), "a string is not closed on its line")
        steps = ((marks == ord("{")).view(np.int8) - (marks == ord("}"))) * ~in_text
        places, steps = places[steps != 0], steps[steps != 0]
        depths = np.cumsum(steps)
        if (depths < 0).any():
            raise self.error(int(places[(depths < 0).argmax()]), "a brace closes nothing")
        if len(depths):
            self._stand_in = (
                b"{" * depths[-1]
                + b'"' * int(in_text[-1])
                + (b"\\" if plain.endswith(b"\\") else b"")
            )
        starts, stops = places[(depths == 1) & (steps > 0)], places[depths == 0] + 1
        end = int(starts[-1]) if len(starts) > len(stops) else len(data)
        self._check_outline(np.append(0, stops), np.append(starts[: len(stops)] + 1, end))
        if len(stops):
            starts = starts[: len(stops)]
            lines = self.line + feeds.searchsorted(starts)
            yield Objects(data[: stops[-1]], int(lines[0]), starts, stops, lines)
        self.rest, self.line = data[end:], self.line + int(feeds.searchsorted(end))

    def drop_rest(self) -> None:
        self.rest, self.line = self._stand_in, self.line + self.rest.count(b"\n")

    def _check_outline(self, starts: np.ndarray, stops: np.ndarray) -> None:
        between = arrays.content(arrays.cut_out(self.rest, starts, stops)).tobytes()
        outline = self.open_array + between.translate(None, b" \t\r\n")
        found = _OUTLINE.match(outline)
        assert found
        if found.end() < len(outline):
            passed = outline.count(b"{", len(self.open_array), found.end())
            gap = self.rest[starts[passed] : stops[passed]]
            at = int(starts[passed]) + len(gap) - len(gap.lstrip(b" \t\r\n,[]"))
            shown = outline[found.end() :][:20].decode(errors="ignore")
            raise self.error(
                at, f"found {shown!r} where an object, or a comma in an array, should be"
            )
        self.open_array = re.sub(rb"(\{,)+(?=\{)", b"", found[1] or b"")

    def error(self, at: int, problem: str) -> DataError:
        line = self.line + self.rest.count(b"\n", 0, at)
        return DataError(f"{self._name}, line {line:,}: bad JSON: {problem}.")
