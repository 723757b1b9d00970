"""A column of an HDF5 file: where it lies, and how the tool that wrote it meant it."""

import posixpath
from datetime import date

import h5py
import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays, ndarrays, periods
from shardtool._core.arrow import compute as pc
from shardtool._core.arrow.conform import conform
from shardtool._core.arrow.schema import is_nested, rebuild
from shardtool._core.classes import frozen
from shardtool._sources.hdf5.netcdf import Packing
from shardtool._sources.hdf5.values import to_arrow

_CODE_UNITS = {"utf-16": "<u2", "utf-32": "<u4"}


@frozen
class Stored:
    """A dataset, and which of its axes counts rows."""

    path: str  # It starts from the group that is read, and is empty if that is the dataset itself.
    rows_last: bool = False  # MATLAB reverses the axes in this way.

    def path_from(self, group: str) -> str:
        return posixpath.join(group, self.path).removesuffix("/")


@frozen
class Column:
    name: str
    stored: Stored
    field: str | None = None  # This names a field of a compound type.
    # This is its place along the second axis, in a pandas block or a MATLAB vector.
    position: int | None = None
    meaning: str = ""  # "bool", "bytes", a text encoding, "ordinal" days, or such as "M8[ns]"
    zone: str | None = None
    labels: tuple[object, ...] | None = None  # Its numbers stand for these.
    is_ordered: bool = False  # Its labels are categories whose order has a meaning.
    period: str | None = None  # This is the frequency of the pandas periods that it counts.
    doubt: str = ""  # This says why its stored values may not be what they mean.
    null_text: str | None = None  # This text stands for a missing string.
    packing: Packing | None = None
    encoding: str | None = None  # With None, its strings stay bytes.

    def convert(self, values: np.ndarray, dtype: np.dtype) -> pa.Array:
        if self.field is not None:
            values, dtype = values[self.field], dtype[self.field]
        if self.position is not None:
            values = values[:, self.position]
        if unit := _CODE_UNITS.get(self.meaning):
            rows = [np.asarray(row, unit).tobytes() for row in values]
            return pa.array([row.decode(f"{self.meaning}-le") for row in rows], pa.string())
        if self.meaning == "ordinal":
            days = values.astype("int32") - date(1970, 1, 1).toordinal()
            return arrays.from_numbers(days, pa.date32(), None)
        if packing := self.packing:
            return ndarrays.to_arrow(values, special=lambda flat, *_: packing.unpack(flat))
        if self.period:
            return ndarrays.to_arrow(periods.starts_of_numbers(values, self.period))
        if self.meaning == "bytes":
            values = np.array([row.tobytes() for row in values], h5py.string_dtype("ascii"))
        elif self.meaning:
            values = values.astype(self.meaning)
        if self.meaning:
            dtype = values.dtype
        column = to_arrow(values, dtype)
        if self.labels is not None:
            known = pc.if_else(pc.less(column, 0), pa.scalar(None, column.type), column)
            return pa.array(self.labels).take(known)
        if self.null_text and column.type == pa.binary():
            is_null = pc.equal(column, self.null_text.encode())
            column = pc.if_else(is_null, pa.scalar(None, column.type), column)
        if self.zone and pa.types.is_timestamp(column.type):
            return column.cast(pa.timestamp(column.type.unit, self.zone))
        return conform(column, _as_text(column.type), self._decode) if self.encoding else column

    def _decode(self, strings: pa.Array, kind: pa.DataType) -> pa.Array:
        if self.encoding == "utf-8" or arrays.content(strings).max(initial=0) < 0x80:
            return arrays.as_text(strings)
        return pa.array([data and data.decode(self.encoding) for data in strings.to_pylist()], kind)


def _as_text(kind: pa.DataType) -> pa.DataType:
    if is_nested(kind):
        return rebuild(kind, _as_text)
    return pa.string() if kind == pa.binary() else kind
