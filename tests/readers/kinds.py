"""Columns of every kind, and their values in a form that all readers can be brought to."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
from helpers import tensor
from PIL import Image

ROWS = 6
MOMENT = datetime(2024, 2, 29, 23, 59, 58, 123456)


def png(shade):
    Image.new("RGB", (2, 1), (shade, 0, 0)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def column(values, kind=None):
    return pa.array((values * ROWS)[:ROWS], kind)


KINDS = {
    "numbers": {
        "int8": column([-128, 127], "int8"),
        "int64": column([-(2**63), 2**63 - 1, 7]),
        "uint32": column([2**32 - 1, 0], "uint32"),
        "uint64": column([2**64 - 1, 0], "uint64"),
        "float16": column([0.5, -2.0], "float16"),
        "float32": column([0.25, -1e10], "float32"),
        "float64": column([0.1, 1e300]),
        "bool": column([True, False]),
        "decimal": column([Decimal("1.25"), Decimal("-99.50")]),
    },
    "text": {
        "string": column(["", "naïve 日本", "a\nb"]),
        "binary": column([b"\0\xff", b"x"]),
        "category": column(["u", "v"]).dictionary_encode(),
        "uuid": column([UUID(int=5).bytes], pa.uuid()),
    },
    "times": {
        "date": column([date(2024, 2, 29), date(1969, 12, 31)]),
        "timestamp": column([MOMENT]),
        "zoned": column([MOMENT.replace(tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
        "nanoseconds": column([MOMENT], pa.timestamp("ns")),
        "clock": column([time(1, 2, 3, 400_000)]),
        "duration": column([timedelta(seconds=1.5)]),
    },
    "nulls": {
        "null_int": column([1, None]),
        "null_float": column([None, 0.5], "float32"),
        "null_string": column(["", None]),
    },
    "lists": {
        "list": column([[1, 2], [], [3]]),
        "list_of_doubles": column([[0.1, 1e300], [], [0.5]]),
        "list_of_text": column([["a"], ["b", "c"]]),
        "nested_list": column([[[1], [2, 3]], [[4]]]),
    },
    "structs": {
        "struct": column([{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]),
        "list_of_structs": column([[{"x": 1}, {"x": 2}], [{"x": 3}]]),
        "map": column([[("k", 1), ("l", 2)]], pa.map_(pa.string(), pa.int64())),
    },
    "tensors": {
        "vector": tensor(np.arange(ROWS * 3, dtype="float32").reshape(ROWS, 3)),
        "matrix": tensor(np.arange(ROWS * 6, dtype="uint8").reshape(ROWS, 2, 3)),
    },
    "images": {"image": column([png(shade) for shade in range(ROWS)])},
}
COLUMNS = {name: values for own in KINDS.values() for name, values in own.items()}


def expected(name):
    values = COLUMNS[name]
    if name == "map":
        return [[{"key": key, "value": value} for key, value in row] for row in values.to_pylist()]
    return values.to_numpy_ndarray().tolist() if name in KINDS["tensors"] else values.to_pylist()


def plain(value):
    """Without the wrappers that readers put around values."""
    if isinstance(value, Image.Image):
        return png(value.getpixel((0, 0))[0])
    if hasattr(value, "asDict"):
        return plain(value.asDict())
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return bytes(value) if isinstance(value, bytearray) else value
