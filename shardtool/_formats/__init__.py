"""The output formats. Each has a folder of its own, and a line in the table below."""

import importlib
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardtool._core.arrow.meanings import Meanings
from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._formats.base import Format
from shardtool._options.declare import fields_of
from shardtool._options.output import Encoding
from shardtool._options.values import check_choice

FORMATS = {"parquet": "Parquet", "tfrecord": "TFRecord", "webdataset": "WebDataset"}
_FOR_ALL = {"format", "compression", "compression_level", "reader"}


def format_named(name: str) -> type[Format]:
    check_choice(name, FORMATS, "--format")
    return getattr(importlib.import_module(f"{__name__}.{name}"), FORMATS[name])


@frozen
class FormatSpec:
    """All that a task needs to set a format up for itself."""

    schema: pa.Schema
    encoding: Encoding
    meanings: Meanings = field(default_factory=dict)
    rows_before: int = 0  # The dataset that is appended to has so many.

    def __reduce__(self) -> tuple[Any, ...]:
        """The format stays behind, since it is far larger than what it is made from."""
        return FormatSpec, (self.schema, self.encoding, self.meanings, self.rows_before)

    def build(self) -> Format:
        """Once in each process, as that takes long for many columns. Threads may share it."""
        return self._format

    @cached_property
    def _format(self) -> Format:
        format = format_named(self.encoding.format)(self.schema, self.encoding, self.meanings)
        format.rows_before = self.rows_before
        return format


def settle(encoding: Encoding) -> Encoding:
    """Refuse options that the format does not take, and fill in its codec."""
    kind = format_named(encoding.format)
    for name, declared in fields_of(Encoding).items():
        if getattr(encoding, name) and name not in kind.options | _FOR_ALL:
            raise UsageError(f"{declared.flag} does not apply to --format {encoding.format}.")
    compression = (encoding.compression or next(iter(kind.codecs))).lower()
    check_choice(compression, kind.codecs, f"--compression for {encoding.format}")
    levels, level = kind.codecs[compression], encoding.compression_level
    if level is not None and level not in levels:
        allowed = f"from {levels[0]} to {levels[-1]}" if levels else "no value"
        raise UsageError(f"--compression-level takes {allowed} with --compression {compression}.")
    return replace(encoding, compression=compression)
