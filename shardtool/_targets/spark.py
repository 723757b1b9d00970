"""Spark reads Parquet, but for a few types."""

from typing import ClassVar

import pyarrow as pa

from shardtool._options.output import Encoding
from shardtool._targets.base import Target, everywhere

types = pa.types
_MOST_DIGITS = 38


class Spark(Target):
    label, also_loads = "Spark", ("csv", "jsonl", "text", "files")
    codecs: ClassVar = {"parquet": ("zstd", "snappy", "gzip", "lz4", "none")}

    def type_for(self, kind: pa.DataType, encoding: Encoding) -> pa.DataType:
        return everywhere(kind, _readable)

    def twins(self, columns: list[str]) -> list[str]:
        first = {name.lower(): name for name in reversed(columns)}
        return [name for name in columns if first[name.lower()] != name]


def _readable(kind: pa.DataType) -> pa.DataType:
    if types.is_float16(kind):
        return pa.float32()
    if types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    if types.is_time(kind) or (types.is_decimal(kind) and kind.precision > _MOST_DIGITS):
        return pa.string()
    return pa.binary() if kind == pa.uuid() else kind
