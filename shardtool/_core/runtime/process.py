"""Settings for a process that is ours alone, and a watch on what its allocators hold back."""

import ctypes
import gc
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_STATM = "/proc/self/statm"


def _has_jemalloc() -> bool:
    """Arrow picks its allocator as it is imported, so its header is read to tell what it has."""
    package = importlib.util.find_spec("pyarrow")
    folders = package.submodule_search_locations if package else None
    for folder in (*(folders or ()), sys.prefix):  # Conda keeps headers in the second.
        with suppress(OSError), open(f"{folder}/include/arrow/util/config.h", "rb") as header:
            return b"#define ARROW_JEMALLOC\n" in header.read()
    return False


# Read when NumPy and pyarrow are imported.
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # No matrices are multiplied.
    "NUMPY_MADVISE_HUGEPAGE": "0",  # Huge pages cost more to clear than they save.
    "TOKENIZERS_PARALLELISM": "false",  # Our own threads call it, as many as --workers says.
}
if sys.platform == "linux" and _has_jemalloc():
    # One arena for all threads, so that what one frees the next can use. With Arrow's default
    # allocator, or with glibc's aligned blocks, the peak is up to twice what is alive.
    ENVIRONMENT["ARROW_DEFAULT_MEMORY_POOL"] = "jemalloc"
    ENVIRONMENT["JE_ARROW_MALLOC_CONF"] = (
        "narenas:1,oversize_threshold:0,dirty_decay_ms:5000,muzzy_decay_ms:0,"
        "background_thread:false"
    )


class _NoPandas:
    """pyarrow imports pandas where it can, for 0.3 s and 50 MB, only to test for its types."""

    def find_spec(self, name: str, *others: Any) -> None:
        if name == "pandas" and "ray" not in sys.modules:
            raise ModuleNotFoundError("shardtool does not use pandas", name=name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """It cannot be imported meanwhile, unless it has been."""
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def tune_process() -> None:
    """Call before NumPy or pyarrow is imported, and before any thread starts."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(50_000)  # The imports alone would set off hundreds of collections.
    sys.meta_path.insert(0, _NoPandas())
    # When a server hangs up, aiohttp leaves tracebacks here beside the error that we report.
    logging.getLogger("asyncio").addHandler(logging.NullHandler())
    # A thread that returns from Arrow or NumPy waits this long for the GIL; 5 ms by default.
    sys.setswitchinterval(0.0002)
    with suppress(OSError, AttributeError):
        _glibc().mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def set_heaps(tokenizes: bool) -> None:
    """Call before any thread starts.

    Python and NumPy share one heap, which is kept between blocks to save page faults. But threads
    that tokenise would mostly wait for its lock, so they get small heaps of their own.
    """
    heaps, kept = (64, 2 << 20) if tokenizes else (1, 32 << 20)
    with suppress(OSError, AttributeError):
        _glibc().mallopt(_M_ARENA_MAX, heaps)
        _glibc().mallopt(_M_TRIM_THRESHOLD, kept)


@cache
def _glibc() -> ctypes.CDLL:
    return ctypes.CDLL("libc.so.6")


def _resident(statm: BinaryIO) -> int:
    """In one system call, since each hands the GIL over."""
    return int(os.pread(statm.fileno(), 256, 0).split()[1]) * os.sysconf("SC_PAGE_SIZE")


@cache
def _size_at_rest() -> int:
    """Before the first task."""
    with open(_STATM, "rb") as statm:
        return _resident(statm)


@contextmanager
def returning_freed_memory(allowed_growth: int) -> Iterator[None]:
    """Past this growth, have the allocators hand back what they keep for reuse."""
    import pyarrow as pa

    done = threading.Event()

    def watch() -> None:
        # It ends at once on anything but Linux with glibc.
        with suppress(OSError, AttributeError), open(_STATM, "rb") as statm:
            limit, trim = _size_at_rest() + allowed_growth, _glibc().malloc_trim
            while not done.wait(0.01):
                if _resident(statm) > limit:
                    pa.default_memory_pool().release_unused()
                    trim(0)
                    done.wait(0.03)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
