"""Compressing the pages that the kernel has encoded, with pyarrow's codecs."""

from array import array
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from isal.isal_zlib import crc32


class Codec(NamedTuple):
    number: int  # This is its number in parquet.thrift.
    arrow_name: str | None
    levels: range


CODECS = {
    "zstd": Codec(6, "zstd", range(1, 23)),
    "snappy": Codec(1, "snappy", range(0)),
    "gzip": Codec(2, "gzip", range(1, 10)),
    "lz4": Codec(7, "lz4_raw", range(0)),
    "brotli": Codec(4, "brotli", range(12)),
    "none": Codec(0, None, range(0)),
}


class Compressor:
    """For one thread, since a codec may keep a state."""

    def __init__(self, codec: Codec, level: int | None) -> None:
        # Rounded decimals share runs of bytes that are too short for zstd's level 1 to find.
        for_doubles = 2 if codec.arrow_name == "zstd" and level is None else level
        self._functions = [
            partial(pa.Codec(codec.arrow_name, each).compress, asbytes=True)
            if codec.arrow_name
            else bytes
            for each in (level, for_doubles)
        ]

    def __call__(self, pages: tuple[tuple[memoryview, int], ...]) -> tuple[bytes, ...]:
        stored = [self._functions[has_doubles](page) for page, has_doubles in pages]
        return *stored, array("I", map(crc32, stored)).tobytes()
