"""NumPy arrays as Arrow arrays of the right values."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.schema import is_number
from shardtool._core.arrow.typetext import MAX_DEPTH

# Converts flat values whose type has a library's own notes, and gives None for all others.
Special = Callable[[np.ndarray, np.dtype, int], pa.Array | None]


def to_arrow(
    values: np.ndarray,
    dtype: np.dtype | None = None,
    depth: int = 0,
    special: Special = lambda *_: None,
) -> pa.Array:
    """A value for each row. Raises LookupError for what has no Arrow type.

    `dtype` is the one to go by, where NumPy has dropped the notes on it.
    """
    dtype, rows, shape = (
        (values.dtype if dtype is None else dtype).base,
        len(values),
        values.shape[1:],
    )
    if depth + len(shape) >= MAX_DEPTH:
        raise LookupError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if dtype.kind == "c" and shape:
        dtype = np.dtype(f"f{dtype.itemsize // 2}")
        values, shape = np.stack([values.real, values.imag], axis=-1), (*shape, 2)
    items = _items(values.reshape(-1), dtype, depth, special)
    if shape and math.prod(shape) and (is_number(items.type) or items.type == pa.bool_()):
        kind = pa.fixed_shape_tensor(items.type, shape)
        storage = pa.Array.from_buffers(kind.storage_type, rows, [None], children=[items])
        return kind.wrap_array(storage)
    for axis in reversed(range(len(shape))):
        sizes = np.full(rows * math.prod(shape[:axis]), shape[axis])
        items = arrays.make_list(pa.list_(items.type, shape[axis] or -1), sizes, items, None)
    return items


def _items(values: np.ndarray, dtype: np.dtype, depth: int, special: Special) -> pa.Array:
    if (found := special(values, dtype, depth)) is not None:
        return found
    if dtype.names:
        children = [to_arrow(values[n], dtype[n], depth + 1, special) for n in dtype.names]
        return pa.StructArray.from_arrays(children, list(dtype.names))
    if dtype.kind == "c":
        part = np.dtype(f"f{dtype.itemsize // 2}")
        children = [_items(each, part, depth, special) for each in (values.real, values.imag)]
        return pa.StructArray.from_arrays(children, ["real", "imag"])
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return arrays.from_numbers(values, pa.from_numpy_dtype(dtype.newbyteorder("=")), None)
    if dtype.kind in "Mm":
        return pa.array(values.astype(in_arrow_units(dtype)))
    if dtype.kind in "SV":
        return _fixed_bytes(values, strip=dtype.kind == "S")
    if dtype.kind in "UT":
        return pa.array(values.tolist(), pa.string())
    raise LookupError(f"its type {dtype} has no exact counterpart")


def in_arrow_units(dtype: np.dtype) -> np.dtype:
    unit = np.datetime_data(dtype)[0]
    if unit in ("s", "ms", "us", "ns"):
        return np.dtype(f"{dtype.kind}8[{unit}]")
    if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return np.dtype("M8[D]")
    if unit in ("W", "D", "h", "m"):
        return np.dtype(f"{dtype.kind}8[s]")
    raise LookupError(f"its type {dtype} has no exact counterpart")


def _fixed_bytes(values: np.ndarray, strip: bool) -> pa.Array:
    """pyarrow would cut each at its first NUL. Only those at the end are padding."""
    data, width = np.ascontiguousarray(values).view(np.uint8), values.itemsize
    if not strip:
        return pa.Array.from_buffers(pa.binary(width), len(values), [None, pa.py_buffer(data)])
    if width and data[width - 1 :: width].all():  # No value is padded.
        return arrays.matrix_rows(data.reshape(-1, width))
    starts = np.arange(len(values)) * width
    return arrays.cut_out(data, starts, starts + np.strings.str_len(values))


def as_lists(items: pa.Array, shapes: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Lists in lists, from the items of arrays that have a row of `shapes` each."""
    for axis in reversed(range(shapes.shape[1])):
        sizes = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        items = arrays.make_list(pa.list_(items.type), sizes, items, None if axis else valid)
    return items
