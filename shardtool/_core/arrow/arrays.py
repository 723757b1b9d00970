"""Arrow arrays as NumPy buffers and back, so that encoders never loop over values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import is_tensor, item_type

_NOTHING = pa.py_buffer(b"")


def validity(array: pa.Array) -> np.ndarray | None:
    """Which values are not null; None where all are."""
    if not array.null_count:
        return None
    if (bits := array.buffers()[0]) is None:  # The null type has no such buffer.
        return array.is_valid().to_numpy(zero_copy_only=False)
    return _unpacked(bits, array)


def _unpacked(bits: pa.Buffer, array: pa.Array) -> np.ndarray:
    start, skip = divmod(array.offset, 8)
    packed = np.frombuffer(bits, np.uint8, offset=start)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def bitmap(valid: np.ndarray | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def numpy_type(kind: pa.DataType) -> np.dtype:
    """How a fixed-width type is stored: times and dates as integers."""
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    code = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"<{code}{kind.bit_width // 8}")


def numbers(array: pa.Array) -> np.ndarray:
    """The stored numbers, with zero for a null, whose slot may hold anything."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int8)
    dtype = numpy_type(array.type)
    if not len(array):
        return np.empty(0, dtype)
    if pa.types.is_boolean(array.type):
        flags, valid = _unpacked(array.buffers()[1], array), validity(array)
        return flags if valid is None else flags & valid
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    valid, bits = validity(array), f"u{dtype.itemsize}"
    return values if valid is None else (values.view(bits) * valid).view(dtype)


def from_numbers(values: np.ndarray, kind: pa.DataType, valid: np.ndarray | None) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(len(values))
    stored = np.ascontiguousarray(values, numpy_type(kind))
    data = bitmap(stored) if pa.types.is_boolean(kind) else pa.py_buffer(stored)
    return pa.Array.from_buffers(kind, len(values), [bitmap(valid), data])


def offsets(array: pa.Array) -> np.ndarray:
    """Where each value of a binary or string array starts in its buffer, and the last one ends."""
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def lengths(array: pa.Array) -> np.ndarray:
    edges, valid = offsets(array), validity(array)
    sizes = edges[1:] - edges[:-1]
    return sizes if valid is None else sizes * valid


def content(array: pa.Array) -> np.ndarray:
    """The bytes of all values of a binary or string array, end to end."""
    edges = offsets(array)
    return np.frombuffer(array.buffers()[2] or _NOTHING, np.uint8)[edges[0] : edges[-1]]


def edges_of(sizes: np.ndarray) -> np.ndarray:
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def cuts_of(edges: np.ndarray, size: int) -> np.ndarray:
    """Where to cut items with these edges into runs of about this size, with both ends."""
    cuts = np.append(edges.searchsorted(np.arange(0, edges[-1], size)), len(edges) - 1)
    return cuts[np.diff(cuts, prepend=-1) > 0]  # np.unique would import numpy.ma.


def binary(edges: np.ndarray, data: Any, valid: np.ndarray | None = None) -> pa.Array:
    if edges[-1] >= 2**31:
        raise OverflowError("more than 2 GB in one batch")
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data).reshape(-1)
    buffers = [bitmap(valid), pa.py_buffer(np.ascontiguousarray(edges, np.int32))]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, [*buffers, pa.py_buffer(data)])


