"""Strings that share prefixes (DELTA_BYTE_ARRAY), of which a small page can hold gigabytes.

The values of such a page start with the length of each prefix, in DELTA_BINARY_PACKED: a header,
and then blocks of differences. A block gives its least difference, and packs what each of the
others adds to that, in miniblocks that have a width in bits each.
"""

from typing import Any

import numpy as np

_VALUES_AT_ONCE = 1 << 16
_WIDEST = 32  # This is in bits.


class _Cursor:
    def __init__(self, data: Any) -> None:
        self.data, self.at = data, 0

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def signed(self) -> int:
        """As the 32 bits that a length has, in which differences wrap around."""
        folded = self.unsigned()
        return (folded >> 1 ^ -(folded & 1)) & 0xFFFFFFFF


def longest_prefix(values: Any, most_values: int) -> int:
    """`values` is a page past its levels, which holds no more than `most_values`.

    Raises ValueError.
    """
    try:
        return _longest(_Cursor(values), most_values)
    except (IndexError, ZeroDivisionError):
        raise ValueError("a page's prefix lengths are damaged") from None


def _longest(cursor: _Cursor, most_values: int) -> int:
    block, miniblocks, count = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
    each, left = block // miniblocks, min(count, most_values) - 1
    longest = last = cursor.signed() if count else 0
    if each % 8 or not 0 < block <= _VALUES_AT_ONCE:
        raise ValueError("a block has an unlikely size")
    while left > 0:
        least, starts, widths = [], [], []
        for _ in range(-(-min(left, _VALUES_AT_ONCE) // block)):
            least.append(cursor.signed())
            widths.append(own := cursor.data[cursor.at : cursor.at + miniblocks])
            starts.append(cursor.at + miniblocks)
            cursor.at += miniblocks + sum(own) * each // 8
        bits = np.frombuffer(b"".join(widths), np.uint8).reshape(len(least), miniblocks)
        extras = _unpacked(cursor.data, np.array(starts), bits.astype(np.int64), each)
        steps = (extras + np.array(least, np.uint32)[:, None]).reshape(-1)[:left]
        lengths = steps.cumsum(dtype=np.uint32) + np.uint32(last)
        longest, last, left = max(longest, int(lengths.max())), int(lengths[-1]), left - len(steps)
    return longest


def _unpacked(data: Any, starts: np.ndarray, widths: np.ndarray, each: int) -> np.ndarray:
    """A row for each block. The miniblocks past the last value are absent, and give any number."""
    firsts = 8 * starts[:, None] + (widths.cumsum(axis=1) - widths) * each
    bits = firsts[:, :, None] + widths[:, :, None] * np.arange(each)
    # This view has the eight bytes that start at each byte. Few pages end so soon as to need more.
    if len(data) < (bits[-1, -1, -1] >> 3) + 8:
        data = bytes(data) + bytes(8)
    words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
    masks = (1 << np.minimum(widths, _WIDEST)) - 1
    found = words[np.minimum(bits >> 3, len(words) - 1)] >> (bits & 7) & masks[:, :, None]
    return found.astype(np.uint32).reshape(len(starts), -1)
