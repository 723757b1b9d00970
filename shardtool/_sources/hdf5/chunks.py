"""Undoing the common filters ourselves: h5py holds one lock over all its work, so on one core."""

import math
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil
from isal import isal_zlib

from shardtool._core.errors import Malformed
from shardtool._kernel import native
from shardtool._sources.hdf5.files import filters

_WORTH_IT = 32_000  # For chunks of fewer bytes, the Python around them costs more than it gains.


def _inflate(data: Any, size: int, item: int) -> bytes:
    inflater = isal_zlib.decompressobj()
    out = inflater.decompress(data, size + 1)
    return out if inflater.eof else b""


def _expand_lzf(data: Any, size: int, item: int) -> Any:
    try:
        return native.lzf_decompress(data, size)
    except native.Fault:
        return b""


def _unshuffle(data: Any, size: int, item: int) -> np.ndarray:
    planes, out = np.frombuffer(data, np.uint8).reshape(item, -1), np.empty(len(data), np.uint8)
    for position, plane in enumerate(planes):
        out[position::item] = plane
    return out


def chunk_reader(dataset: h5py.Dataset) -> Callable[[tuple[slice, ...]], np.ndarray] | None:
    """A thread-safe reader of a part of one chunk, or None where HDF5 must do it."""
    known = {
        h5py.h5z.FILTER_DEFLATE: _inflate,
        h5py.h5z.FILTER_LZF: _expand_lzf,
        h5py.h5z.FILTER_SHUFFLE: _unshuffle,
    }
    dtype, shape, used = dataset.dtype, dataset.chunks, list(filters(dataset))
    if not used or not known.keys() >= set(used) or dtype.kind not in "biuf":
        return None
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_IT or dataset.id.get_type() != h5py.h5t.py_create(dtype, logical=True):
        return None

    def read(part: tuple[slice, ...]) -> np.ndarray:
        corner = tuple(each.start - each.start % n for each, n in zip(part, shape, strict=True))
        try:
            with phil:  # This call alone does not take h5py's lock by itself.
                skipped, data = dataset.id.read_direct_chunk(corner)
        # The chunk is damaged, or was never written, and then HDF5 gives the fill value.
        except (RuntimeError, OSError):
            return dataset[part]
        for position in reversed(range(len(used))):
            if not skipped >> position & 1:
                data = known[used[position]](data, size, dtype.itemsize)
        if len(data) != size:
            raise Malformed(f"a chunk of {dataset.name} does not decompress")
        return np.frombuffer(data, dtype).reshape(shape)[relative(part, corner)]

    return read


def relative(part: tuple[slice, ...], corner: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(part, corner, strict=True))
