"""The files of a folder that become other values than bytes: captions, and arrays."""

import codecs
import io
import math

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import BadValue
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage import Place
from shardtool._rows.references import threads_for
from shardtool._sources.discovery.listing import Column
from shardtool._sources.discovery.partners import ARRAY, TEXT

_HEADER_BYTES = 4096
_MOST_HEADERS = 1000


def _header(data: bytes) -> tuple[tuple[int, ...], str, np.dtype, int]:
    """The shape, order and type of a .npy file's numbers, and where they start."""
    stream, npy = io.BytesIO(data), np.lib.format
    is_first = npy.read_magic(stream)[0] == 1
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    if dtype.kind not in "biuf":  # An array of objects is a pickle.
        raise ValueError("not an array of numbers")
    return shape, "F" if is_fortran else "C", dtype, stream.tell()


def _tensor(dtype: np.dtype, shape: tuple[int, ...]) -> pa.DataType:
    kind = pa.from_numpy_dtype(dtype.newbyteorder("="))
    return pa.fixed_shape_tensor(kind, shape) if shape else kind


def type_of(column: Column, root: Place) -> pa.DataType:
    """Arrays are tensors, or lists of them if their lengths differ. Any others stay bytes.

    One file of each size is looked at. The others are checked as they are read.
    """
    if column.kind != ARRAY:
        return pa.string() if column.kind == TEXT else pa.binary()
    files = column.files.drop_null()
    firsts = np.unique(arrays.numbers(files["size"]), return_index=True)[1]
    paths = files["path"].take(firsts[:: len(firsts) // _MOST_HEADERS + 1]).to_pylist()
    heads = list(
        ordered_map(
            lambda path: (root / path).read_range(0, _HEADER_BYTES), paths, threads_for([root])
        )
    )
    try:
        found = {(dtype, shape) for shape, _, dtype, _ in map(_header, heads)}
        if len(found) == 1:
            return _tensor(*found.pop())
        (item,) = {_tensor(dtype, shape[1:]) if shape else None for dtype, shape in found}
        return pa.list_(item)
    except Exception:  # NumPy raises nearly anything on a damaged header.
        return pa.binary()


def decoded(data: pa.Array, kind: pa.DataType, encoding: str | None) -> pa.Array:
    """Raises BadValue, whose problem is the rest of a sentence that starts with the file."""
    if kind == pa.binary():
        return data
    files = list(enumerate(data.to_pylist()))
    if kind == pa.string():
        return pa.array([None if d is None else _text(d, row, encoding) for row, d in files], kind)
    is_list = pa.types.is_list(kind)
    item = kind.value_type if is_list else kind
    present = [(row, each) for row, each in files if each is not None]
    found = [_array(each, row, item, is_list) for row, each in present]
    is_tensor = hasattr(item, "shape")
    values = np.concatenate([each.ravel() for each in found] or [np.empty(0)])
    column = arrays.from_numbers(values, item.value_type if is_tensor else item, None)
    lengths = np.array([len(each) if is_list else 1 for each in found], np.int64)
    if is_tensor:
        sizes = np.full(lengths.sum(), math.prod(item.shape))
        column = arrays.make_list(item, sizes, column, None)
    if is_list:
        column = arrays.make_list(kind, lengths, column, None)
    return arrays.spread(column, np.array([row for row, _ in present], np.int64), len(data))


def _text(data: bytes, row: int, encoding: str | None) -> str:
    """Without the line end that editors put after the last line."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else encoding or "UTF-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeError:
        raise BadValue(row, "", f"is not {encoding}. Name its encoding with --encoding.") from None


def _array(data: bytes, row: int, item: pa.DataType, is_list: bool) -> np.ndarray:
    try:
        shape, order, dtype, start = _header(data)
        values = np.frombuffer(data, dtype, offset=start).reshape(shape, order=order)  # type: ignore[call-overload]
        is_alike = _tensor(dtype, shape[1:] if is_list else shape) == item and (
            shape or not is_list
        )
    except Exception:  # NumPy raises nearly anything on a damaged header.
        is_alike = False
    if not is_alike:
        problem = (
            "is damaged, or differs from the other arrays in shape or type. "
            "--input-format files keeps each file as bytes."
        )
        raise BadValue(row, "", problem)
    return values
