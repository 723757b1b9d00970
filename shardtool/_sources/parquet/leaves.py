"""Physical columns that pyarrow gives as they are stored, and not as their writer meant them."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_listlike, is_nested, plain_type, rebuild, true_type

Mend = Callable[[pa.Array], pa.Array]
_INTERVAL = pa.struct(dict.fromkeys(("months", "days", "milliseconds"), pa.uint32()))
_DAY = 86_400 * 10**6  # This is in microseconds.
_JULIAN_EPOCH = 2_440_588 * _DAY
# Reading both the day and its nanoseconds as unsigned adds this much.
_UNSIGNED_ERROR = (2**32 * _DAY + 2**64 // 1000) % 2**64


def mended(column: pa.Array, leaves: range, mends: Mapping[int, list[Mend]]) -> pa.Array:
    """In a plain type. `leaves` are the numbers of the column's physical columns."""
    numbers = iter(leaves)

    def visit(array: pa.Array) -> pa.Array:
        kind, valid = array.type, arrays.validity(array)
        if is_listlike(kind):
            sizes, items = arrays.list_parts(array)
            items = visit(items)
            if pa.types.is_map(kind):
                kind = pa.map_(*(field.type for field in items.type))
            else:
                kind = rebuild(kind, lambda _: items.type)
            return arrays.make_list(kind, sizes, items, valid)
        if is_nested(kind):
            children = list(map(visit, array.flatten()))
            kind = pa.struct((f.name, c.type) for f, c in zip(kind, children, strict=True))
            return arrays.make_struct(kind, children, len(array), valid)
        for mend in mends.get(next(numbers), ()):
            array = mend(array)
        return array

    return visit(conform(column, plain_type(true_type(column.type))))


def interval_parts(stored: pa.Array) -> pa.Array:
    """Parquet's INTERVAL is three little-endian numbers in 12 bytes."""
    parts = np.frombuffer(stored.buffers()[1] or b"", "<u4", 3 * len(stored), 12 * stored.offset)
    children = [arrays.from_numbers(parts[at::3], pa.uint32(), None) for at in range(3)]
    return arrays.make_struct(_INTERVAL, children, len(stored), arrays.validity(stored))


def unwrapped_int96(times: pa.Array) -> pa.Array:
    """Spark's latest times overflow into a negative Julian day, which pyarrow reads unsigned."""
    values = arrays.numbers(times)
    signed = (values.view(np.uint64) - np.uint64(_UNSIGNED_ERROR)).view(np.int64)
    is_wrapped = (values < -_JULIAN_EPOCH) & (signed > 2**63 - 1 - _JULIAN_EPOCH)
    return arrays.from_numbers(
        np.where(is_wrapped, signed, values), times.type, arrays.validity(times)
    )
