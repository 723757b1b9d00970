"""Protobuf's wire format, for many values at a time."""

from typing import NamedTuple

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.errors import Malformed

_FEW = 24  # messages, below which a Python loop beats the fixed cost of NumPy calls
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])  # by wire type


def varint_width(largest: int) -> int:
    return max(1, -(-largest.bit_length() // 7))


def varint(value: int, width: int = 0) -> bytes:
    width = width or varint_width(value)
    return bytes((value >> 7 * i) & 0x7F | 0x80 * (i < width - 1) for i in range(width))


def unsigned(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Integers as protobuf sees them, negative ones in 64 bits, and the widest one's bytes."""
    if values.dtype == bool or not len(values):
        return values.view(np.uint8), 1
    if values.min() < 0:
        return values.astype(np.int64, copy=False).view(np.uint64), 10
    return values, varint_width(int(values.max()))


def padded_varints(values: np.ndarray, width: int) -> np.ndarray:
    """A matrix of varints, all of one width. Parsers accept the padding."""
    matrix = np.empty((len(values), width), np.uint8)
    for position in range(width):
        matrix[:, position] = values >> 7 * position if position else values
    if width > 1:
        matrix[:, :-1] |= 0x80
    return matrix


def packed_varints(values: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shortest varints end to end, and where these edges between values fall in the bytes."""
    values, width = unsigned(values)
    if width == 1:
        return values.astype(np.uint8, copy=False), edges
    matrix = padded_varints(values, width)
    used = np.ones(matrix.shape, bool)
    sizes = np.ones(len(values), np.uint8)
    for position in range(1, width):
        used[:, position] = more = values >= 1 << 7 * position
        matrix[:, position - 1] &= more.view(np.uint8) << 7 | 0x7F
        sizes += more
    return np.compress(used.ravel(), matrix), arrays.edges_of(sizes)[edges]


def unpack_varints(data: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `packed_varints`."""
    if not len(data) or data.max() < 0x80:
        return data.astype(np.int64), edges
    if (data[edges[edges > 0] - 1] >= 0x80).any():
        raise Malformed("an integer runs past the end of its list")
    stops = np.flatnonzero(data < 0x80) + 1
    values, _ = _varints_at(data, np.concatenate(([0], stops[:-1])))
    return values, np.searchsorted(stops, edges, "right")


def _varints_at(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    byte = data.take(at, mode="clip")
    values, after = (byte & 0x7F).astype(np.int64), at + 1
    unfinished = np.flatnonzero(byte >= 0x80)
    for shift in range(7, 70, 7):
        if not len(unfinished):
            break
        byte = data.take(after[unfinished], mode="clip")
        values[unfinished] |= (byte & 0x7F).astype(np.int64) << shift
        after[unfinished] += 1
        unfinished = unfinished[byte >= 0x80]
    if len(unfinished):
        raise Malformed("an integer is longer than ten bytes")
    return values, after


class Fields(NamedTuple):
    """Fields of many messages, in the order of their bytes."""

    message: np.ndarray
    tag: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def where(self, chosen: np.ndarray) -> "Fields":
        return Fields(*(column[chosen] for column in self))


def fields(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Fields:
    """Walk all messages in step: the first field of each, then the second, and so on."""
    messages = np.flatnonzero(starts < stops)
    at, ends = (
        (starts, stops) if len(messages) == len(starts) else (starts[messages], stops[messages])
    )
    steps = []
    while len(messages) > _FEW:
        step = Fields(messages, *_next_fields(data, at, ends))
        steps.append(step)
        more = step.stop < ends
        at = step.stop
        if not more.all():
            messages, at, ends = messages[more], at[more], ends[more]
    if len(messages) or not steps:
        steps.append(_remaining_fields(data, messages, at, ends))
    if len(steps) == 1:
        return steps[0]
    if not len(messages) and len(steps[-1].message) == len(steps[0].message):  # all alike
        return Fields(*(np.stack(column, axis=1).ravel() for column in zip(*steps, strict=True)))
    merged = Fields(*map(np.concatenate, zip(*steps, strict=True)))
    return merged.where(np.argsort(merged.start, kind="stable"))


def _next_fields(data: np.ndarray, at: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    tag = data[at]
    wire_type = tag & 7
    if (wire_type == 2).all():
        size, start = _varints_at(data, at + 1)
    else:
        size, start = _FIXED_SIZES[wire_type], at + 1
        counted = np.flatnonzero(wire_type == 2)
        size[counted], start[counted] = _varints_at(data, start[counted])
        bare = np.flatnonzero(wire_type == 0)
        size[bare] = _varints_at(data, start[bare])[1] - start[bare]
    if size.min() < 0 or (size > ends - start).any() or tag.max() >= 0x80:
        raise Malformed("a field runs past the end of its message")
    return tag, start, start + size


def _remaining_fields(
    data: np.ndarray, messages: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> Fields:
    view, found = data.data, []
    for message, at, end in zip(messages.tolist(), starts.tolist(), ends.tolist(), strict=True):
        while at < end:
            tag, start = view[at], at + 1
            if tag & 7 in (0, 2):
                value, after = _varint_at(view, start, end)
                start, size = (after, value) if tag & 7 else (start, after - start)
            else:
                size = int(_FIXED_SIZES[tag & 7])
            at = start + size
            if size < 0 or at > end or tag >= 0x80:
                raise Malformed("a field runs past the end of its message")
            found.append((message, tag, start, at))
    return Fields(*np.array(found, np.int64).reshape(-1, 4).T)


def _varint_at(view: memoryview, at: int, end: int) -> tuple[int, int]:
    value = 0
    for position in range(at, min(at + 10, end)):
        value |= (view[position] & 0x7F) << 7 * (position - at)
        if view[position] < 0x80:
            return value, position + 1
    raise Malformed("an integer runs past the end of its message")
