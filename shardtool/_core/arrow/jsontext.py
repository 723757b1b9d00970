"""Plain Arrow values as JSON text, a column at a time, and back from what a parser makes of it."""

import binascii
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardtool._core.arrow import arrays
from shardtool._core.arrow.joining import Choice, Part, join, join_present
from shardtool._core.arrow.schema import is_bytes, is_listlike, item_type

types = pa.types
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_YEARS_1_TO_9999 = (-62135596800, 253402300800)
_NANOSECOND_RANGE = (-9 * 10**18, 9 * 10**18)


def to_json(array: pa.Array) -> pa.Array:
    """Each value as JSON, in a binary array. A null stays null."""
    return join(_parts(array))


def objects(names: list[str], columns: list[pa.Array], end: bytes = b"") -> pa.Array:
    """Each row as a JSON object. There must be a column."""
    parts: list[Part] = []
    for name, column in zip(names, columns, strict=True):
        parts.append((b"," if parts else b"{") + json.dumps(name).encode() + b":")
        own, valid = _parts(column), arrays.validity(column)
        if valid is not None:  # the word null, and no quotes or brackets around it
            picks = valid.view(np.uint8)
            own = [Choice([b"", p], picks) if isinstance(p, bytes) else p for p in own]
            first = own.pop(0).texts[1] if isinstance(own[0], Choice) else b""
            own.insert(0, Choice([b"null", first], picks))
        parts += own
    return join_present([*parts, b"}" + end])


def _parts(array: pa.Array) -> list[Part]:
    kind = array.type
    if types.is_struct(kind):
        if not kind.num_fields:
            return [pc.if_else(array.is_valid(), b"{}", pa.scalar(None, pa.binary()))]
        text = objects([field.name for field in kind], array.flatten())
        return [_nulled(text, array)]
    if is_listlike(kind):
        sizes, items = arrays.list_parts(array)
        texts = to_json(items).fill_null(b"null")
        for size in reversed(getattr(kind, "shape", [])[1:]):
            if size:
                texts = join(_bracketed(np.full(len(texts) // size, size), texts, None))
                sizes = sizes // size
        return _bracketed(sizes, texts, arrays.validity(array))
    text = arrays.as_binary(to_text(array))
    if types.is_string(kind):
        return [b'"', _escaped(text), b'"']
    return [b'"', text, b'"'] if wire_type(kind) == pa.string() else [text]


def _nulled(text: pa.Array, like: pa.Array) -> pa.Array:
    if not like.null_count:
        return text
    return pc.if_else(like.is_valid(), text, pa.scalar(None, pa.binary()))


def _bracketed(sizes: np.ndarray, texts: pa.Array, valid: np.ndarray | None) -> list[Part]:
    lists = arrays.make_list(pa.list_(pa.binary()), sizes, texts, valid)
    return [b"[", pc.binary_join(lists, pa.scalar(b",")), b"]"]


def _escaped(text: pa.Array) -> pa.Array:
    data = arrays.content(text)
    special = data[(data < 32) | (data == 34) | (data == 92)]
    # The backslash goes first, or it would be doubled inside the other escapes.
    for byte in sorted(np.unique(special).tolist(), reverse=True) if len(special) else ():
        text = pc.replace_substring(text, chr(byte), json.dumps(chr(byte))[1:-1])
    return text


def to_text(array: pa.Array) -> pa.Array:
    """Values that are not nested, as strings without JSON's quotes and escapes."""
    kind = array.type
    if types.is_floating(kind):
        return _float_text(array.cast(pa.float64()))
    if is_bytes(kind):
        return _base64(arrays.as_binary(array))
    if types.is_duration(kind):
        return array.view(pa.int64()).cast(pa.string())
    return _time_text(array) if types.is_temporal(kind) else array.cast(pa.string())


def _float_text(array: pa.Array) -> pa.Array:
    """The shortest digits that give the value back, spelled as Python's json spells them."""
    text, values = array.cast(pa.string()), arrays.numbers(array)
    with np.errstate(invalid="ignore"):
        whole = values == np.rint(values)
    if whole.any():  # without its point, 1.0 would come back as an integer, and -0.0 as 0
        rows = np.flatnonzero(whole)
        bare = ~arrays.numbers(pc.match_substring(text.take(rows), "e"))
        whole[rows] = bare & np.isfinite(values[rows])
        points = arrays.binary(arrays.edges_of(whole) * 2, b".0" * int(whole.sum()))
        text = join([arrays.as_binary(text), points]).view(pa.string())
    if not np.isfinite(values).all():
        text = pc.replace_substring(pc.replace_substring(text, "inf", "Infinity"), "nan", "NaN")
    return text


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


def _base64(array: pa.Array) -> pa.Array:
    """Padded to whole groups of three bytes, all values can be encoded in one call."""
    padding = -arrays.lengths(array) % 3
    zeros = arrays.binary(arrays.edges_of(padding), bytes(int(padding.sum())))
    padded = join_present([array, zeros])
    text = np.frombuffer(binascii.b2a_base64(arrays.content(padded).data), np.uint8).copy()
    edges = arrays.offsets(padded).astype(np.int64) // 3 * 4
    for count in (1, 2):
        text[edges[1:][padding >= count] - count] = ord("=")
    return arrays.binary(edges, text, arrays.validity(array)).view(pa.string())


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
    return _nulled(arrays.cut_out(data, edges[:-1], edges[1:] - padding), array)
