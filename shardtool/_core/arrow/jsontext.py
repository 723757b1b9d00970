"""Plain Arrow values as JSON text, and back from what a parser makes of it."""

import binascii
import json
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_bytes, is_listlike, item_type, with_leaves
from shardtool._kernel import native

types = pa.types
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_YEARS_1_TO_9999 = (-62135596800, 253402300800)
_NANOSECOND_RANGE = (-9 * 10**18, 9 * 10**18)


class JsonWriter:
    """For values of one type. A null stays null."""

    def __init__(self, kind: pa.DataType, ending: bytes = b"") -> None:
        self._spelled = with_leaves(kind, _is_spelled_by_arrow, pa.string())
        self._labels, self._ending = tuple(_labels(kind, b"")), ending

    def __call__(self, values: pa.Array, expected_size: int = 0) -> pa.Array:
        spelled = conform(values, self._spelled, lambda leaf, _: to_text(leaf))
        edges, text = native.json_encode(
            spelled, self._labels, _powers_of_ten(), self._ending, expected_size
        )
        return arrays.binary(np.frombuffer(edges, np.int32), text, arrays.validity(values))


def _is_spelled_by_arrow(kind: pa.DataType) -> bool:
    return types.is_decimal(kind) or (types.is_temporal(kind) and not types.is_duration(kind))


def _labels(kind: pa.DataType, key: bytes) -> Iterator[bytes]:
    yield key
    yield np.array(kind.shape[1:], np.int64).tobytes() if hasattr(kind, "shape") else b""
    if is_listlike(kind):
        yield from _labels(item_type(kind), b"")
    elif types.is_struct(kind):
        for position, field in enumerate(kind):
            yield from _labels(
                field.type, f"{',' if position else ''}{json.dumps(field.name)}:".encode()
            )


@cache
def _powers_of_ten() -> bytes:
    """The table that digits.h describes."""

    def leading_bits(power: int) -> int:
        top, bottom = (10**power << 128, 1) if power >= 0 else (1 << 1200, 10**-power)
        return -(-top // (bottom << (top // bottom).bit_length() - 128))

    return b"".join(leading_bits(power).to_bytes(16, "little") for power in range(-292, 325))


_writer_for = lru_cache(JsonWriter)


def to_json(array: pa.Array) -> pa.Array:
    """Each value as JSON, in a binary array. A null stays null."""
    return _writer_for(array.type)(array)


def to_text(array: pa.Array) -> pa.Array:
    """Values that are not nested, as strings without JSON's quotes and escapes."""
    kind = array.type
    if types.is_floating(kind) or types.is_duration(kind):
        return to_json(array).view(pa.string())
    if is_bytes(kind):
        return pc.ascii_trim(to_json(array).view(pa.string()), '"')
    return _time_text(array) if types.is_temporal(kind) else array.cast(pa.string())


def _calendar_range(kind: pa.DataType) -> tuple[int, int]:
    if types.is_date32(kind):
        return _YEARS_1_TO_9999[0] // 86400, _YEARS_1_TO_9999[1] // 86400
    per_second = _PER_SECOND[getattr(kind, "unit", "ms")]
    if types.is_time(kind):
        return 0, 86400 * per_second
    if per_second == 10**9:
        return _NANOSECOND_RANGE
    return _YEARS_1_TO_9999[0] * per_second, _YEARS_1_TO_9999[1] * per_second


def _time_text(array: pa.Array) -> pa.Array:
    """ISO 8601, zoned times in UTC. What has no such spelling is its stored integer."""
    kind, values = array.type, arrays.numbers(array)
    if types.is_timestamp(kind):
        text = array.view(pa.timestamp(kind.unit)).cast(pa.string())
        text = pc.binary_replace_slice(text, 10, 11, "T")
        text = pc.binary_join_element_wise(text, "Z", "") if kind.tz else text
    else:
        text = array.cast(pa.string())
    low, high = _calendar_range(kind)
    outside = (values < low) | (values >= high)
    if types.is_date64(kind):
        outside |= values % 86_400_000 != 0
    return pc.if_else(outside, pa.array(values).cast(pa.string()), text) if outside.any() else text


def parse_objects(lines: bytes | pa.Buffer, schema: pa.Schema, other_keys: str) -> pa.RecordBatch:
    """JSON lines through Arrow's parser. Raises ArrowInvalid where they do not fit the schema."""
    import pyarrow.json as arrow_json

    table = arrow_json.read_json(
        pa.BufferReader(lines),
        arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_keys),
    )
    table.validate(full=True)
    return arrays.one_batch(table.to_batches())


def wire_type(kind: pa.DataType) -> pa.DataType:
    """The type in which a JSON parser should deliver what `to_json` wrote."""
    if is_listlike(kind):
        wire = wire_type(item_type(kind))
        for _ in getattr(kind, "shape", [0]):
            wire = pa.list_(wire)
        return wire
    if types.is_struct(kind):
        return pa.struct([(field.name, wire_type(field.type)) for field in kind])
    if types.is_floating(kind):
        return pa.float64()
    if types.is_duration(kind) or types.is_null(kind):
        return pa.int64()
    return kind if types.is_integer(kind) or types.is_boolean(kind) else pa.string()


def from_wire(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The leaf cast, for `conform`, that undoes `to_text`."""
    if is_bytes(kind):
        return _from_base64(array).cast(kind)
    if not types.is_temporal(kind) or types.is_duration(kind):
        return array.cast(kind)
    stored = pa.from_numpy_dtype(arrays.numpy_type(kind))
    is_count = pc.match_substring_regex(array, r"^-?\d+$")
    spelled = pc.if_else(is_count, pa.scalar(None, pa.string()), array)
    if types.is_time(kind):
        spelled = pc.binary_join_element_wise("1970-01-01T", spelled, "")
        parsed = spelled.cast(pa.timestamp(kind.unit)).view(pa.int64()).cast(stored)
    else:
        parsed = spelled.cast(kind).view(stored)
    counts = pc.if_else(is_count, array, pa.scalar(None, pa.string())).cast(stored)
    return pc.coalesce(parsed, counts).view(kind)


def _from_base64(array: pa.Array) -> pa.Array:
    edges = (arrays.offsets(array) - arrays.offsets(array)[0]) // 4 * 3
    data = binascii.a2b_base64(arrays.content(array).tobytes().replace(b"=", b"A"))
    padding = arrays.numbers(pc.count_substring(array, "="))
    values = arrays.cut_out(data, edges[:-1], edges[1:] - padding)
    return arrays.binary(arrays.offsets(values), arrays.content(values), arrays.validity(array))
