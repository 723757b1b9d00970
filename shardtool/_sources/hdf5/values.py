"""NumPy arrays, as h5py gives them, into Arrow arrays of the right values."""

import io
from functools import cache

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays
from shardtool._core.arrow import compute as pc


def to_arrow(values: np.ndarray, dtype: np.dtype) -> pa.Array:
    """Strings come as bytes. `dtype` is the dataset's own, which has h5py's notes on it."""
    return ndarrays.to_arrow(values, dtype, special=_special)


def _special(values: np.ndarray, dtype: np.dtype, depth: int) -> pa.Array | None:
    if dtype.kind in "iu" and (names := h5py.check_enum_dtype(dtype)):
        return _named(ndarrays.to_arrow(values), names)
    if dtype.kind != "O":
        return None
    if h5py.check_string_dtype(dtype):
        return pa.array(values, pa.binary())
    if (item := h5py.check_vlen_dtype(dtype)) is not None:
        is_mislabelled = not np.dtype(item).isnative and _mislabels_byte_order()
        rows = [row.view(item) for row in values] if is_mislabelled else values
        flat = np.concatenate([np.empty(0, item), *rows], dtype=item, casting="unsafe")
        items = ndarrays.to_arrow(flat, np.dtype(item), depth + 1, _special)
        return arrays.make_list(
            pa.list_(items.type), np.fromiter(map(len, values), int), items, None
        )
    if h5py.check_ref_dtype(dtype):
        raise LookupError(
            "it holds references to other objects, such as the cells of a MATLAB array"
        )
    return None


@cache
def _mislabels_byte_order() -> bool:
    """Whether this h5py gives big-endian variable-length arrays as they lie, labelled native."""
    foreign = np.dtype("i2").newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(foreign))
        probe[0] = np.ones(2, foreign)
        return bool(probe[:][0][0] != 1)


def _named(codes: pa.Array, names: dict[str, int]) -> pa.Array:
    picks = pc.index_in(codes, pa.array(names.values(), codes.type))
    return pc.coalesce(pa.array(names.keys(), pa.string()).take(picks), codes.cast(pa.string()))
