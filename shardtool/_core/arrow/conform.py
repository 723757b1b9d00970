"""Bringing values to another type, exactly or not at all."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.schema import (
    INTERVAL_PARTS,
    in_logical_order,
    is_listlike,
    is_nested,
    is_number,
    is_permuted,
    is_tensor,
    item_type,
    true_type,
)

types = pa.types
FAILURES = (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError)
LeafCast = Callable[[pa.Array, pa.DataType], pa.Array]


def exactly(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array.cast(kind)


def rounding(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast that the user asked for: floats may round, but nothing may overflow."""
    if types.is_float16(array.type):
        array = array.cast(pa.float32())
    if types.is_floating(kind):
        return _to_float(array, kind)
    if types.is_boolean(kind) and types.is_floating(array.type):
        array = array.cast(pa.int64())
    if types.is_boolean(kind) and types.is_integer(array.type):
        values = arrays.numbers(array)
        if ((values != 0) & (values != 1)).any():
            raise ValueError("only 0 and 1 are booleans")
    if types.is_decimal(kind) and types.is_integer(array.type):
        array = array.cast(pa.decimal128(20, 0))
    if types.is_date32(kind) and (types.is_integer(array.type) or types.is_string(array.type)):
        text = array.cast(pa.string())
        array = pc.replace_substring_regex(text, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    is_naive = types.is_date(array.type) or getattr(array.type, "tz", "") is None
    if is_naive and getattr(kind, "tz", None) not in (None, "UTC"):  # Arrow would shift the clock
        return pc.assume_timezone(array.cast(pa.timestamp(kind.unit)), kind.tz)
    return array.cast(kind)


def _to_float(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if types.is_string(array.type):
        spelled = pc.match_substring(array, "inf", ignore_case=True)
        array = array.cast(pa.float64())
        if pc.any(pc.and_not(pc.is_inf(array), spelled)).as_py():
            raise ValueError("it overflows")
    elif not types.is_floating(array.type):
        array = array.cast(pa.float64(), safe=False)
    return arrays.from_numbers(
        narrow(arrays.numbers(array), arrays.numpy_type(kind)), kind, arrays.validity(array)
    )


def narrow(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        narrowed = values.astype(dtype, copy=False)
    if dtype.itemsize < values.itemsize:
        infinite = np.isinf(narrowed)
        if infinite.any() and np.isfinite(values[infinite]).any():
            raise ValueError("it overflows")
    return narrowed


def conform(array: pa.Array, kind: pa.DataType, leaf: LeafCast = exactly) -> pa.Array:
    """Match struct fields by name, change list layouts, and cast what is inside with `leaf`."""
    source = array.type
    if source == kind:
        return array
    if types.is_null(source):
        return nulls(len(array), kind)
    if is_permuted(source) and source.permutation != getattr(kind, "permutation", None):
        return conform(_transposed(array), kind, leaf)
    if types.is_run_end_encoded(source):
        return conform(arrays.runs_as_dictionary(array), kind, leaf)
    if source == pa.month_day_nano_interval():
        return conform(_interval_parts(array), kind, leaf)
    if types.is_dictionary(source):
        entries = conform(array.dictionary, true_type(source.value_type))  # Arrow takes no views
        return conform(entries.take(array.indices), kind, leaf)
    if isinstance(source, pa.BaseExtensionType) and not is_tensor(source):
        return conform(array.storage, kind, leaf)
    if types.is_dictionary(kind):
        return conform(array, kind.value_type, leaf).dictionary_encode().cast(kind)
    if isinstance(kind, pa.BaseExtensionType) and not is_tensor(kind):
        return kind.wrap_array(conform(array, kind.storage_type, leaf))
    if is_listlike(source) and is_listlike(kind):
        sizes, items = arrays.list_parts(array)
        while is_tensor(kind) and is_listlike(items.type):  # Nested lists are laid flat.
            items = arrays.list_parts(items)[1]
            sizes = _flat_sizes(array, kind)
        items = conform(items, item_type(kind), leaf)
        return arrays.make_list(kind, sizes, items, arrays.validity(array))
    if types.is_struct(source) and types.is_struct(kind):
        given = dict(zip((field.name for field in source), array.flatten(), strict=True))
        if lost := given.keys() - {field.name for field in kind}:
            raise ValueError(f"the field {min(lost)!r} would be lost")
        children = [conform(given.get(f.name, pa.nulls(len(array))), f.type, leaf) for f in kind]
        return arrays.make_struct(kind, children, len(array), arrays.validity(array))
    if array.null_count == len(array):
        return nulls(len(array), kind)
    if is_nested(source) or is_nested(kind):
        raise ValueError("only one of the two types is nested")
    return leaf(array, kind)


def _transposed(tensors: pa.Array) -> pa.Array:
    """With its items in the order of the axes as they are meant."""
    kind, (sizes, items) = tensors.type, arrays.list_parts(tensors)
    axes = [0, *(axis + 1 for axis in kind.permutation)]
    picks = np.arange(len(items)).reshape(np.count_nonzero(sizes), *kind.shape).transpose(axes)
    items = items.take(picks.reshape(-1))
    return arrays.make_list(in_logical_order(kind), sizes, items, arrays.validity(tensors))


def _interval_parts(intervals: pa.Array) -> pa.Array:
    layout = np.dtype([(field.name, arrays.numpy_type(field.type)) for field in INTERVAL_PARTS])
    data, count = intervals.buffers()[1] or b"", len(intervals)
    parts = np.frombuffer(data, layout, count, intervals.offset * layout.itemsize)
    children = [arrays.from_numbers(parts[f.name], f.type, None) for f in INTERVAL_PARTS]
    return arrays.make_struct(INTERVAL_PARTS, children, count, arrays.validity(intervals))


def _flat_sizes(array: pa.Array, tensor: pa.DataType) -> np.ndarray:
    present = items = array.drop_null()
    for size in tensor.shape:
        if not is_listlike(items.type) or (arrays.list_parts(items)[0] != size).any():
            raise ValueError(f"its shape is not {tensor.shape}")
        items = arrays.list_parts(items)[1]
    return arrays.numbers(array.is_valid()) * (len(items) // max(len(present), 1))


def nulls(count: int, kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(nulls(count, kind.storage_type))
    if types.is_fixed_size_list(kind) and is_number(kind.value_type):
        # Arrow moves such lists whole only if their items are not null themselves.
        zeros = np.zeros(count * kind.list_size, arrays.numpy_type(kind.value_type))
        items = arrays.from_numbers(zeros, kind.value_type, None)
        valid = arrays.bitmap(np.zeros(count, bool))
        return pa.Array.from_buffers(kind, count, [valid], children=[items])
    return pa.nulls(count, kind)


def conform_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The same columns in another form, such as true for plain."""
    if batch.schema.equals(schema):
        return batch
    columns = [conform(a, f.type) for a, f in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def first_failure(array: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    """The first row for which `attempt` fails, given that it fails for the whole array."""
    start, stop = 0, len(array)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            attempt(array[start:middle])
            start = middle
        except FAILURES:
            stop = middle
    return start
