"""Settings for a process that is ours alone. Call before NumPy or pyarrow is imported."""

import ctypes
import os
import sys
from contextlib import suppress
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class _NoPandas:
    """pyarrow imports pandas if it is installed, for 0.3 s and 50 MB, only to test for its types."""

    def find_spec(self, name: str, *others: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("shardtool does not use pandas", name=name)


def tune_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrices are multiplied
    sys.meta_path.insert(0, _NoPandas())
    # A thread that returns from Arrow or NumPy waits this long for the GIL; 5 ms by default.
    sys.setswitchinterval(0.0002)
    # One heap for Python, NumPy and Arrow, shared by all threads and kept between blocks: what one
    # frees the next can use, with no page faults, and the peak stays near what is really alive.
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 48 << 20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
