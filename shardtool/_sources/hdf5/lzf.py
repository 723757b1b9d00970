"""LZF, through the copy of liblzf in h5py, where its build exports that. ctypes frees the GIL.

liblzf copies a byte at a time, and padded tensors are mostly long runs of one byte. So each such
run is filled in here, and liblzf gets only what lies between.
"""

import ctypes
import re
from functools import cache
from typing import Any

import h5py
import numpy as np

# A token that copies the most bytes that one can, from up to 32 back, many times over.
_LONG_RUN = re.compile(rb"(\xe0\xff[\x00-\x1f])\1{100,}+")
_TOKEN, _COPIED = 3, 264  # its size, and what it stands for
_KEPT = 32  # tokens at a run's end: later ones may refer 8,192 bytes back into it


@cache
def _library_function() -> Any:
    try:
        function = ctypes.CDLL(h5py.h5z.__file__).lzf_decompress
    except (OSError, AttributeError):
        return None
    function.argtypes = [ctypes.c_char_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_uint]
    function.restype = ctypes.c_uint
    return function


def is_available() -> bool:
    return _library_function() is not None


def _into(out: np.ndarray, data: bytes) -> int:
    """The bytes written; zero where the data is damaged, or ends inside a token."""
    return _library_function()(data, len(data), out.ctypes.data, len(out)) if data else 0


def decompress(stored: Any, size: int, item: int) -> np.ndarray:
    """Short, if the data is damaged."""
    data, out, at = bytes(stored), np.empty(size, np.uint8), 0
    while run := _LONG_RUN.search(data):
        cut, distance = run.start() + _TOKEN, run[1][2] + 1
        written = _into(out[at:], data[:cut])
        skipped = (run.end() - cut) // _TOKEN - _KEPT
        start, stop = at + written, at + written + skipped * _COPIED
        pattern = out[max(at, start - distance) : start]
        if len(pattern) < distance or pattern.min() != pattern.max() or stop > size:
            break
        out[start:stop] = pattern[0]
        literal = bytes([distance - 1]) + pattern.tobytes()
        data, at = literal + data[cut + skipped * _TOKEN :], stop - distance
    return out[: at + _into(out[at:], data)]