def matrix_rows(matrix: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Each row of a byte matrix as one binary value."""
    return binary(np.arange(len(matrix) + 1) * matrix.shape[1], matrix, valid)


def as_binary(array: pa.Array) -> pa.Array:
    return array.view(pa.binary()) if pa.types.is_string(array.type) else array.cast(pa.binary())


def cut_out(data: Any, starts: np.ndarray, stops: np.ndarray) -> pa.Array:
    """Ascending ranges of a buffer, copied into one binary array."""
    edges = np.zeros(2 * len(starts) + 1, np.int32)
    edges[1::2], edges[2::2] = starts, stops
    return binary(edges, data).take(np.arange(1, len(edges), 2, dtype=np.int32))


def spread(values: pa.Array, rows: np.ndarray, count: int) -> pa.Array:
    """`count` values: these at these ascending rows, null at all others."""
    if len(rows) == count:
        return values
    picks = np.full(count, -1, np.int32)
    picks[rows] = np.arange(len(rows))
    return values.take(from_numbers(picks, pa.int32(), picks >= 0))


def runs_as_dictionary(array: pa.RunEndEncodedArray) -> pa.DictionaryArray:
    """The same values. Arrow's own decoder of runs takes only flat types."""
    first, count = array.find_physical_offset(), array.find_physical_length()
    rows = np.arange(array.offset, array.offset + len(array))
    picks = numbers(array.run_ends.slice(first, count)).searchsorted(rows, "right")
    return pa.DictionaryArray.from_arrays(picks, array.values.slice(first, count), safe=False)


def list_parts(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The length of each list, map or tensor (zero for a null), and all their items."""
    if is_tensor(array.type):
        array = array.storage
    elif pa.types.is_map(array.type):
        entries = pa.list_(pa.field("entries", array.values.type, nullable=False))
        array = pa.Array.from_buffers(
            entries, len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
        )
        sizes, items = list_parts(array)
        return sizes, pa.StructArray.from_arrays(items.flatten(), ["key", "value"])
    if pa.types.is_fixed_size_list(array.type) and not array.null_count:
        # This is done by hand, since each call into Arrow gives up the GIL.
        size = array.type.list_size
        items = array.values.slice(array.offset * size, len(array) * size)
        return np.full(len(array), size, np.int32), items
    return numbers(pc.list_value_length(array)), array.flatten()


def make_list(
    kind: pa.DataType, sizes: np.ndarray, items: pa.Array, valid: np.ndarray | None
) -> pa.Array:
    """The inverse of `list_parts`. Raises ValueError where the sizes do not fit the type."""
    if is_tensor(kind):
        return kind.wrap_array(make_list(kind.storage_type, sizes, items, valid))
    if sizes.sum() != len(items) or (len(sizes) and sizes.min() < 0):
        raise ValueError("list lengths do not add up to the number of items")
    buffers = [bitmap(valid)]
    if pa.types.is_fixed_size_list(kind):
        if (sizes != (kind.list_size if valid is None else kind.list_size * valid)).any():
            raise ValueError(f"it does not hold {kind.list_size} items")
        if valid is not None:
            slots = np.repeat(valid, kind.list_size)
            items = spread(items, np.flatnonzero(slots), len(slots))
    else:
        width = np.int64 if pa.types.is_large_list(kind) else np.int32
        buffers.append(pa.py_buffer(edges_of(sizes).astype(width)))
    if pa.types.is_map(kind):
        if items.null_count or items.field(0).null_count:
            raise ValueError("a map key is null")
        fields = [kind.key_field, kind.item_field]
        items = pa.StructArray.from_arrays(items.flatten(), fields=fields)
    elif items.type != item_type(kind):
        raise TypeError(f"items of {items.type} in {kind}")
    return pa.Array.from_buffers(kind, len(sizes), buffers, children=[items])


def make_struct(
    kind: pa.DataType, children: list[pa.Array], count: int, valid: np.ndarray | None
) -> pa.Array:
    if any(len(child) != count for child in children):
        raise ValueError("the fields of a struct differ in length")
    return pa.Array.from_buffers(kind, count, [bitmap(valid)], children=children)


def as_text(values: pa.Array) -> pa.Array:
    """Binary values that must be UTF-8. A cast would import `pyarrow.compute`."""
    texts = values.view(pa.string())
    texts.validate(full=True)
    return texts


def is_utf8(data: Any) -> bool:
    try:
        as_text(binary(np.array([0, len(data)]), data))
    except pa.ArrowInvalid:
        return False
    return True


def one_batch(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def apart(kept: pa.RecordBatch, whole: pa.RecordBatch) -> pa.RecordBatch:
    """What is `kept` of a batch, in buffers of its own if much of the `whole` is gone.

    The columns of a batch from scratch lie in one buffer, so that any of them holds on to all.
    """
    is_most = kept is whole or 4 * kept.get_total_buffer_size() >= 3 * whole.get_total_buffer_size()
    return kept if is_most else pa.concat_batches([kept])
