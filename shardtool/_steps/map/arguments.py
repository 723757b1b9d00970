"""Arrow columns as the Python values that the user's function takes."""

import sys
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import first_failure
from shardtool._core.arrow.schema import is_listlike, is_nested, is_number, is_tensor, walk
from shardtool._core.errors import BadValue

_OBJECT_GROWTH = 10  # A number in a list takes about so many times its bytes in Arrow.


def python_size(batch: pa.RecordBatch) -> int:
    """About what its values take as Python objects."""
    lists = (c.nbytes for c in batch.columns if is_nested(c.type) and not is_tensor(c.type))
    return batch.nbytes + _OBJECT_GROWTH * sum(lists) + 40 * batch.num_columns * len(batch)


def values_of(column: pa.Array, name: str) -> list[Any]:
    """Raises BadValue."""

    def convert(part: pa.Array) -> list[Any]:
        try:
            return _values(part)
        except OverflowError as error:
            raise ValueError(error) from None

    try:
        return convert(column)
    except ValueError as error:
        problem = f"Python has no value for it ({error})"
        hint = "Cast the column, or leave it out with reads=."
        raise BadValue(first_failure(column, convert), name, problem, hint) from None


def column_for_batch(column: pa.Array, name: str) -> Any:
    """A list, but one array for all the tensors if none of them is null."""
    if is_tensor(column.type) and not column.null_count:
        return _stacked(column)
    return values_of(column, name)


def _stacked(tensors: pa.Array) -> np.ndarray:
    """Of those that are not null. It is a copy, which the function may write to."""
    items = arrays.list_parts(tensors)[1].to_numpy(zero_copy_only=False, writable=True)
    return items.reshape(len(tensors) - tensors.null_count, *tensors.type.shape)


def _values(column: pa.Array) -> list[Any]:
    kind = column.type
    if column.null_count == len(column):
        return [None] * len(column)
    if kind in (pa.string(), pa.binary()):
        return column.to_numpy(zero_copy_only=False).tolist()
    if column.null_count:
        present = iter(_values(column.drop_null()))
        return [next(present) if each else None for each in arrays.numbers(column.is_valid())]
    if is_number(kind) or kind == pa.bool_():
        return arrays.numbers(column).tolist()
    if is_tensor(kind):
        return list(_stacked(column))
    if is_listlike(kind) and not pa.types.is_map(kind):
        sizes, items = arrays.list_parts(column)
        values = _values(items)
        return [values[start:stop] for start, stop in pairwise(arrays.edges_of(sizes).tolist())]
    if pa.types.is_struct(kind) and kind.num_fields:
        names, fields = [field.name for field in kind], map(_values, column.flatten())
        return [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=True)]
    if any(getattr(each, "unit", "") == "ns" for each in walk(kind)):
        _show_pandas()  # Only its types hold nanoseconds.
    elif pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        values = column.to_numpy(zero_copy_only=False).tolist()
        if int not in set(map(type, values)):  # NumPy gives a number for a year that Python lacks.
            return values
    return column.to_pylist()


def notice_pandas() -> None:
    """A worker may hide pandas from Arrow, until the user's code has imported it."""
    if "pandas" in sys.modules:
        _show_pandas()


@cache
def _show_pandas() -> None:
    with suppress(ImportError):
        pa.nulls(0).to_pandas()
