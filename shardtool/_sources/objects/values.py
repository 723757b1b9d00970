"""Python values as Arrow columns. pyarrow alone would go by the first of unlike values.

Take a `snapshot` of each value as it comes. `column_of` then makes a column of such snapshots, or
`columns_of` those of rows, and `meaning_of` tells whether they are images.
"""

import datetime
import decimal
import os
import uuid
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays, periods
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.meanings import Meaning
from shardtool._core.arrow.ragged import merged, untensored
from shardtool._core.arrow.typetext import MAX_DEPTH
from shardtool._sources.objects import images
from shardtool._sources.objects.datasets import is_a

FAILURES = (ValueError, LookupError, TypeError, OverflowError, NotImplementedError)
_OBJECT = 60  # A small Python value takes so many bytes.
_SMALL = {int, float, bool, type(None)}
_TIMES = (datetime.date, datetime.time, datetime.timedelta)


def snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A copy, as callers fill one buffer again for each row; and about how much memory it takes."""
    if type(value) in _SMALL:
        return value, _OBJECT
    if isinstance(value, str | bytes):
        return value, _OBJECT + len(value)
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, list | tuple):
        if _SMALL.issuperset(map(type, value)):
            return list(value), _OBJECT * (1 + len(value))
        copies = [snapshot(item, depth + 1) for item in value]
        return [copy for copy, _ in copies], _OBJECT + sum(size for _, size in copies)
    if isinstance(value, Mapping):
        items, size = snapshot(list(value.values()), depth)
        return dict(zip(value, items, strict=True)), size + _OBJECT * len(items)
    if isinstance(value, bytearray | memoryview):
        return snapshot(bytes(value))
    if isinstance(value, np.generic):
        return value, 2 * _OBJECT
    if isinstance(value, os.PathLike):
        return snapshot(os.fspath(value))
    if images.is_image(value):
        return snapshot(images.as_file(value))
    if hasattr(value, "__array__"):  # The tensors of any library have this.
        array = as_numpy(value)
        if array.dtype == object or isinstance(array, np.ma.MaskedArray):
            return snapshot(array.tolist(), depth + 1)
        return array.copy() if array.ndim else array[()], 3 * _OBJECT + array.nbytes
    if is_a(value, "pandas", "NAType", "NaTType"):
        return None, _OBJECT
    if is_a(value, "pandas", "Period"):
        return periods.starts_of_numbers(np.array([value.ordinal]), value.freqstr)[0], _OBJECT
    return value, 2 * _OBJECT


def as_numpy(tensor: Any) -> np.ndarray:
    """It may share the tensor's memory."""
    if isinstance(tensor, np.ma.MaskedArray):
        # As Python values, times in nanoseconds would be plain integers.
        is_time = tensor.dtype.kind in "Mm"
        return tensor.filled(tensor.dtype.type("NaT")) if is_time else tensor
    if not isinstance(tensor, np.ndarray) and is_a(tensor, "torch", "Tensor"):
        # NumPy lacks bfloat16 and the 8-bit floats, all of which float32 holds exactly.
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        if is_narrow and str(tensor.dtype) != "torch.float16":
            tensor = tensor.float()
        return tensor.to_dense().numpy(force=True)
    return np.asarray(tensor)


def meaning_of(values: list[Any]) -> Meaning | None:
    """Of snapshots that are images, or lists of them."""
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                return Meaning("image") if isinstance(item, images.ImageFile) else None
    return None


def column_of(values: list[Any]) -> pa.Array:
    """From snapshots. Raises one of FAILURES."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {float} or kinds <= {str} or kinds <= {bytes} or kinds <= {bool}:
        return pa.array(values)
    if kinds == {int} and max(filter(None, values), default=0) < 2**63:
        return pa.array(values, pa.int64())
    groups = defaultdict(list)
    for row, value in enumerate(values):
        groups[_sort_of(value)].append(row)
    parts = [_alike([values[row] for row in rows]) for rows in groups.values()]
    if len(parts) == 1:
        return parts[0]
    kind = reduce(merged, (part.type for part in parts))
    joined = pa.concat_arrays([conform(untensored(part, kind), kind) for part in parts])
    return joined.take(np.argsort(np.concatenate(list(groups.values()))))


def _sort_of(value: Any) -> Any:
    """Values of one sort have one Arrow type, or types that pyarrow unites rightly."""
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim, value.dtype.kind if value.dtype.kind in "SU" else value.dtype
    if isinstance(value, datetime.datetime | datetime.time):
        return type(value), value.tzinfo, bool(getattr(value, "nanosecond", 0))
    if isinstance(value, datetime.timedelta):
        return type(value), bool(getattr(value, "nanoseconds", 0))
    return type(value), isinstance(value, int) and value >= 2**63


def _alike(values: list[Any]) -> pa.Array:
    first = values[0]
    if isinstance(first, np.ndarray | np.generic):
        shapes = np.array([value.shape for value in values], np.int64)
        if (shapes == shapes[0]).all() and first.size:
            return ndarrays.to_arrow(np.stack(values))
        items = ndarrays.to_arrow(np.concatenate([value.reshape(-1) for value in values]))
        return ndarrays.as_lists(items, shapes)
    if isinstance(first, list):
        items = column_of([item for value in values for item in value])
        return ndarrays.as_lists(items, np.array([[len(value)] for value in values]))
    if isinstance(first, dict):
        fields = columns_of(values)
        kind = pa.struct([(name, column.type) for name, column in fields.items()])
        return arrays.make_struct(kind, list(fields.values()), len(values), None)
    if isinstance(first, int) and not isinstance(first, bool):
        return pa.array(values, pa.uint64() if first >= 2**63 else pa.int64())
    if getattr(first, "nanosecond", 0):  # pyarrow would cut pandas' times to microseconds.
        kind = pa.timestamp("ns", pa.array([first]).type.tz)
        return pa.array([value.value for value in values], kind)
    if getattr(first, "nanoseconds", 0):
        return pa.array([value.value for value in values], pa.duration("ns"))
    if isinstance(first, uuid.UUID):
        return pa.array([value.bytes for value in values], pa.uuid())
    if isinstance(first, datetime.time) and first.tzinfo:
        raise TypeError("Arrow has no type for a time of day with a zone")
    if first is None or isinstance(first, (str, bytes, float, bool, decimal.Decimal, *_TIMES)):
        return pa.array(values)
    raise TypeError(
        f"a {type(first).__name__} cannot be stored. "
        "Give numbers, text, bytes, paths, images, arrays, lists or dicts"
    )


def columns_of(rows: list[dict]) -> dict[str, pa.Array]:
    names = list({name: None for row in rows for name in row})
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"the key {wrong[0]!r} is not text")
    return {name: column_of([row.get(name) for row in rows]) for name in names}
