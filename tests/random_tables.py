"""Seeded tables of random schemas, with the values that break encoders."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.conform import conform_batch
from shardtool._core.arrow.releases import KNOWS_NULL_TENSORS
from shardtool._core.arrow.schema import plain_schema, walk

NAMES = ["a", "A", "a.b", "Mixed Case", "id", "cls", "json", "ü/ñ", "__x__", 'q"\\', "x" * 150]
TEXTS = ["", "a", 'say "hi"\\', "line\nbreak\r\t\0\x1b", "żółć 🙂", "null", "NaN", "x" * 200]
FLOATS = [0.0, -0.0, 1.0, 0.1, 6e4, 1e-7, float("inf"), float("-inf"), float("nan")]
LEAVES = [
    *map(pa.type_for_alias, ["bool", "halffloat", "float", "double", "string", "large_string"]),
    *map(pa.type_for_alias, ["binary", "large_binary", "date32", "time32[ms]", "time64[ns]"]),
    *(pa.type_for_alias(f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)),
    *(pa.timestamp(unit, zone) for unit in ("ms", "ns") for zone in (None, "Asia/Kolkata")),
    pa.duration("us"),
    pa.decimal128(20, 4),
    pa.decimal256(50, 12),
    pa.binary(3),
    pa.null(),
]


def random_type(random, depth=0):
    pick = random.integers(12) if depth < 3 else 11
    if pick < 2:
        return (pa.list_ if pick else pa.large_list)(random_type(random, depth + 1))
    if pick == 2:
        names = random.choice(NAMES, random.integers(1, 4), replace=False)
        return pa.struct([(str(name), random_type(random, depth + 1)) for name in names])
    if pick == 3:
        return pa.map_(
            [pa.string(), pa.int32()][random.integers(2)], random_type(random, depth + 1)
        )
    if pick == 4:
        return pa.list_([pa.float64(), pa.string(), pa.int16()][random.integers(3)], 2)
    if pick == 5 and not depth:
        kind = ["uint8", "bool", "float", "double", "int64", "halffloat"][random.integers(6)]
        return pa.fixed_shape_tensor(pa.type_for_alias(kind), random.integers(1, 4, 2).tolist())
    return LEAVES[random.integers(len(LEAVES))]


def has_fixed_size(kind):
    return isinstance(kind, pa.FixedShapeTensorType | pa.FixedSizeListType)


def random_array(random, kind, rows, nulls=None):
    types = pa.types
    if not KNOWS_NULL_TENSORS and any(map(has_fixed_size, walk(kind))):
        nulls = 0
    mask = random.random(rows) < (random.choice([0, 0, 0.3, 0.9]) if nulls is None else nulls)
    flags = pa.array(mask, pa.bool_())
    if isinstance(kind, pa.FixedShapeTensorType):
        size = kind.storage_type.list_size
        items = random_array(random, kind.value_type, rows * size, nulls=0)
        return kind.wrap_array(pa.FixedSizeListArray.from_arrays(items, size, mask=flags))
    if types.is_fixed_size_list(kind):
        items = random_array(random, kind.value_type, rows * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(items, kind.list_size, mask=flags)
    if types.is_struct(kind):
        children = [random_array(random, field.type, rows) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=flags)
    if types.is_nested(kind):
        edges = np.concatenate([[0], np.cumsum(random.integers(0, 4, rows) * ~mask)])
        if types.is_map(kind):
            keys = random_array(random, kind.key_type, edges[-1], nulls=0)
            items = random_array(random, kind.item_type, edges[-1])
            return pa.MapArray.from_arrays(pa.array(edges, "int32"), keys, items, mask=flags)
        lists = pa.LargeListArray if types.is_large_list(kind) else pa.ListArray
        return lists.from_arrays(
            edges, random_array(random, kind.value_type, edges[-1]), mask=flags
        )
    choices = _choices(random, kind)
    return choices.take(pa.array(random.integers(0, len(choices), rows), mask=mask))


def _choices(random, kind):
    types = pa.types
    if types.is_null(kind):
        return pa.nulls(1)
    if types.is_boolean(kind):
        return pa.array([True, False])
    if types.is_floating(kind):
        extremes = [1e300, 5e-324, 2.0**63, 1e21] if kind == pa.float64() else []
        return pa.array(
            np.array([*FLOATS, *extremes, *random.standard_normal(9)], kind.to_pandas_dtype())
        )
    if types.is_decimal(kind):
        return pa.array(map(Decimal, ["0", "-1.5", "0.0001", "1234567890123456.7891"]), kind)
    if types.is_fixed_size_binary(kind):
        return pa.array([b"\0\0\0", b"\xff\xd8\xff", b"abc"], kind)
    if types.is_string(kind) or types.is_large_string(kind):
        return pa.array(TEXTS, kind)
    if types.is_binary(kind) or types.is_large_binary(kind):
        return pa.array([b"", b"\x89PNG..", *(random.bytes(n) for n in (1, 2, 3, 130, 600))], kind)
    if types.is_integer(kind):
        info = np.iinfo(kind.to_pandas_dtype())
        spread = [info.max >> shift for shift in range(0, info.bits, 3)]
        return pa.array([info.min, 0, 1, *spread][random.integers(2) :], kind)
    if types.is_time(kind):
        return pa.array([0, 1, 86_399_999], kind)
    far = (
        [2**31 - 1, -(10**6)] if kind.bit_width == 32 else [2**63 - 1, -(2**62), 1_700_000_000_123]
    )
    return pa.array([0, -1, 19_000, *far], kind)


def random_table(seed, rows=None):
    random = np.random.default_rng(seed)
    rows = rows or int(random.choice([1, 7, 120]))
    names = random.choice(NAMES, random.integers(1, 7), replace=False)
    return pa.table({str(name): random_array(random, random_type(random), rows) for name in names})


def plain_batch(seed):
    """A slice, so that its buffers start before its first row."""
    table = random_table(seed, rows=40)
    batch = conform_batch(table.to_batches()[0], plain_schema(table.schema))
    return batch[seed % 11 : 40 - seed % 3]


def damaged(data, seed, count):
    """Copies with changed bytes, or with a part cut out. None has a spare byte after its end."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(data)
        for at in random.integers(0, len(copy), random.integers(1, 4)):
            copy[at] = random.choice([0, 0x7F, 0x80, 0xFF, copy[at] ^ 1 << random.integers(8)])
        if random.random() < 0.3:
            at = random.integers(len(copy))
            del copy[at : at + random.choice([1, 9, len(copy)])]
        yield np.frombuffer(copy, np.uint8).copy().data
