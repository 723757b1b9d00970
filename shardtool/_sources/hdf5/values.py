"""NumPy arrays, as h5py gives them, into Arrow arrays of the right values."""

import io
import math
from functools import cache

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.typetext import MAX_DEPTH


def to_arrow(values: np.ndarray, dtype: np.dtype, depth: int = 0) -> pa.Array:
    """A value for each row. Strings come as bytes. Raises LookupError for what has no Arrow type.

    `dtype` is the dataset's own, because NumPy drops h5py's notes on enums and strings in places.
    """
    dtype, rows, shape = dtype.base, len(values), values.shape[1:]
    if depth + len(shape) >= MAX_DEPTH:
        raise LookupError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if dtype.kind == "c" and shape:
        dtype = np.dtype(f"f{dtype.itemsize // 2}")
        values, shape = np.stack([values.real, values.imag], axis=-1), (*shape, 2)
    items = _items(values.reshape(-1), dtype, depth)
    if shape and math.prod(shape) and dtype.kind in "biuf" and not _enum_names(dtype):
        kind = pa.fixed_shape_tensor(items.type, shape)
        return arrays.make_list(kind, np.full(rows, math.prod(shape)), items, None)
    for axis in reversed(range(len(shape))):
        sizes = np.full(rows * math.prod(shape[:axis]), shape[axis])
        items = arrays.make_list(pa.list_(items.type, shape[axis] or -1), sizes, items, None)
    return items


def _enum_names(dtype: np.dtype) -> dict[str, int] | None:
    return h5py.check_enum_dtype(dtype) if dtype.kind in "iu" else None


def _items(values: np.ndarray, dtype: np.dtype, depth: int) -> pa.Array:
    if dtype.names:
        children = [to_arrow(values[name], dtype[name], depth + 1) for name in dtype.names]
        return pa.StructArray.from_arrays(children, list(dtype.names))
    if dtype.kind == "c":
        part = np.dtype(f"f{dtype.itemsize // 2}")
        children = [_items(each, part, depth) for each in (values.real, values.imag)]
        return pa.StructArray.from_arrays(children, ["real", "imag"])
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        numbers = arrays.from_numbers(values, pa.from_numpy_dtype(dtype.newbyteorder("=")), None)
        names = _enum_names(dtype)
        return _named(numbers, names) if names else numbers
    if dtype.kind in "Mm":
        return pa.array(values.astype(dtype.newbyteorder("=")))
    if dtype.kind in "SV":
        return _fixed_bytes(values, strip=dtype.kind == "S")
    if h5py.check_string_dtype(dtype):
        return pa.array(values, pa.binary())
    if (item := h5py.check_vlen_dtype(dtype)) is not None:
        is_mislabelled = not np.dtype(item).isnative and _mislabels_byte_order()
        rows = [row.view(item) for row in values] if is_mislabelled else values
        flat = np.concatenate([np.empty(0, item), *rows], dtype=item, casting="unsafe")
        items = _items(flat, np.dtype(item), depth + 1)
        return arrays.make_list(
            pa.list_(items.type), np.fromiter(map(len, values), int), items, None
        )
    if h5py.check_ref_dtype(dtype):
        raise LookupError(
            "it holds references to other objects, such as the cells of a MATLAB array"
        )
    raise LookupError(f"its type {dtype} has no exact counterpart")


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


def _fixed_bytes(values: np.ndarray, strip: bool) -> pa.Array:
    """pyarrow would cut each at its first NUL. Only those at the end are padding."""
    data, width = np.ascontiguousarray(values).view(np.uint8), values.itemsize
    if not strip:
        return pa.Array.from_buffers(pa.binary(width), len(values), [None, pa.py_buffer(data)])
    starts = np.arange(len(values)) * width
    return arrays.cut_out(data, starts, starts + np.strings.str_len(values))
